"""Running `cordon serve`: the manual's example, the systemd unit, slow clients, and every way of stopping it."""

import base64
import contextlib
import json
import os
import re
import shlex
import signal
import struct
from pathlib import Path

import pytest

from support.leftovers import eventually, processes_with, unique_seconds
from support.runner import REPOSITORY
from support.server import e2b, served


def test_the_manuals_command_and_example_run(make_cordon, user):
    def run(source):
        printed = []
        exec(source, {"print": printed.append})
        return printed

    manual = (REPOSITORY / "docs/server.md").read_text()
    options = re.search(r"^```sh\ncordon serve (.*)", manual, re.MULTILINE)[1].split()
    source = re.search(r"^```python\n(.*?)^```", manual, re.MULTILINE | re.DOTALL)[1]
    with served(make_cordon(user, "native"), *options) as server:
        assert server.sdk(run, source) == ["hello world\n"]


def test_the_systemd_unit_is_valid_and_its_command_serves(make_cordon, user):
    cordon = make_cordon(user, "native")
    unit = (REPOSITORY / "share/cordon.service.in").read_text().replace("@PREFIX@", str(cordon.installation))
    done = cordon.host("systemd-analyze", "verify", "--man=no", cordon.write("cordon.service", unit), check=True)
    assert [line for line in done.stderr.splitlines() if "cordon" in line and "DelegateSubgroup" not in line] == []

    key = "e2b_" + "c3" * 20
    folder = cordon.write(cordon.root / "credentials/keys", key, 0o400).parent
    line = re.search(r"^ExecStart=\S+ serve (.*) \$CORDON_OPTIONS$", unit, re.MULTILINE)[1]
    with served(cordon, *shlex.split(line.replace("${CREDENTIALS_DIRECTORY}", str(folder)))) as server:
        assert server.request("POST", "/sandboxes", {"templateID": "base"}, {"X-API-Key": key})[0] == 201
        server.process.terminate()
        assert key not in server.process.communicate()[0] + server.log.read_text()
        assert server.process.returncode == 0


def helper_of(server):
    return int(Path(f"/proc/{server.process.pid}/task/{server.process.pid}/children").read_text())


def family(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [pid, *(each for path in lists for child in path.read_text().split() for each in family(int(child)))]


def is_alive(pid):
    with contextlib.suppress(OSError):
        return bool(Path(f"/proc/{pid}/cmdline").read_bytes())
    return False


def start(server, id, line):
    """A connection on which a command has been asked for, and nothing is read yet."""
    message = json.dumps({"process": {"cmd": "/bin/sh", "args": ["-c", line]}}).encode()
    headers = {"X-API-Key": server.key, "E2b-Sandbox-Id": id, "Content-Type": "application/connect+json"}
    connection = server.connect()
    connection.request("POST", "/process.Process/Start", struct.pack(">BI", 0, len(message)) + message, headers)
    return contextlib.closing(connection)


def frames(connection):
    reply = connection.getresponse()
    while head := reply.read(5):
        yield json.loads(reply.read(struct.unpack(">BI", head)[1]))


def create(server):
    status, sandbox = server.request("POST", "/sandboxes", {"templateID": "base"})
    assert status == 201, sandbox
    return sandbox["sandboxID"]


@pytest.mark.parametrize(
    ("backend", "user", "victim", "number", "status"),
    [
        ("native", "ordinary", "cordon", signal.SIGTERM, 0),
        ("native", "root", "helper", signal.SIGTERM, 0),
        ("native", "root", "cordon", signal.SIGKILL, -signal.SIGKILL),
        ("native", "ordinary", "helper", signal.SIGKILL, 125),
        ("docker", "ordinary", "cordon", signal.SIGTERM, 0),
        ("docker", "root", "helper", signal.SIGKILL, 125),
    ],
    indirect=["user"],
)
def test_nothing_outlives_the_server(make_cordon, backend, user, victim, number, status):
    cordon, seconds = make_cordon(user, backend), unique_seconds()
    with served(cordon, "--allow", "example.com") as server:
        with start(server, create(server), f"trap '' TERM HUP; setsid sleep {seconds} & sleep {seconds}"):
            eventually(lambda: len(processes_with(seconds)) == 2)
            pids = family(server.process.pid)
            os.kill(server.process.pid if victim == "cordon" else helper_of(server), number)
            server.process.communicate(timeout=60)
            assert server.process.returncode == status, server.log.read_text()
            if status == 0:
                assert (processes_with(seconds), server.log.read_text()) == ([], "")
            eventually(lambda: not processes_with(seconds) and not any(map(is_alive, pids)))
        assert ("the server was killed" in server.log.read_text()) == (status == 125)
        server.start()
        assert server.request("GET", "/v2/sandboxes") == (200, [])
        assert server.stop() == 0
    cordon("gc", check=True)


@pytest.fixture
def server(plain):
    plain.backend = "native"
    with served(plain, "--max-buffered", "1M") as running:
        yield running


def test_a_client_that_reads_nothing_stalls_nobody_and_then_gets_everything(server):
    def output_of(connection):
        data = (frame.get("event", {}).get("data", {}) for frame in frames(connection))
        return b"".join(base64.b64decode(each.get("stdout", "")) for each in data)

    id, size = create(server), 24 << 20
    with start(server, id, f"head -c {size} /dev/zero") as slow:
        with start(server, id, "echo other") as other:
            assert output_of(other) == b"other\n"
        assert len(output_of(slow)) == size


def test_a_nul_in_a_command_is_refused_and_never_cuts_it(server):
    with start(server, create(server), "echo a\0b") as connection:
        assert [frame["error"]["code"] for frame in frames(connection)] == ["invalid_argument"]


def test_a_sandbox_cannot_read_the_servers_keys(make_cordon, user):
    def read(folder):
        return e2b.Sandbox.create().commands.run(f"cat {folder}/* 2>/dev/null; true").stdout

    cordon, key = make_cordon(user, "native"), "e2b_" + "d4" * 20
    folder = cordon.write(cordon.root / "shown/notes", "notes").parent
    with served(cordon, "--read", folder, "--key-file", cordon.write(folder / "list[1]", key)) as server:
        assert server.sdk(read, folder, env={"E2B_API_KEY": key}) == "notes"
