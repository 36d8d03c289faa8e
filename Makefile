# build/ mirrors an installation. `make` and `make check` install nothing; `make demo` and `make test` do.
BUILD ?= build
CFLAGS ?= -O2 -g
PREFIX ?= /usr/local
VERSION := $(shell sed -n 's/^\#define CORDON_VERSION "\(.*\)"/\1/p' include/cordon.h)
SONAME := libcordon.so.0
OBJCOPY ?= $(shell $(CC) -print-prog-name=objcopy)
# The build runs programs of its own. In a cross build they are the target's, and run under EMULATOR, because
# libseccomp can number a call that it does not know only for the architecture that it runs on.
EMULATOR ?=
FILTER_CC ?= $(CC)

WARNINGS := -Wall -Wextra -Wconversion -Wshadow -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes
# Fortifying needs optimization, and an older glibc warns without it.
FORTIFY := $(if $(filter-out -O0,$(lastword $(filter -O%,$(CFLAGS)))),-D_FORTIFY_SOURCE=2)
HARDENING := -fPIC -fstack-protector-strong -fstack-clash-protection -U_FORTIFY_SOURCE $(FORTIFY)
LANGUAGE := -std=gnu11 -D_GNU_SOURCE -Iinclude -Isrc -I. -I$(BUILD)/generated
COMPILE = $(CC) $(LANGUAGE) $(WARNINGS) $(HARDENING) -ffunction-sections -fdata-sections \
	-fno-semantic-interposition $(CPPFLAGS) $(CFLAGS) -MMD -MP
LINK = $(CC) -pthread $(CFLAGS) -Wl,-z,relro,-z,now,--gc-sections,--as-needed $(LDFLAGS)
# SANITIZE=address,undefined covers everything but cordon-init, which is static.
SANITIZER := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer)

# Before 2.34, glibc keeps dlopen in a library of its own.
LIBRARY_LIBS := -ljson-c -ldl
PROXY_LIBS := -lmicrohttpd -lcurl -lssl -lcrypto -lz $(LIBRARY_LIBS)
SERVER_LIBS := -lmicrohttpd -lcrypto -lz $(LIBRARY_LIBS)
IMAGE_LIBS := -larchive -lcrypto $(LIBRARY_LIBS)

