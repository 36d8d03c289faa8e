"""Each wall is met, its hint is read and followed word for word, and the command then succeeds."""

import json
import re
import shlex
from dataclasses import dataclass

import pytest

from support.runner import unavailable
from support.servers import PINS

SEND = 'curl -sSf -H "Key: $TOKEN"'
RENAME = "python3 -c \"import os; os.rename('folder', 'other')\""
# As pre-commit does, this reports its failure on stdout.
INSTALL_HOOK = "python3 -c \"open('.git/hooks/pre-commit', 'w')\" 2>&1"
HTTP2_ONLY = (
    "python3 -c \"import socket, ssl; c = ssl._create_unverified_context(); c.set_alpn_protocols(['h2']); "
    "s = c.wrap_socket(socket.create_connection(('api.test', {port})), server_hostname='api.test'); "
    "assert s.getpeercert(True) == ssl.PEM_cert_to_DER_cert(open('server.pem').read())\""
)
SECRET = "--secret TOKEN={api}"


def add(hint, options, line):
    """Appends the flags that the hint spells out. test_network_changes.py runs a line of `cordon allow` as it is."""
    hint = re.sub(r"cordon allow \S+", "--allow", hint)
    words = shlex.split(hint[re.search(r"--(allow|read|write|secret|policy) ", hint).start() :].split(" (on ")[0])
    count = 4 if words[2:3] == ["-e"] else 2
    return [*options, *words[:count]], line


def without(options, flag):
    at = options.index(flag)
    return options[:at] + options[at + 2 :]


def leave_out(hint, options, line):
    return without(options, re.search(r"--[a-z]+", hint)[0]), line


def replace_secret(hint, options, line):
    return add(hint, without(options, "--secret"), line)


def increase(hint, options, line):
    flag = re.search(r"raise (--[a-z-]+)", hint)[1]
    number, unit = re.fullmatch(r"(\d+)(\D*)", options[options.index(flag) + 1]).groups()
    return [*options, flag, f"{int(number) * 100}{unit}"], line


def trust(hint, options, line):
    return options, f"{line} --cacert {hint.split()[-1]}"


@dataclass
class Wall:
    line: str
    follow: object = add
    options: str = ""
    verb: str = "build"


WALLS = {
    "read-only workspace": Wall("touch new", verb="run"),
    "hooks": Wall(INSTALL_HOOK),
    "hooks, from a shell": Wall("echo > .git/hooks/pre-push"),
    "autorun file": Wall("touch .envrc"),
    "protected file": Wall("echo >> folder/file", leave_out, "--protect folder"),
    "protected repository": Wall("touch .git/new", leave_out, "--protect .git"),
    "removing a protected file": Wall("rm folder/file", leave_out, "--protect folder/file"),
    "reading a hidden file": Wall("cat folder/file", leave_out, "--hide folder/file"),
    "writing in a hidden folder": Wall("touch folder/new", leave_out, "--hide folder"),
    "rename in a stage": Wall(RENAME, leave_out, "--stage trial"),
    "real home": Wall("cat '{home}/my notes'"),
    "real home, by ~": Wall("cat ~/'my notes'"),
    "write outside": Wall("touch {root}/data/new", options="--read {root}/data"),
    "scratch space": Wall("head -c 2000000 /dev/zero > /tmp/big", increase, "--tmp-size 1M"),
    "time": Wall("sleep 0.5", increase, "--timeout 300ms"),
    "host": Wall("curl -sSf --cacert ca.pem https://{api}/"),
    "download cap": Wall("curl -sSf --cacert ca.pem https://{api}/", increase, "--allow {api} --max-received 500B"),
    "another host": Wall(SEND + " https://{other}/private", options=SECRET + " --allow {other}"),
    "another inspected host": Wall(SEND + " https://{other}/private", options=SECRET + " --allow 'GET {other}'"),
    "HTTP/2": Wall(HTTP2_ONLY, replace_secret, SECRET),
    "own CA list": Wall("curl -sSf https://{api}/ --cacert ca.pem", trust, SECRET),
}
TRANSLATED = ["read-only workspace", "autorun file", "reading a hidden file", "real home", "scratch space"]


def hints(done):
    return [line for line in done.stderr.splitlines() if re.match(r"cordon: (?!.*stage trial)", line)]


@pytest.fixture
def world(plain, https, authority):
    plain.host("git", "init", "-q", check=True)
    for path in ["folder/file", ".envrc", plain.home / "my notes", plain.root / "data/old"]:
        plain.write(path, "text\n")
    for name in ["ca.pem", "server.pem"]:
        plain.write(name, (authority.folder / name).read_text())
    plain.env["TOKEN"] = "the-real-value"
    hosts = {"api": https.host(), "other": https.host("other.test"), "port": https.host().split(":")[1]}
    return hosts | {"home": plain.home, "root": plain.root}


def meet_and_follow(plain, authority, wall, world):
    def attempt(options, line):
        return plain(wall.verb, *PINS, "--upstream-ca", authority.path, *options, "-c", line)

    options, line = shlex.split(wall.options.format(**world)), wall.line.format(**world)
    failed = attempt(options, line)
    assert failed.returncode != 0
    assert len(set(hints(failed))) == 1, failed.stderr  # `cordon stop` repeats a cap
    hint = hints(failed)[0]
    assert ("cordon start" in hint) == (plain.is_long_lived and "--" in hint and "--timeout" not in hint)
    done = attempt(*wall.follow(hint, options, line))
    assert (done.returncode, hints(done)) == (0, []), done.stderr
    return failed


