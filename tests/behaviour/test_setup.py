"""cordon setup, with real package managers. The registries are mocks on loopback, except in the last test."""

import hashlib
import json
import os
import pty
import shlex
import shutil
import sys

import pytest

from support.packages import config_path, need, publish_npm, saved_hosts, setup, stand_in, tarball, wheel
from support.servers import PINS, serving

PASSWORD = "hunter2-not-for-builds"
WHEEL = "/six-1.0-py3-none-any.whl"
CRATE = '[package]\nname = "app"\nversion = "0.1.0"\n[lib]\npath = "lib.rs"\n[dependencies]\nitoa = "=1.0.9"\n'


@pytest.fixture(params=["docker", "native"])
def own(request, make_cordon, plain):
    """As the user who runs the tests, whose package managers others may be unable to reach."""
    return make_cordon(plain.user, request.param)


def test_cargo_builds_from_a_mirror_with_its_own_ca_and_download_host(own, https, authority):
    need(own, "cargo")
    manifest = '[package]\nname = "itoa"\nversion = "1.0.9"\n'
    crate = tarball({"itoa-1.0.9/Cargo.toml": manifest, "itoa-1.0.9/src/lib.rs": ""})
    entry = {"name": "itoa", "vers": "1.0.9", "deps": [], "features": {}, "cksum": hashlib.sha256(crate).hexdigest()}
    https.files["/config.json"] = json.dumps({"dl": https.url("/files", "other.test")}).encode()
    https.files["/it/oa/itoa"] = json.dumps(entry).encode()
    https.files["/files/itoa/1.0.9/download"] = crate
    ca = own.write(
        own.home / "company.pem", authority.path.read_text() * 400 + (authority.folder / "ca.key").read_text()
    )
    own.write(
        own.home / ".cargo/config.toml",
        f'[source.crates-io]\nreplace-with = "company"\n[source.company]\nregistry = "sparse+{https.url()}"\n'
        f'[http]\ncainfo = "{ca}"\n[registry]\ntoken = "{PASSWORD}"\n',
    )
    own.write("Cargo.toml", CRATE)
    own.write("lib.rs", "extern crate itoa;")

    done = setup(own, "cargo")
    assert saved_hosts(own) == [https.host(), https.host("other.test")], done
    assert https.host("other.test") in done.stdout
    built = own.build(*PINS, "-c", f"cargo build && sort -u {ca} /.cargo/config.toml")
    assert built.returncode == 0, built.stderr
    assert "BEGIN CERTIFICATE" in built.stdout
    assert "PRIVATE KEY" not in built.stdout
    assert PASSWORD not in built.stdout


def test_pip_and_npm_use_their_mirrors_and_send_no_password(plain, http):
    need(plain, "npm")
    stand_in(plain, "pip", 'exec /usr/bin/python3 -m pip "$@"')
    if plain.host("pip", "--version").returncode != 0:
        need(plain, "pip")
    publish_npm(http, "a.api.test")
    http.files[WHEEL] = wheel()
    plain.write(plain.home / ".npmrc", f"registry={http.url()}\n//{http.host()}/:_authToken={PASSWORD}\n")
    link = f"http://me:{PASSWORD}@{http.host('other.test')}{WHEEL}"
    plain.write(plain.home / ".pip/pip.conf", f"[global]\nno-index = 1\ntrusted-host = other.test\nfind-links = {link}")

    done = setup(plain, "pip", "npm")
    assert saved_hosts(plain) == [http.host("a.api.test"), http.host(), http.host("other.test")], done
    built = plain.build(*PINS, "-c", "pip install -q --target lib six && npm pack ms")
    assert built.returncode == 0, built.stderr
    assert (plain.workspace / "lib/six.py").exists()
    assert [request.target for request in http.requests if request.headers["Authorization"]] == []