objects = $(patsubst %.c,$(BUILD)/objects/%.o,$(1))
LIBRARY_SOURCES := $(filter-out src/cli/% src/init/%,$(wildcard src/*/*.c src/backend/*/*.c src/mcp/service/*.c))
LIBRARY_OBJECTS := $(call objects,$(LIBRARY_SOURCES)) $(BUILD)/generated/embedded.o
CLI_OBJECTS := $(call objects,$(wildcard src/cli/*.c))
KEEPER_OBJECTS := $(call objects,$(wildcard src/keeper/program/*.c))
WASM_OBJECTS := $(call objects,$(wildcard src/wasm/program/*.c))
IMAGE_OBJECTS := $(call objects,$(wildcard src/image/program/*.c))
SERVER_OBJECTS := $(call objects,$(wildcard src/http/*/*.c))
PROXY_OBJECTS := $(call objects,$(wildcard proxy/*.c))
INIT_SOURCES := $(wildcard src/init/*.c src/wire/*.c) $(addprefix src/base/,accounts.c arena.c buffer.c error.c fd.c file.c file_limit.c id_map_enter.c path.c text.c)
INIT_OBJECTS := $(patsubst %.c,$(BUILD)/static/%.o,$(INIT_SOURCES))
UNIT_TESTS := $(patsubst tests/unit/%.c,$(BUILD)/tests/%,$(wildcard tests/unit/test_*.c))
FUZZ_TARGETS := $(patsubst tests/fuzz/%.c,$(BUILD)/fuzz/%,$(wildcard tests/fuzz/*.c))

# Unlike libcordon.a, these keep their internal symbols, for the proxy and the unit tests.
INTERNAL := $(BUILD)/objects/internal.a
PROXY_INTERNAL := $(BUILD)/objects/proxy.a

.DELETE_ON_ERROR:
.SECONDARY:
.PHONY: all programs unit-tests fuzz-targets internals fuzz soak demo test test-images test-walls test-parity test-kubernetes test-cgroup2 test-arm64 test-wheel syntax check docs lint lint-flags bench wheel deb dist install clean

all: programs $(BUILD)/share

programs: $(BUILD)/bin/cordon $(BUILD)/lib/libcordon.so $(BUILD)/lib/libcordon.a $(BUILD)/libexec/cordon/cordon-wasm \
	$(BUILD)/libexec/cordon/cordon-keeper $(BUILD)/libexec/cordon/cordon-init $(BUILD)/libexec/cordon/cordon-proxy \
	$(BUILD)/libexec/cordon/cordon-image $(BUILD)/libexec/cordon/cordon-serve

unit-tests: $(UNIT_TESTS)
fuzz-targets: $(FUZZ_TARGETS)
internals: $(INTERNAL)

# Every warning that needs no optimizer, at a fraction of a build's cost.
syntax: $(BUILD)/generated/filter.inc $(BUILD)/generated/proxy_filter.inc
	$(CC) $(LANGUAGE) $(WARNINGS) $(CPPFLAGS) $(CFLAGS) -fsyntax-only $(wildcard src/*/*.c src/*/*/*.c proxy/*.c)

$(BUILD)/objects/%.o: %.c
	@mkdir -p $(@D)
	$(COMPILE) $(SANITIZER) -c $< -o $@

# cordon-init must fit a ConfigMap's 1 MiB, whatever CFLAGS says. Its time goes to system calls.
$(BUILD)/static/%.o: %.c
	@mkdir -p $(@D)
	$(COMPILE) -Os -fno-asynchronous-unwind-tables -c $< -o $@

$(BUILD)/generated/embedded.c: scripts/embed.sh $(wildcard policies/*.json)
	@mkdir -p $(@D)
	scripts/embed.sh $(filter %.json,$^) > $@

$(BUILD)/generated/embedded.o: $(BUILD)/generated/embedded.c
	$(COMPILE) -c $< -o $@

$(BUILD)/generated/make_%: scripts/make_%.c scripts/filter_output.h
	@mkdir -p $(@D)
	$(FILTER_CC) $(LANGUAGE) $(WARNINGS) $(filter -W% -w,$(CFLAGS)) $< -lseccomp -o $@

$(BUILD)/generated/%.inc: $(BUILD)/generated/make_%
	$(EMULATOR) $< > $@

$(BUILD)/static/src/init/filter.o: $(BUILD)/generated/filter.inc
$(BUILD)/generated/make_filter: src/wire/filter.h src/wire/refusals.h
$(BUILD)/objects/src/http/program/task.o: src/http/program/template_steps.sh
$(BUILD)/objects/src/code/worker.o: src/code/worker.js src/code/worker.py
$(BUILD)/objects/src/http/e2b/context.o: $(wildcard src/http/e2b/kernels/*.*)
$(BUILD)/objects/proxy/confine.o: $(BUILD)/generated/proxy_filter.inc

$(INTERNAL): $(LIBRARY_OBJECTS)
$(PROXY_INTERNAL): $(filter-out %/main.o,$(PROXY_OBJECTS))
$(INTERNAL) $(PROXY_INTERNAL):
	rm -f $@
	$(AR) qcs $@ $^

# One object whose only global symbols are the API, so that no internal name clashes with the host program's.
$(BUILD)/lib/libcordon.a: $(LIBRARY_OBJECTS)
	@mkdir -p $(@D)
	$(CC) -r -nostdlib $^ -o $(BUILD)/objects/cordon.o
	$(OBJCOPY) --wildcard --keep-global-symbol='cordon_*' $(BUILD)/objects/cordon.o
	rm -f $@
	$(AR) qcs $@ $(BUILD)/objects/cordon.o

$(BUILD)/lib/libcordon.so: $(LIBRARY_OBJECTS) src/libcordon.map
	@mkdir -p $(@D)
	$(LINK) $(SANITIZER) -shared -Wl,-soname,$(SONAME),--version-script=src/libcordon.map \
		$(LIBRARY_OBJECTS) $(LIBRARY_LIBS) -o $(@D)/$(SONAME)
	ln -sf $(SONAME) $@

$(BUILD)/bin/cordon: $(CLI_OBJECTS) $(BUILD)/lib/libcordon.a
	@mkdir -p $(@D)
	$(LINK) $(SANITIZER) -pie $^ $(LIBRARY_LIBS) -o $@

$(BUILD)/libexec/cordon/cordon-init: $(INIT_OBJECTS)
	@mkdir -p $(@D)
	$(LINK) -static-pie $^ -o $@

$(BUILD)/libexec/cordon/cordon-proxy: $(PROXY_OBJECTS) $(INTERNAL)
	@mkdir -p $(@D)
	$(LINK) $(SANITIZER) -pie $^ $(PROXY_LIBS) -o $@

$(BUILD)/libexec/cordon/cordon-keeper: $(KEEPER_OBJECTS) $(INTERNAL)
	@mkdir -p $(@D)
	$(LINK) $(SANITIZER) -pie $^ $(LIBRARY_LIBS) -o $@

$(BUILD)/libexec/cordon/cordon-serve: $(SERVER_OBJECTS) $(INTERNAL)
	@mkdir -p $(@D)
	$(LINK) $(SANITIZER) -pie $^ $(SERVER_LIBS) -o $@

$(BUILD)/libexec/cordon/cordon-wasm: $(WASM_OBJECTS) $(INTERNAL)
	@mkdir -p $(@D)
	$(LINK) $(SANITIZER) -pie $^ -ldl -o $@

$(BUILD)/libexec/cordon/cordon-image: $(IMAGE_OBJECTS) $(INTERNAL)
	@mkdir -p $(@D)
	$(LINK) $(SANITIZER) -pie $^ $(IMAGE_LIBS) -o $@

$(BUILD)/generated/describe: $(call objects,$(wildcard scripts/describe/*.c)) $(filter-out %/main.o,$(CLI_OBJECTS)) $(INTERNAL)
	$(LINK) $(SANITIZER) $^ $(LIBRARY_LIBS) -o $@

$(BUILD)/share: $(BUILD)/generated/describe
	rm -rf $@
	$(EMULATOR) $< $@

$(BUILD)/tests/%: $(BUILD)/objects/tests/unit/%.o $(PROXY_INTERNAL) $(INTERNAL)
	@mkdir -p $(@D)
	$(LINK) $(SANITIZER) $^ -lcmocka $(PROXY_LIBS) -o $@

$(BUILD)/fuzz/%: $(BUILD)/objects/tests/fuzz/%.o $(PROXY_INTERNAL) $(INTERNAL)
	@mkdir -p $(@D)
	$(LINK) $(SANITIZER) -fsanitize=fuzzer $(filter %.o,$^) $(filter-out %.o,$^) $(PROXY_LIBS) -o $@

$(BUILD)/fuzz/fuzz_store: $(call objects,src/init/tar.c)
$(BUILD)/fuzz/fuzz_port_reply: $(call objects,src/http/program/port_reply.c)

$(BUILD)/fuzz/fuzz_layer: $(call objects,tests/fuzz/fuzz_layer.c $(addprefix src/image/program/,digest.c pack.c unpack.c unpack_stream.c)) $(INTERNAL)
	@mkdir -p $(@D)
	$(LINK) $(SANITIZER) -fsanitize=fuzzer $^ $(IMAGE_LIBS) -o $@

$(BUILD)/fuzz/fuzz_serve: $(call objects,tests/fuzz/fuzz_serve.c) $(filter-out %/main.o,$(SERVER_OBJECTS)) $(INTERNAL)
	@mkdir -p $(@D)
	$(LINK) $(SANITIZER) -fsanitize=fuzzer $^ $(SERVER_LIBS) -o $@

JOBS = $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))
# A make of its own, because it may start only once the packages are there.
BUILD_ALL = $(MAKE) --silent --no-print-directory $(JOBS) all

demo:
	@scripts/install-deps.sh demo
	@+$(BUILD_ALL)
	@scripts/demo.sh $(BUILD)/bin/cordon

test:
	@scripts/install-deps.sh test
	@$(MAKE) --no-print-directory check

# PYTEST_FLAGS='-k proxy' chooses tests. Lint, the unit tests and the sanitized builds are tests too.
check:
	@+$(BUILD_ALL) unit-tests CFLAGS='$(CFLAGS) -Werror'
	@PATH=".venv/bin:$$PATH$${CORDON_VENV:+:$$CORDON_VENV/bin}" CORDON_BUILD=$(BUILD) \
		pytest --quiet --numprocesses=5 --dist=loadgroup $(PYTEST_FLAGS)

soak:
	@CORDON_SOAK=full $(MAKE) --no-print-directory check PYTEST_FLAGS='tests/soak tests/faults --numprocesses=0 --capture=no'

# FUZZ='dns acceptor' chooses targets.
FUZZ_SECONDS ?= 600
fuzz:
	@+$(MAKE) --silent BUILD=$(BUILD)/address CC=clang SANITIZE=address,undefined,fuzzer-no-link CFLAGS='-O1 -g1' fuzz-targets
	@PYTHONPATH=tests python3 -m fuzz.run $(BUILD)/address $(FUZZ_SECONDS) $(FUZZ)

# DEBIAN_TAR names a ready root file system. Otherwise mmdebstrap makes one, within the first test's time-out.
# Harbor needs Python 3.12 or later, and an ordinary user must be able to reach HARNESS_VENV and that Python.
HARNESS_PYTHON ?= >=3.12
HARNESS_VENV ?= $(abspath $(BUILD))/harnesses
test-images:
	@scripts/install-deps.sh test images
	@+$(BUILD_ALL)
	@.venv/bin/uv venv --quiet --allow-existing --python '$(HARNESS_PYTHON)' $(HARNESS_VENV)
	@.venv/bin/uv pip install --quiet --compile-bytecode --python $(HARNESS_VENV) --requirement tests/harnesses.txt
	@PATH="$(CURDIR)/.venv/bin:$$PATH" CORDON_BUILD=$(BUILD) CORDON_TEST_IMAGES=all CORDON_TEST_DEBIAN=$(DEBIAN_TAR) \
		CORDON_HARNESS_PYTHON=$(HARNESS_VENV)/bin/python \
		pytest -q --timeout=600 tests/behaviour -k 'test_harnesses.py or test_container or image+root or a_chain_of_any_length'

# WALLS='seccomp landlock' chooses removals.
test-walls:
	@+$(BUILD_ALL)
	@PATH="$(CURDIR)/.venv/bin:$$PATH" PYTHONPATH=tests python3 -m walls.run $(BUILD) $(WALLS)

# PARITY='files go docker root' chooses suites and modes.
test-parity:
	@scripts/install-deps.sh test parity
	@+$(BUILD_ALL)
	@CORDON_BUILD=$(BUILD) PYTHONPATH=tests .venv/bin/python -m parity.run $(PARITY)

# The workers share one cluster.
test-kubernetes:
	@scripts/install-deps.sh test images
	@+$(BUILD_ALL)
	@PATH="$(CURDIR)/.venv/bin:$$PATH" PYTHONPATH=tests CORDON_BUILD=$(BUILD) CORDON_TEST_KUBERNETES=all \
		python3 -m cluster.run pytest --quiet --numprocesses=3 -m on_cluster $(PYTEST_FLAGS)

test-cgroup2:
	@scripts/install-deps.sh cgroup2
	@+$(BUILD_ALL)
	@tests/cgroup2/boot.sh $(BUILD)

docs: $(BUILD)/generated/describe
	$(EMULATOR) $< --options > $(BUILD)/generated/options.md
	cp $(BUILD)/generated/options.md docs/options.md

lint:
	@scripts/lint.sh

lint-flags: $(if $(wildcard scripts/make_filter.c),$(BUILD)/generated/filter.inc $(BUILD)/generated/proxy_filter.inc)
	@echo $(LANGUAGE) $(WARNINGS)

bench:
	@scripts/install-deps.sh bench
	@+$(BUILD_ALL)
	@python3 -m bench --build $(BUILD) $(BENCH_FLAGS)

wheel:
	@+scripts/make-for.sh manylinux $(BUILD)/manylinux $(JOBS) CPPFLAGS='-DBUNDLED_PREFIX=\"cordon-\"' programs
	rm -rf $(BUILD)/wheel
	python3 scripts/bundle.py $(BUILD)/manylinux $(BUILD)/manylinux/bundle
	CORDON_BUNDLE=$(BUILD)/manylinux/bundle python3 -m pip wheel --quiet --no-deps --wheel-dir $(BUILD)/wheel .

test-wheel: wheel
	@tests/wheel/check.sh $(BUILD)/wheel/*.whl $(BUILD)/manylinux

test-arm64:
	@scripts/install-deps.sh arm64
	@+scripts/make-for.sh arm64 $(BUILD)/arm64 $(JOBS) programs
	@tests/arm64/boot.sh $(BUILD)/arm64

deb: all
	rm -rf $(BUILD)/deb
	$(MAKE) --no-print-directory install PREFIX=/usr DESTDIR=$(BUILD)/deb
	scripts/make-deb.sh $(BUILD)/deb $(VERSION) $(BUILD)

# What is committed, and nothing else.
dist:
	@mkdir -p $(BUILD)
	git archive --prefix=cordon-$(VERSION)/ --output=$(BUILD)/cordon-$(VERSION).tar.gz HEAD

install: all
	install -D -m 755 -t "$(DESTDIR)$(PREFIX)/bin" $(BUILD)/bin/cordon
	install -D -m 755 -t "$(DESTDIR)$(PREFIX)/libexec/cordon" $(BUILD)/libexec/cordon/*
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/include" include/cordon.h
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/lib" $(BUILD)/lib/libcordon.a $(BUILD)/lib/$(SONAME)
	ln -sf $(SONAME) "$(DESTDIR)$(PREFIX)/lib/libcordon.so"
	sed -e 's|@PREFIX@|$(PREFIX)|' -e 's|@VERSION@|$(VERSION)|' src/cordon.pc.in > $(BUILD)/cordon.pc
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/lib/pkgconfig" $(BUILD)/cordon.pc
	sed -e 's|@PREFIX@|$(PREFIX)|' share/apparmor.in > $(BUILD)/apparmor
	install -D -m 644 $(BUILD)/apparmor "$(DESTDIR)$(PREFIX)/share/cordon/apparmor/cordon-init"
	sed -e 's|@PREFIX@|$(PREFIX)|' share/cordon.service.in > $(BUILD)/cordon.service
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/lib/systemd/system" $(BUILD)/cordon.service
	install -D -m 644 share/sysusers.conf "$(DESTDIR)$(PREFIX)/lib/sysusers.d/cordon.conf"
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/share/cordon/kubernetes" share/kubernetes/*
	find $(BUILD)/share -type f -printf '%P\0' | \
		xargs -0 -I{} install -D -m 644 $(BUILD)/share/{} "$(DESTDIR)$(PREFIX)/share/{}"
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/share/doc/cordon" LICENSE *.md
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/share/doc/cordon/docs" docs/*.*
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/share/doc/cordon/docs/guides" docs/guides/*

clean:
	rm -rf $(BUILD)

-include $(patsubst %.o,%.d,$(wildcard $(foreach depth,*/* */*/* */*/*/*,$(BUILD)/objects/$(depth).o $(BUILD)/static/$(depth).o)))
