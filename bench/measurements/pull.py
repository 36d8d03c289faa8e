"""A pull into an empty store from docker-registry on loopback, until the files are unpacked and ready to run."""

import gzip
import json
import os
import random
import secrets
import select
import socket
import subprocess
import tarfile
import time
from contextlib import suppress
from hashlib import sha256
from io import BytesIO
from pathlib import Path

from bench.harness import RUN_SECONDS, Bench, BenchError, Result, Series, interleave
from bench.memory import family, megabytes

ROUNDS = 3
TARGET = 0.8
TARGET_MB = 100
# The number of files in each layer: 5,000 files and 200 MB in all, which gzip shrinks to about a third.
LAYER_FILES = [2500, 1500, 700, 300]
FILE_SIZES = [500, 1500, 3000, 5000, 10_000, 20_000, 40_000, 240_000]
POLL_SECONDS = 0.1
# Podman's cache of blobs and its locks have fixed places, so those are covered.
PODMAN = """
for private in /run /var/lib /dev/shm; do mount -t tmpfs tmpfs $private; done
exec podman --root "$0" --storage-driver overlay --cgroup-manager cgroupfs --events-backend none "$@"
"""


def make_layer(number: int, count: int) -> bytes:
    chance = random.Random(number)
    words = [chance.randbytes(chance.randrange(2, 14)) for _ in range(1500)]
    text = b"".join(chance.choices(words, k=200_000))
    stream = BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for index in range(count):
            entry = tarfile.TarInfo(f"layer{number}/folder{index // 20}/file{index}")
            entry.size = FILE_SIZES[index % len(FILE_SIZES)]
            start = chance.randrange(len(text) - entry.size)
            archive.addfile(entry, BytesIO(text[start : start + entry.size]))
    return stream.getvalue()


def write_layout(folder: Path) -> None:
    (folder / "blobs/sha256").mkdir(parents=True)

    def add(kind: str, content: bytes) -> dict[str, object]:
        name = sha256(content).hexdigest()
        (folder / "blobs/sha256" / name).write_bytes(content)
        return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": f"sha256:{name}", "size": len(content)}

    layers = [make_layer(number, count) for number, count in enumerate(LAYER_FILES)]
    rootfs = {"type": "layers", "diff_ids": [f"sha256:{sha256(layer).hexdigest()}" for layer in layers]}
    architecture = {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine]
    config = add("config.v1+json", json.dumps({"os": "linux", "architecture": architecture, "rootfs": rootfs}).encode())
    blobs = [add("layer.v1.tar+gzip", gzip.compress(layer, 4)) for layer in layers]
    manifest = add("manifest.v1+json", json.dumps({"schemaVersion": 2, "config": config, "layers": blobs}).encode())
    (folder / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [manifest]}))
    (folder / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')


def serve_image(bench: Bench) -> str:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        host = f"127.0.0.1:{spare.getsockname()[1]}"
    storage = {"filesystem": {"rootdirectory": str(bench.scratch / "registry")}}
    settings = bench.scratch / "registry.yml"
    settings.write_text(json.dumps({"version": "0.1", "storage": storage, "http": {"addr": host}}))
    quiet = subprocess.DEVNULL
    server = subprocess.Popen(["docker-registry", "serve", settings], stdout=quiet, stderr=quiet)
    bench.cleanup.enter_context(server)
    bench.cleanup.callback(server.terminate)
    layout = bench.scratch / "layout"
    write_layout(layout)
    name = f"{host}/cordon-bench"
    copy = ["skopeo", "copy", "--retry-times=3", "--dest-tls-verify=false", f"oci:{layout}", f"docker://{name}"]
    bench.output("unshare", "--mount", "sh", "-ec", 'mount -t tmpfs tmpfs /var/lib; exec "$@"', "sh", *copy)
    return name


def watch(bench: Bench, argv: list[str], peaks: list[float]) -> float:
    """Milliseconds. Adds the highest sum of the memory of all its processes to peaks."""
    os.sync()
    started, peak = time.monotonic(), 0.0
    process = bench.start(argv)
    ended = os.pidfd_open(process.pid)
    while not select.select([ended], [], [], POLL_SECONDS)[0] and time.monotonic() < started + RUN_SECONDS:
        with suppress(FileNotFoundError, ProcessLookupError):
            peak = max(peak, megabytes(family(process.pid)))
    elapsed = time.monotonic() - started
    os.close(ended)
    bench.finish(process)
    peaks.append(peak)
    return elapsed * 1000


def measure(bench: Bench) -> list[Result]:
    if os.geteuid() != 0:
        raise BenchError("giving Podman private storage needs root")
    name = serve_image(bench)
    our_peaks, their_peaks = Series("cordon image pull", []), Series("podman pull", [])

    def fresh() -> str:
        return str(bench.scratch / f"store-{secrets.token_hex(6)}")

    def ours() -> float:
        return watch(
            bench, ["env", f"XDG_STATE_HOME={fresh()}", bench.cordon, "image", "pull", name], our_peaks.samples
        )

    def theirs() -> float:
        podman = ["unshare", "--mount", "sh", "-ec", PODMAN, fresh()]
        return watch(bench, [*podman, "pull", "--quiet", "--tls-verify=false", name], their_peaks.samples)

    cordon, peer = interleave({our_peaks.name: ours, their_peaks.name: theirs}, ROUNDS)
    return [
        Result("Pull, 200 MB", "ms", cordon, peer, ratio_target=TARGET),
        Result("Memory of a pull", "MB", our_peaks, their_peaks, value_target=TARGET_MB),
    ]
