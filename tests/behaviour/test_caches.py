"""Package and compiler caches outlast a build, per workspace, in cordon's own state."""

import json
import re
import shutil
import subprocess
from functools import partial
from hashlib import sha256
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest

from support.engine import busybox_image
from support.runner import SYSTEM_PATH, unavailable

KEEP = 'mkdir -p "$CARGO_HOME" && echo kept > "$CARGO_HOME/crate" && echo lost > ~/note'
RECALL = "cat ~/.cache/cargo/crate ~/note 2>/dev/null; true"


def test_a_cache_outlasts_the_build_for_that_workspace_alone(cordon):
    real = cordon.write(cordon.home / ".cache/real", "mine")
    assert cordon.build("-c", f"test ! -e ~/.cache/real && {KEEP}", check=True).stderr == ""
    assert cordon.build("-c", RECALL).stdout == "kept\n"
    assert cordon.build("-c", RECALL, cwd=cordon.folder(cordon.root / "other")).stdout == ""
    assert list(real.parent.iterdir()) == [real]
    assert not (cordon.home / ".cargo").exists()
    assert not list(cordon.workspace.iterdir())


def test_caches_can_be_done_without(plain):
    plain.build("-c", KEEP, check=True)
    policy = plain.write(plain.root / "p.json", json.dumps({"extends": "rw", "filesystem": {"cache": False}}))
    for way in [["--no-cache"], ["--policy", policy], ["--policy", "readonly"]]:
        assert plain.build(*way, "-c", RECALL, check=True).stdout == ""
    plain.build("--no-cache", "-c", KEEP.replace("kept", "changed"), check=True)
    assert plain.build("-c", RECALL).stdout == "kept\n"


@pytest.mark.parametrize("user", ["root"], indirect=True)
def test_root_builds_with_caches_in_the_workspace_of_another(cordon):
    cordon.host("chown", "4321:4321", ".", check=True)
    cordon.build("-c", KEEP, check=True)
    assert cordon.build("-c", RECALL).stdout == "kept\n"


def test_the_callers_own_choice_of_folder_wins(plain):
    done = plain.build("-e", "CARGO_HOME=/tmp/c", "-e", "MAVEN_OPTS=-Xmx1g", "-c", 'echo "$CARGO_HOME $MAVEN_OPTS"')
    assert done.stdout == "/tmp/c -Xmx1g -Dmaven.repo.local=/run/cordon/home/.cache/maven/repository\n"


def test_a_build_goes_on_when_no_cache_can_be_kept(plain):
    done = plain.build("-c", KEEP, env={"XDG_STATE_HOME": plain.write(plain.root / "file", "")}, check=True)
    assert "caches will not outlast this run" in done.stderr


def test_gc_drops_read_only_folders_and_follows_no_link(make_cordon, user):
    cordon = make_cordon(user, "native")
    precious = cordon.write(cordon.root / "precious/file", "mine")
    plant = f"cd ~/.cache && mkdir -p go/mod && touch go/mod/f && ln -s {precious.parent} link && chmod 555 go/mod go ."
    cordon.build("-c", plant, check=True)
    cordon("gc", check=True)
    cordon.build("-c", "test -e ~/.cache/go/mod/f && touch ~/.cache/more", check=True)
    assert "the caches of 1 workspace\n" in cordon("gc", "--caches", check=True).stdout
    assert not list((cordon.state / "caches").iterdir())
    assert precious.read_text() == "mine"


def test_gc_keeps_a_cache_that_is_in_use(plain):
    with plain.start("-c", f"{KEEP}; echo ready; read line; {RECALL}", verb="build", stdin=subprocess.PIPE) as build:
        assert build.stdout.readline() == "ready\n"
        assert "kept 1 in use" in plain("gc", "--caches", check=True).stdout
        assert build.communicate("\n", timeout=30)[0] == "kept\nlost\n"


@pytest.fixture
def registry(tmp_path):
    """A sparse cargo registry with one crate. Yields its port and the paths that were asked for."""
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    source = tmp_path / "tiny-1.0.0"
    (source / "src").mkdir(parents=True)
    (source / "Cargo.toml").write_text('[package]\nname = "tiny"\nversion = "1.0.0"\n')
    (source / "src/lib.rs").write_text("pub const ANSWER: u8 = 42;")
    crate = Path(shutil.make_archive(tmp_path / "tiny", "gztar", tmp_path, source.name))
    entry = {"name": "tiny", "vers": "1.0.0", "deps": [], "features": {}, "yanked": False}
    (tmp_path / "ti/ny").mkdir(parents=True)
    (tmp_path / "ti/ny/tiny").write_text(json.dumps(entry | {"cksum": sha256(crate.read_bytes()).hexdigest()}))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        port = server.server_port
        (tmp_path / "config.json").write_text(json.dumps({"dl": f"http://127.0.0.1:{port}/{{crate}}.tar.gz"}))
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield port, asked
        server.shutdown()


