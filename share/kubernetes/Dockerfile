# The image of cordon serve. Build it in a folder that holds the package from `make deb`, on the release that made it.
ARG BASE=debian:12-slim
FROM $BASE
COPY cordon_*.deb /tmp/
RUN apt-get update \
    && apt-get install --yes --no-install-recommends /tmp/cordon_*.deb ca-certificates libcurl4 libyaml-0-2 \
    && rm -rf /tmp/cordon_*.deb /var/lib/apt/lists/*
USER 10001:10001
ENV HOME=/var/lib/cordon
CMD ["cordon", "serve", "--help"]