SETTINGS = {
    "pip": (
        ".config/pip/pip.conf",
        "[global]\n# PW\nproxy = http://me:PW@p.test\nextra-index-url =\n  URL\n  URL?k=PW\n",
    ),
    "uv": (".config/uv/uv.toml", '[[index]]\nurl = "URL" # PW\npassword = "PW"\n[other]\nurl = "PW"\n'),
    "npm": (".npmrc", "@scope:registry=URL\r\n_auth=PW\r\n//m.test/:_password=PW\r\n; PW\r\n"),
    "cargo": (".cargo/config.toml", '[registries.a]\nindex = "URL"\ntoken = "PW"\n[env]\nindex = "PW"\n'),
    "go": (".config/go/env", "GOPROXY=URL,URL|direct\nGOAUTH=PW\n"),
    "mvn": (
        ".m2/settings.xml",
        "<settings><servers><server><password>PW</password></server></servers><mirrors><!-- PW --><mirror><url>URL"
        "</url></mirror></mirrors><profiles><profile><properties><a>PW</a></properties></profile></profiles></settings>",
    ),
    "conda": (".condarc", "channels:\n- URL\n- https://m.test/t/PW/main\nproxy_servers:\n  http: PW\n"),
    "gem": (".gemrc", "---\n:sources:\n- URL\n:api_key: PW\n"),
}


def test_every_managers_settings_reach_builds_without_credentials(own):
    url = f"https://me@example.com:p/{PASSWORD}@m.test/repo/@team/"
    for program, (path, text) in SETTINGS.items():
        stand_in(own, program, "touch rake-1.gem")
        own.write(own.home / path, text.replace("URL", url).replace("PW", PASSWORD))
    variables = {"GOPROXY": url, "CARGO_REGISTRIES_A_TOKEN": PASSWORD, "UV_INDEX_A_PASSWORD": PASSWORD}
    done = setup(own, "pip", "uv", "npm", "cargo", "go", "maven", "conda", "gem", env=variables)
    assert done.returncode == 0, done
    assert saved_hosts(own) == ["m.test"]

    files = "$PIP_CONFIG_FILE ${XDG_CONFIG_DIRS%%:*}/uv/uv.toml $npm_config_globalconfig /.cargo/config.toml $GOENV"
    files += " ~/.m2/settings.xml $CONDARC $GEMRC"
    seen = own.build("-c", f"env; cat {files}; grep -l https://m.test/repo/@team/ {files} | wc -l").stdout
    assert int(seen.splitlines()[-1]) == len(SETTINGS), seen
    assert "GOPROXY=https://m.test/repo/@team/\n" in seen
    assert PASSWORD not in seen + done.stdout + done.stderr + config_path(own).read_text()
    assert "m.test" not in own.run("-c", "env; cat /.cargo/config.toml").stdout


@pytest.mark.parametrize(
    "lines",
    [
        ["tool v1.2", "error: no such package", "visit the manual"],
        ["tool v1.2", "npm ERR! code E404", "npm ERR! see the log"],
        ["Reading lists", "E: no such package", "Done"],
        ["tool v1.2", "no such package"],
    ],
)
def test_a_failure_quotes_the_tools_error_and_not_its_banner(plain, lines):
    stand_in(plain, "npm", f"printf '%s\\n' {shlex.join(lines)}; exit 3")
    (found,) = json.loads(setup(plain, "--json", "npm").stdout)["managers"]
    assert found["detail"] == f"its query ended with status 3: {lines[1]}"


def test_a_query_sees_neither_workspace_nor_home_and_a_failure_spoils_no_other(cordon, http):
    private = [cordon.write("notes", ""), cordon.write(cordon.home / "notes", "")]
    stand_in(cordon, "pip", f"! test -e {private[0]} && ! test -e {private[1]} && curl -sf {http.url()}")
    stand_in(cordon, "npm", f"curl -s {http.url(name='other.test')} > /dev/null; echo broken >&2; exit 3")
    found = {each["name"]: each for each in json.loads(setup(cordon, "--json", "pip", "npm").stdout)["managers"]}
    assert (found["npm"]["status"], found["npm"]["detail"]) == ("failed", "its query ended with status 3: broken")
    assert saved_hosts(cordon) == found["pip"]["hosts"] == [http.host()]
    assert cordon.build(*PINS, "--", "curl", "-sf", http.url()).stdout == "hello\n"
    assert cordon.build(*PINS, "--", "curl", "-sf", http.url(name="other.test")).returncode != 0