def rust_project(cordon, port):
    """Returns the toolchain's folder, and the options that reach the registry."""
    if not shutil.which("rustc"):
        unavailable("Rust is not installed")
    rust = subprocess.check_output(["rustc", "--print", "sysroot"], text=True).strip()
    cordon.write(".cargo/config.toml", f'[registries.own]\nindex = "sparse+http://127.0.0.1:{port}/"\n')
    manifest = '[package]\nname = "app"\nversion = "0.1.0"\nedition = "2021"\n[dependencies]\n'
    cordon.write("Cargo.toml", manifest + 'tiny = { version = "1", registry = "own" }\n')
    cordon.write("src/main.rs", 'fn main() { println!("{}", tiny::ANSWER); }')
    return rust, ["--read", rust, "--allow", f"127.0.0.1:{port}"]


def test_a_second_cargo_build_downloads_nothing(plain, registry):
    port, asked = registry
    rust, options = rust_project(plain, port)

    def downloads(*more):
        asked.clear()
        done = plain.build(*options, *more, "-c", f"PATH={rust}/bin:$PATH cargo run -q", check=True)
        assert done.stdout == "42\n"
        return list(asked)

    assert "/tiny.tar.gz" in downloads()
    assert downloads() == []
    assert "/tiny.tar.gz" in downloads("--no-cache")


@pytest.mark.parametrize("backend", ["docker", "native"])
def test_cargo_reuses_target_inside_and_outside_and_keeps_the_caches_apart(make_cordon, plain, registry, backend):
    cordon = make_cordon(plain.user, backend)
    port, asked = registry
    rust, options = rust_project(cordon, port)
    cordon.write(cordon.home / ".cargo/credentials.toml", "# private")
    cordon.write(cordon.home / ".cargo/bin/cargo-outer", "#!/bin/sh\necho outer", 0o755)
    cordon.env["PATH"] = f"{cordon.home}/.cargo/bin:{rust}/bin:{SYSTEM_PATH}"
    assert "Compiling tiny" in cordon.build(*options, "--", "cargo", "test", check=True).stderr
    assert not (cordon.home / ".cargo/registry").exists()
    assert "Compiling" not in cordon.host("cargo", "test", check=True).stderr
    cordon.write(cordon.home / ".cargo/registry/private", "private")
    asked.clear()
    again = cordon.build(*options, "-c", "cargo test -v && ! grep -rs private $CARGO_HOME/*", check=True)
    assert ("Fresh tiny" in again.stderr, "Compiling" in again.stderr, asked) == (True, False, []), again.stderr

    cordon.write("src/bin/cargo-inner.rs", 'fn main() { println!("inner"); }')
    done = cordon.build(*options, "-c", "cargo install -q --debug --path . --bin cargo-inner; cargo inner; cargo outer")
    assert done.stdout == "inner\nouter\n", done.stderr


def test_a_link_in_cargos_cache_leads_nowhere_on_the_host(cordon):
    cordon.write("Cargo.toml", "")
    outside = cordon.folder(cordon.root / "outside")
    cordon.build("-c", "touch $CARGO_HOME/registry/a $CARGO_HOME/git/b $CARGO_HOME/.package-cache", check=True)
    cordon.build("-c", f"rm -r ~/.cache/cargo && ln -s {outside} ~/.cache/cargo", check=True)
    assert cordon.build("-c", "touch $CARGO_HOME/registry/a").returncode == 1
    assert not list(outside.iterdir())


def test_an_images_variables_win_over_defaults_but_not_over_options_or_the_proxy(docker):
    names = ["CC", "LANG", "CARGO_HOME", "MAVEN_OPTS", "CXX", "CFLAGS", "GOMODCACHE", "https_proxy", "SSL_CERT_FILE"]
    host = dict.fromkeys(["CC", "CXX", "CFLAGS", "LD", "TOKEN"], "host")
    options = ["-e", "CXX", "-e", "CF*", "-e", "GOMODCACHE=/chosen", "--secret", "TOKEN=api.test"]
    with busybox_image(*(f"ENV {name}=/image" for name in [*names, "TOKEN"])) as image:
        done = docker.build("--image", image, *options, "--", "env", env=host, check=True)
    seen = dict(line.split("=", 1) for line in done.stdout.splitlines())
    assert {name for name, value in seen.items() if value == "/image"} == set(names[:4])
    assert [seen[name] for name in ["CXX", "CFLAGS", "LD", "GOMODCACHE"]] == ["host", "host", "host", "/chosen"]
    assert seen["XDG_CACHE_HOME"] == "/run/cordon/home/.cache"


def test_a_cache_in_a_read_only_image_is_named_with_the_option_that_moves_it(docker):
    with busybox_image("ENV CARGO_HOME=/cargo", programs=["sh", "mkdir"]) as image:
        line = ["--image", image, "-c", "mkdir -p $CARGO_HOME/registry"]
        hint = re.search(r"-e (CARGO_HOME=\S+)", docker.build(*line).stderr)
        docker.build("-e", hint[1], *line, check=True)
