"""Real package managers fetch from a mock mirror after cordon setup, and find it in their caches the next time."""

import hashlib
import io
import json
import os
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from support.packages import need, publish_npm, saved_hosts, setup, stand_in, wheel
from support.runner import SYSTEM_PATH, unavailable
from support.servers import PINS, Handler, serving

PASSWORD = "hunter2-not-for-builds"
# A manager that ignored its mirror would otherwise pass by way of the public registry.
ONLY_MOCKS = ["--deny", "*.org", "--deny", "*.com", "--deny", "*.io"]


class Mirror(Handler):
    """Serves only the server's files, since managers probe for what may be missing."""

    def reply(self, body, status=200, headers=()):
        path = self.path.partition("?")[0]
        kind = "text/html" if path.endswith("/") else "application/octet-stream"
        super().reply(body, status if path in self.server.files else 404, [*headers, ("Content-Type", kind)])


@pytest.fixture
def http():
    with serving(handler=Mirror) as server:
        yield server


@pytest.fixture
def https(authority):
    with serving(authority, Mirror) as server:
        yield server


@pytest.fixture
def own(make_cordon, plain):
    return make_cordon(plain.user, "native")


def require(cordon, program):
    """For what scripts/install-deps.sh installs."""
    found = shutil.which(program, path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    if not found:
        unavailable(f"{program} is not installed")
    cordon.env["PATH"] = f"{Path(found).resolve().parent}:{Path(found).parent}:{SYSTEM_PATH}"


def with_password(url):
    return url.replace("://", f"://me:{PASSWORD}@")


def assert_no_password(server):
    assert [request.target for request in server.requests if request.headers["Authorization"]] == []


def test_go_uses_its_proxy_and_its_caches(own, http):
    require(own, "go")
    module, content = "github.com/google/uuid", io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(f"{module}@v1.6.0/go.mod", f"module {module}\n")
        archive.writestr(f"{module}@v1.6.0/uuid.go", "package uuid\nconst Answer = 42\n")
    files = {"info": b'{"Version": "v1.6.0"}', "mod": f"module {module}\n".encode(), "zip": content.getvalue()}
    http.files |= {f"/{module}/@v/v1.6.0.{end}": body for end, body in files.items()}
    http.files[f"/{module}/@v/list"] = b"v1.6.0\n"
    own.host("go", "env", "-w", f"GOPROXY={with_password(http.url())}", "GOSUMDB=off", check=True)
    done = setup(own, *ONLY_MOCKS, "go")
    assert done.returncode == 0, done
    assert saved_hosts(own) == [http.host()]

    own.write("go.mod", f"module app\ngo 1.16\nrequire {module} v1.6.0\n")
    own.write("app.go", f'package app\nimport "{module}"\nconst Answer = uuid.Answer\n')
    assert "downloading" in own.build(*PINS, "-c", "go mod tidy && go build", check=True).stderr
    assert own.build("--no-network", "--", "go", "build", "-v", check=True).stderr == ""
    assert own.build("--no-network", "--no-cache", "--", "go", "build").returncode == 1
    assert_no_password(http)


@pytest.mark.parametrize("way", ["file", "variables"])
def test_uv_uses_its_index_its_ca_and_its_cache(own, https, authority, way):
    require(own, "uv")
    name = "six-1.0-py3-none-any.whl"
    https.files[f"/{name}"] = wheel()
    https.files["/simple/six/"] = f'<a href="{https.url("/" + name, "other.test")}">{name}</a>'.encode()
    index = with_password(https.url("/simple"))
    env = {"SSL_CERT_FILE": authority.path}
    if way == "file":
        own.write(own.home / ".config/uv/uv.toml", f'system-certs = true\n[[index]]\nurl = "{index}"\ndefault = true\n')
    else:
        env |= {"UV_DEFAULT_INDEX": index, "UV_SYSTEM_CERTS": "true"}
    done = setup(own, *ONLY_MOCKS, "uv", env=env)
    assert done.returncode == 0, done
    assert saved_hosts(own) == [https.host(), https.host("other.test")]

    line = "rm -rf .venv && uv venv -q && uv pip install {} six && .venv/bin/python -c 'import six'"
    own.build(*PINS, "-c", line.format(""), check=True)
    own.build("--no-network", "-c", line.format("--offline"), check=True)
    assert "system_certs: true" in own.build("--", "uv", "pip", "list", "--show-settings").stdout
    assert_no_password(https)


GEM_SERVER = """
require "rubygems/package"
File.write("answer.rb", "ANSWER = 42")
specs = %w[rake answer].map do |name|
  spec = Gem::Specification.new(name, "1.0") { |s| s.summary = name; s.authors = ["me"]; s.files = ["answer.rb"]
                                                   s.require_paths = ["."] }
  Gem::Package.build(spec, true)
  File.binwrite("#{name}-1.0.gemspec.rz", Gem.deflate(Marshal.dump(spec)))
  [name, spec.version, "ruby"]
end
{ "specs" => specs, "latest_specs" => specs, "prerelease_specs" => [] }.each do |name, list|
  File.binwrite("#{name}.4.8.gz", Zlib.gzip(Marshal.dump(list)))
end
"""


def test_gem_installs_from_its_source_and_keeps_what_it_installed(own, http):
    require(own, "gem")
    folder = own.folder(own.root / "gems")
    own.host("ruby", "-e", GEM_SERVER, cwd=folder, check=True)
    places = {".gem": "/gems", ".rz": "/quick/Marshal.4.8", ".gz": "", ".rb": ""}
    http.files |= {f"{places[path.suffix]}/{path.name}": path.read_bytes() for path in folder.iterdir()}
    own.write(own.home / ".gemrc", f"---\n:sources:\n- {with_password(http.url())}\n")
    done = setup(own, *ONLY_MOCKS, "gem")
    assert done.returncode == 0, done
    assert saved_hosts(own) == [http.host()]

    own.build(*PINS, "--", "gem", "install", "--no-document", "answer", check=True)
    assert own.build("--no-network", "--", "ruby", "-ranswer", "-e", "puts ANSWER").stdout == "42\n"
    assert_no_password(http)


@pytest.mark.timeout(600)
def test_gradle_fetches_through_the_proxy_and_builds_offline_from_its_cache(own, http):
    require(own, "gradle")
    http.files["/junit/junit/4.13.2/junit-4.13.2.jar"] = b"42\n"
    pom = "<project><groupId>junit</groupId><artifactId>junit</artifactId><version>4.13.2</version></project>"
    http.files["/junit/junit/4.13.2/junit-4.13.2.pom"] = pom.encode()
    mirror = f"url = '{http.url()}'; if (it.hasProperty('allowInsecureProtocol')) allowInsecureProtocol = true"
    script = own.write(own.root / "mirror.gradle", f"allprojects {{ repositories {{ maven {{ {mirror} }} }} }}")
    real = own.env["PATH"]
    stand_in(own, "gradle", f'exec {shutil.which("gradle", path=real)} -I {script} "$@"')
    own.env["PATH"] += f":{real}"
    options = ["--read", script, "--allow", http.host()]
    done = setup(own, *ONLY_MOCKS, *options, "gradle", timeout=300)
    assert done.returncode == 0, done
    assert saved_hosts(own) == [http.host()]

    own.write("settings.gradle", "")
    own.write(
        "build.gradle",
        "configurations { jars }\ndependencies { jars 'junit:junit:4.13.2' }\n"
        "task show { doLast { print configurations.jars.singleFile.text } }",
    )
    for network, offline in [(PINS, []), (["--no-network"], ["--offline"])]:
        done = own.build("--read", script, *network, "--", "gradle", "-q", *offline, "show", timeout=300)
        assert done.stdout == "42\n", done.stderr


@pytest.mark.parametrize(
    ("program", "path", "text"),
    [
        ("pnpm", ".npmrc", "registry=URL\n//api.test/:_authToken=PW\n"),
        ("pnpm", ".config/pnpm/auth.ini", "registry=URL\n//api.test/:_authToken=PW\n"),
        ("pnpm", ".config/pnpm/config.yaml", "registries:\n  default: URL\n_auth:\n  URL:\n    authToken: PW\n"),
        ("bun", ".bunfig.toml", '[install]\nregistry = "URL"\n[install.scopes]\na = { token = "PW", url = "URL" }\n'),
        ("bun", ".npmrc", "registry=URL\n//api.test/:_authToken=PW\n"),
    ],
)
def test_other_javascript_managers_use_their_mirror(own, http, program, path, text):
    need(own, program)
    if path.startswith(".config/pnpm") and int(own.host("pnpm", "--version").stdout.split(".")[0]) < 11:
        pytest.skip("pnpm reads this file from version 11")
    publish_npm(http, "api.test")
    own.write(own.home / path, text.replace("URL", http.url()).replace("PW", PASSWORD))
    done = setup(own, *ONLY_MOCKS, program)
    assert done.returncode == 0, done
    assert saved_hosts(own) == [http.host()]
    own.write("package.json", json.dumps({"dependencies": {"ms": "1.0.0"}}))
    # pnpm before 11 is pointed at the cache only beside its lock file.
    own.build(*PINS, "--", program, "install", "--lockfile-only", check=True)
    own.build(*PINS, "-c", f"{program} install && ! grep -rs {PASSWORD} ~ && mkdir -p ~/.config/other", check=True)
    line = f"rm -r node_modules && {program} install --offline && test -e node_modules/ms/index.js"
    own.build("--no-network", "-c", line, check=True)


def apt_repository(cordon, server):
    """Returns a folder that is laid out like /etc/apt, with the server as the only source."""
    if not shutil.which("apt-get"):
        pytest.skip("apt is not installed")
    control = "Package: hello\nVersion: 1\nArchitecture: all\nMaintainer: me\nDescription: greets\n"
    cordon.write(cordon.root / "hello/DEBIAN/control", control)
    cordon.host("dpkg-deb", "--build", "hello", cwd=cordon.root, check=True)
    package = (cordon.root / "hello.deb").read_bytes()
    listing = f"{control}Filename: hello.deb\nSize: {len(package)}\nSHA256: {hashlib.sha256(package).hexdigest()}\n"
    server.files |= {"/./Packages": listing.encode(), "/Packages": listing.encode(), "/hello.deb": package}
    sources = f"# URIs: http://old.test/\nTypes: deb\nURIs: {server.url(name='127.0.0.1')}\nSuites: ./\nTrusted: yes\n"
    for name in ["apt.conf.d", "preferences.d"]:
        cordon.folder(cordon.root / "apt" / name)
    return cordon.write(cordon.root / "apt/sources.list.d/own.sources", sources).parents[1]


def test_apt_updates_and_downloads_after_setup_and_install_names_its_wall(cordon, http):
    folder = apt_repository(cordon, http)
    stand_in(cordon, "apt-get", f'exec /usr/bin/apt-get -o Dir::Etc={folder} "$@"')
    reach = ["--read", folder, "--allow", http.host("127.0.0.1")]
    assert "cordon setup apt" in cordon.build(*reach, "--", "apt-get", "update").stderr
    done = setup(cordon, *reach, "apt")
    assert done.returncode == 0, done

    assert cordon.build(*reach, "--", "apt-get", "update", check=True).stderr == ""
    assert cordon.build(*reach, "--", "apt-get", "download", "hello", check=True).stderr == ""
    assert (cordon.workspace / "hello_1_all.deb").read_bytes() == http.files["/hello.deb"]
    cordon.run(*reach, "--allow", "@packages", "-c", "apt-get update && cd /tmp && apt-get download hello", check=True)
    assert "needs a writable root" in cordon.build(*reach, "--", "apt-get", "install", "-y", "hello").stderr


def test_setup_finds_a_repository_on_loopback_in_apts_sources(own, http):
    if os.geteuid() != 0:
        pytest.skip("only root can give cordon another /etc/apt")
    bind = f'mount --bind {apt_repository(own, http)} /etc/apt && exec "$@"'
    wrap = ["unshare", "--mount", "sh", "-c", bind, "-", own.program]
    own.host(*wrap, "setup", "--yes", "--backend", "native", "apt", check=True)
    assert saved_hosts(own) == [http.host("127.0.0.1")]
    own.host(*wrap, "build", "--backend", "native", "-c", "apt-get update && apt-get download hello", check=True)