@pytest.mark.parametrize(
    "text",
    [
        "{} // mine\n",
        '// mine\n{"groups": {"work": ["w.test"], /* why */ "packages": ["mine.test", // old\n],},}\n',
        '{"groups": {"packages": "mine.test"}, "version": 1} # mine\n',
        '{"groups": {"packages": {"hosts": [ // "]" mine\n]}}}\n',
        '{"groups": null, "setup": null /* mine */}\n',
    ],
)
def test_saving_keeps_what_the_user_wrote_and_drops_only_its_own_stale_hosts(plain, http, text):
    real = plain.write(plain.home / "dotfiles/cordon.json", text, 0o640)
    plain.folder(config_path(plain).parent)
    config_path(plain).symlink_to(real)
    for name in ["other.test", "api.test"]:
        stand_in(plain, "pip", f"curl -sf {http.url(name=name)}")
        assert setup(plain, "pip").returncode == 0
    after = real.read_text()
    remaining = iter(after)
    assert all(character in remaining for character in text.replace("null", ""))
    assert "other.test" not in after
    assert config_path(plain).is_symlink()
    assert real.stat().st_mode & 0o777 == 0o640
    assert plain.build(*PINS, "--", "curl", "-sf", http.url()).stdout == "hello\n"
    assert setup(plain, "pip").returncode == 0
    assert real.read_text() == after


def test_a_local_address_is_granted_only_for_a_mirror_that_the_user_configured(plain, http):
    if os.geteuid() != 0:
        pytest.skip("only root can give cordon another /etc/hosts")
    hosts = plain.write(plain.root / "hosts", "127.0.0.1 localhost api.test\n")
    wrap = ["unshare", "--mount", "sh", "-c", f'mount --bind {hosts} /etc/hosts && exec "$@"', "-", plain.program]
    stand_in(plain, "pip", f"curl -sf {http.url()}")
    refused = plain.host(*wrap, "setup", "--yes", "pip")
    assert (refused.returncode, http.requests) == (125, [])
    assert "loopback" in refused.stdout

    done = plain.host(*wrap, "setup", "--yes", "pip", env={"PIP_INDEX_URL": http.url()})
    assert f"private address  127.0.0.1:{http.port}" in done.stdout
    assert plain.host(*wrap, "build", "--", "curl", "-sf", http.url()).stdout == "hello\n"
    with serving() as neighbour:
        plain.host(*wrap, "build", "--allow", neighbour.host(), "--", "curl", "-sf", neighbour.url())
        assert neighbour.requests == []


@pytest.mark.parametrize(("reply", "is_saved"), [("y\n", True), ("\n", False)])
def test_it_asks_before_it_saves(plain, reply, is_saved):
    stand_in(plain, "pip", "true")
    keyboard, terminal = pty.openpty()
    os.write(keyboard, reply.encode())
    done = plain("setup", "pip", stdin=terminal)
    os.close(keyboard)
    os.close(terminal)
    assert (done.returncode == 0, config_path(plain).exists()) == (is_saved, is_saved)


def test_a_mirror_that_needs_a_password_gets_it_as_a_secret(plain, https, authority):
    secret = {"env": "TOKEN", "hosts": [https.host()], "inject": "bearer"}
    policy = plain.write(plain.home / "mirror.json", json.dumps({"extends": "workspace-write", "secrets": [secret]}))
    stand_in(plain, "pip", f"curl -sf {https.url()}")
    done = setup(plain, "--policy", policy, "--upstream-ca", authority.path, "pip", env={"TOKEN": PASSWORD})
    assert saved_hosts(plain) == [https.host()], done
    assert https.requests[-1].headers["Authorization"] == f"Bearer {PASSWORD}"
    assert PASSWORD not in config_path(plain).read_text()