@pytest.mark.parametrize("name", WALLS)
def test_following_the_hint_mends_the_failure(plain, authority, world, name):
    meet_and_follow(plain, authority, WALLS[name], world)


@pytest.mark.parametrize("name", TRANSLATED)
def test_walls_are_named_in_another_language_too(plain, authority, world, name):
    plain.env["LANGUAGE"] = "de"
    if "No such" in plain.host("cat", "/missing").stderr:
        unavailable("the C library speaks no German here")
    failed = meet_and_follow(plain, authority, WALLS[name], world)
    assert not re.search("Read-only|Permission denied|No such|No space", failed.stderr)


def test_a_placeholder_over_plain_http_names_the_key_that_lets_the_secret_go(plain, http):
    secret = {"env": "TOKEN", "hosts": [http.host()]}

    def attempt():
        policy = plain.write(plain.root / "policy.json", json.dumps({"secrets": [secret]}))
        return plain.run(
            *PINS, "--policy", policy, "-c", f"{SEND} {http.url('/private')}", env={"TOKEN": "the-real-value"}
        )

    [hint] = hints(attempt())
    secret |= json.loads("{" + re.search(r'"\w+": \w+', hint)[0] + "}")
    done = attempt()
    assert (done.returncode, done.stderr) == (0, "")


def test_a_full_state_disk_is_not_blamed_on_scratch_space(plain):
    if plain.user.uid != 0:
        unavailable("a small disk needs root")
    state = plain.folder(plain.root / "state")
    command = plain.argv("build", "-c", "head -c 30000000 /dev/zero > ~/.cache/big")
    mount = f'mount -t tmpfs -o size=20M,mode=700 tmpfs {state} && exec "$@"'
    [hint] = hints(plain.host("unshare", "-m", "sh", "-c", mount, "sh", *command, env={"XDG_STATE_HOME": state}))
    assert "XDG_STATE_HOME" in hint
    assert plain.host(*command).returncode == 0


def test_setup_is_suggested_only_when_a_package_manager_was_denied(plain):
    plain.write("pip", "#!/bin/sh\ncurl -sSf https://other.test/\n", 0o755)
    assert "cordon setup" in plain.build("--", "./pip", "install").stderr
    assert "cordon setup" not in plain.build("--", "curl", "-sSf", "https://other.test/").stderr


def test_a_private_path_is_never_proposed_and_its_existence_is_not_told(plain):
    plain.write(plain.home / ".ssh/key", "")
    present, absent = (hints(plain.run("--", "cat", plain.home / name)) for name in [".ssh/key", ".ssh/none"])
    assert present == absent == ["cordon: the sandbox has a HOME of its own, and does not show your home folder"]


def test_what_has_no_effect_is_warned_of(make_cordon, user):
    plain = make_cordon(user, "auto")
    plain.host("git", "init", "-q", check=True)
    assert "has no effect" in plain.build("--write", ".git/hooks/pre-commit", "true").stderr
    plain.write(".git/hooks/pre-commit", "")
    assert plain.build("--write", ".git/hooks/pre-commit", "-c", "echo > .git/hooks/pre-commit").stderr == ""

    host = ["run", "--policy", "full-access", "--allow-full-access"]
    assert "image is not used" in plain(*host, "--image", "example.test/a", "true").stderr
    assert "--backend has no effect" in plain(*host, "--backend", "docker", "true").stderr

    plain.write("cordon.json", json.dumps({"env": {"PATH": "/opt/bin:/bin:$PATH", "PRICE": "$5"}}))
    assert plain(*shlex.split(plain.run("true").stderr.split("run: cordon ")[1])).returncode == 0
    [warning] = hints(plain.run("true"))
    assert "$PATH is not expanded" in warning


def test_only_a_near_miss_is_suggested_and_help_names_the_right_default(make_cordon, user):
    plain = make_cordon(user, "auto")
    assert "did you mean" not in plain.run("--user", "me", "true").stderr
    assert "did you mean --audit" in plain.run("--adit", "log", "true").stderr
    assert "default policy is workspace-write" in plain("build", "--help").stdout


def test_any_json_number_is_read_as_that_number(make_cordon, user):
    plain = make_cordon(user, "auto")

    def explain(version, cpus, pids, timeout, port):
        limits = f'"limits": {{"cpus": {cpus}, "pids": {pids}, "timeout": {timeout}}}'
        policy = plain.write(
            plain.root / "p.json", f'{{"version": {version}, {limits}, "network": {{"publish": [{port}]}}}}'
        )
        return plain("explain", "--policy", policy)

    expected = explain(1, 0.5, 100, 90, 48080)
    assert expected.returncode == 0
    assert explain("1E0", "5.0E-01", "1e2", "0.9e+2", "4.808e4").stdout == expected.stdout
    assert explain("10e-1", "0.50000000000000000000001", "100.000", "9000e-2", "48080.0").stdout == expected.stdout
    for cpus in ["1e-400", "1e400", "-5e-1", "1e99999999999999999999"]:
        assert "not a number of CPUs" in explain(1, cpus, 100, 90, 48080).stderr