def test_a_mirror_on_the_hosts_own_loopback_is_reached(plain, http):
    stand_in(plain, "pip", 'curl -sf "$PIP_INDEX_URL"')
    done = setup(plain, "pip", env={"PIP_INDEX_URL": http.url(name="localhost")})
    assert saved_hosts(plain) == [http.host("127.0.0.1")], done
    assert plain.build("--", "pip").stdout == "hello\n"


def test_maven_asks_its_mirror_and_sends_no_password(plain, http):
    """The mock holds no plug-in, so the query fails once it has asked for one."""
    need(plain, "mvn")
    server = f"<server><id>m</id><username>me</username><password>{PASSWORD}</password></server>"
    mirror = f"<mirror><id>m</id><mirrorOf>*</mirrorOf><url>{http.url('/maven')}</url></mirror>"
    settings = f"<settings><servers>{server}</servers><mirrors>{mirror}</mirrors></settings>"
    plain.write(plain.home / ".m2/settings.xml", settings)
    done = setup(plain, "maven")
    assert http.requests, done
    assert "maven-clean-plugin" in http.requests[0].target
    assert [request.target for request in http.requests if request.headers["Authorization"]] == []


def test_bad_input_is_named_and_nothing_is_lost(plain):
    assert "--yes" in plain("setup").stderr
    assert "only in a sandbox" in setup(plain, "--policy", "full-access", "--allow-full-access", "pip").stderr
    assert "did you mean cargo?" in setup(plain, "cargoo").stderr
    plain.write(config_path(plain), '{"groups": ')
    assert "line 1" in setup(plain, "pip").stderr
    assert config_path(plain).read_text() == '{"groups": '


def test_a_denial_says_to_run_setup_until_it_has_run(plain, http):
    denied = [*PINS, "-c", f"curl -s {http.url()} {http.url(name='other.test')}; echo pip: failed >&2; exit 1"]
    assert plain.build(*denied).stderr.count("run 'cordon setup'") == 1
    stand_in(plain, "pip", "true")
    setup(plain, "pip")
    after = plain.build(*denied).stderr
    assert "denied" in after
    assert "cordon setup" not in after


@pytest.mark.parametrize("manager", ["pip", "cargo"])
def test_after_setup_real_projects_build_from_the_real_registries(own, manager):
    own.env = dict(os.environ) | {"XDG_STATE_HOME": str(own.home / ".local/state")}
    own.env["XDG_CONFIG_HOME"] = str(own.home / ".config")
    if not shutil.which(manager):
        pytest.skip(f"{manager} is not installed")
    own.write("Cargo.toml", CRATE)
    own.write("lib.rs", "extern crate itoa;")
    own.write(own.root / "probe/Cargo.toml", CRATE)
    own.write(own.root / "probe/lib.rs", "")
    probes = {
        "pip": [sys.executable, "-m", "pip", "download", "--no-cache-dir", "--retries=0", "--timeout=10", "six"],
        "cargo": ["cargo", "generate-lockfile", "--config", "net.retry=0", "--config", "http.timeout=10"],
    }
    lines = {
        "pip": "python3 -m venv --without-pip .venv && PIP_FIND_LINKS= pip --python .venv install six"
        " && .venv/bin/python -c 'import six'",
        "cargo": "cargo build",
    }
    done = own("setup", "--yes", "--backend", own.backend, manager, timeout=180)
    if done.returncode != 0 and own.host(*probes[manager], cwd=own.root / "probe").returncode != 0:
        pytest.skip(f"{manager} cannot reach its registry from this machine, even outside the sandbox")
    assert done.returncode == 0, done.stdout
    report = own.report("-c", lines[manager], verb="build", timeout=180)
    assert report["exit_code"] == 0, report["output"]
    assert report["network"]["allowed"]
    assert report["network"]["denied"] == []
