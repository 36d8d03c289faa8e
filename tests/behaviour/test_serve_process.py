"""Commands and terminals through E2B's SDKs."""

import base64
import contextlib
import json
import os
import struct

import pytest

from support.images import busybox_tar
from support.runner import User
from support.server import VERSIONS, e2b, eventually, raises, served


@pytest.fixture
def native(make_cordon):
    return make_cordon(User(os.geteuid(), os.getegid()), "native")


@pytest.fixture
def server(native):
    with served(native, "--max-buffered", "4M") as running:
        yield running


@pytest.mark.parametrize("backend", ["native", "docker"])
def test_a_command_gives_its_output_status_and_real_pid(make_cordon, user, backend):
    def run():
        with e2b.Sandbox.create() as sandbox:
            handle = sandbox.commands.run("echo $$; pwd; echo wrong >&2; exit 3", background=True)
            try:
                handle.wait()
            except e2b.CommandExitException as failure:
                assert failure.stdout == f"{handle.pid}\n/home/user\n"
                return [failure.stderr, failure.exit_code, failure.error]

    with served(make_cordon(user, backend)) as server:
        assert server.sdk(run) == ["wrong\n", 3, "exit status 3"]


@pytest.mark.parametrize("version", VERSIONS)
def test_variables_and_directories_stay_text(server, version):
    def run():
        odd = "$(id) 'a\" \\ é\n=b"
        with e2b.Sandbox.create(envs={"A": "sandbox", "B": "sandbox"}) as sandbox:
            run = sandbox.commands.run
            assert run('printf "%s|" "$A" "$B" $E2B_SANDBOX', envs={"B": odd}).stdout == f"sandbox|{odd}|true|"
            assert run("echo $B $E2B_SANDBOX_ID").stdout == f"sandbox {sandbox.sandbox_id}\n"
            run("mkdir '$x é'")
            for cwd in ["$x é", "~/$x é", "/home/user/$x é"]:
                assert run("pwd", cwd=cwd).stdout == "/home/user/$x é\n"
            with raises(e2b.InvalidArgumentException, "/absent"):
                run("true", cwd="/absent")
            with raises(e2b.InvalidArgumentException, "NUL"):
                run("true\0false")
            with raises(e2b.InvalidArgumentException, "A=B"):
                run("true", envs={"A=B": "c"})
            with raises(e2b.InvalidArgumentException, "postgres"):
                run("true", user="postgres")

    server.sdk(run, version=version)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_background_command_is_listed_fed_reconnected_and_killed(server, version):
    def run():
        with e2b.Sandbox.create() as sandbox:
            commands = sandbox.commands
            first = commands.run("od -An -tx1", background=True, stdin=True, envs={"A": "b"}, cwd="/tmp")
            first.disconnect()
            [info] = commands.list()
            assert (info.pid, info.args[-1], info.envs, info.cwd) == (first.pid, "od -An -tx1", {"A": "b"}, "/tmp")
            second = commands.connect(first.pid)
            commands.send_stdin(first.pid, b"\0\xff")
            commands.send_stdin(first.pid, "é")
            commands.close_stdin(first.pid)
            assert second.wait().stdout == " 00 ff c3 a9\n"

            sleeper = commands.run("sleep 1000", background=True)
            with raises(e2b.SandboxException, "stdin=True"):
                commands.send_stdin(sleeper.pid, "x")
            commands.run(f"kill -0 {sleeper.pid}")
            assert sleeper.kill()
            with raises(e2b.CommandExitException, "No such process"):
                commands.run(f"kill -0 {sleeper.pid}")
            with raises(e2b.CommandExitException, "code -1"):
                sleeper.wait()
            assert (commands.list(), sleeper.kill()) == ([], False)
            with raises(e2b.NotFoundException):
                commands.connect(sleeper.pid)

            left = commands.run("sleep 1000 & echo $!").stdout
            commands.run(f"kill {left}")

    server.sdk(run, version=version)


@pytest.mark.parametrize("version", VERSIONS)
def test_the_async_sdk_streams_output_and_drives_a_terminal(server, version):
    async def run():
        import asyncio

        async with await e2b.AsyncSandbox.create() as sandbox:
            results = await asyncio.gather(*(sandbox.commands.run(f"echo {n}") for n in range(8)))
            assert [each.stdout for each in results] == [f"{n}\n" for n in range(8)]

            shown = asyncio.StreamReader()
            terminal = await sandbox.pty.create(e2b.PtySize(rows=30, cols=90), on_data=shown.feed_data)
            await sandbox.pty.send_stdin(terminal.pid, b"stty size; trap 'stty size' WINCH\n")
            await shown.readuntil(b"30 90\r\n")
            await sandbox.pty.resize(terminal.pid, e2b.PtySize(rows=40, cols=100))
            await sandbox.pty.send_stdin(terminal.pid, b"until stty size | grep -q 40; do :; done; stty size; exit 4\n")
            await shown.readuntil(b"40 100\r\n")
            with raises(e2b.CommandExitException, "code 4"):
                await terminal.wait()

    server.sdk(run, version=version)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_command_ends_with_its_deadline_or_its_sandbox(server, version):
    def run():
        sandbox = e2b.Sandbox.create()
        with raises(e2b.TimeoutException):
            sandbox.commands.run("sleep 1000", timeout=0.2)
        eventually(lambda: not sandbox.commands.list())

        handle = sandbox.commands.run("sleep 1000", background=True, timeout=0)
        with raises(e2b.TimeoutException):
            sandbox.commands.connect(handle.pid, timeout=0.1).wait()
        eventually(lambda: [each.pid for each in sandbox.commands.list()] == [handle.pid])
        sandbox.kill()
        with raises(e2b.TimeoutException, "sandbox was killed or reached its end of life"):
            handle.wait()

    server.sdk(run, version=version)


def test_streamed_input_arrives_whole_and_in_order(server):
    def run():
        import hashlib
        import random

        chunks = [random.Random(size).randbytes(size) for size in [1, 2 << 20, 0, 300_000, 5, 2 << 20, 2 << 20]]
        with e2b.Sandbox.create() as sandbox:
            handle = sandbox.commands.run("sha256sum", background=True, stdin=True)
            sandbox.commands.stream_input(handle.pid, chunks)
            handle.send_stdin(chunks[1])
            handle.close_stdin()
            assert handle.wait().stdout.split()[0] == hashlib.sha256(b"".join([*chunks, chunks[1]])).hexdigest()
            with raises(e2b.NotFoundException):
                sandbox.commands.stream_input(handle.pid, ["late"])

    server.sdk(run)


def test_notices_reach_the_client(native):
    def run():
        with e2b.Sandbox.create() as sandbox:
            assert sandbox.commands.run("true").stderr == ""
            with raises(e2b.CommandExitException, "--allow denied.test"):
                sandbox.commands.run("curl -fsS http://denied.test/")
            with raises(e2b.CommandExitException, "ran out of memory"):
                sandbox.commands.run("python3 -c 'x = b\"x\" * (512 << 20); import time; time.sleep(30)'")
            return sandbox.commands.run("echo alive").stdout

    with served(native, "--memory", "64M", "--allow", "allowed.test") as server:
        assert server.sdk(run) == "alive\n"
        assert "/bin/bash" not in server.log.read_text()


def test_an_image_has_its_own_users_and_says_when_it_has_no_bash(make_cordon, user):
    def run():
        with e2b.Sandbox.create("small") as sandbox:
            with raises(e2b.CommandExitException, "has no /bin/bash"):
                sandbox.commands.run("true")
            with raises(e2b.InvalidArgumentException, "absent"):
                sandbox.commands.run("true", user="absent")
            line, shell = "echo $USER $HOME $PWD; id -u", ["/bin/sh", "-c"]
            return [sandbox.commands.run(line, user=name, shell=shell).stdout.split() for name in [None, "app", "root"]]

    cordon = make_cordon(user, "native")
    cordon("image", "import", busybox_tar(cordon.root / "small.tar"), "localhost/cordon-test-small", check=True)
    with served(cordon, "--template", "small=localhost/cordon-test-small", "--pull", "never") as server:
        assert "the template 'small' has no /bin/bash" in server.log.read_text()
        seen = server.sdk(run)
    assert [each[:3] for each in seen] == [
        ["user", "/home/user", "/home/user"],
        ["app", "/home/app", "/home/app"],
        ["root", "/root", "/root"],
    ]
    # An ordinary user with no subordinate ids has only one id to give.
    if user.uid == 0:
        assert [each[3] for each in seen] == ["1001", "1000", "0"]


class Envd:
    """The protocol itself, for what the SDKs never send, and for clients that stop reading."""

    def __init__(self, server, stack):
        self.server, self.stack = server, stack
        self.headers = {"E2b-Sandbox-Id": server.request("POST", "/sandboxes", {})[1]["sandboxID"]}

    def call(self, method, **message):
        return self.server.request("POST", f"/process.Process/{method}", message, self.headers)

    def stream(self, method, message, headers=None):
        """The reply's frames, read only on demand."""
        body = message if isinstance(message, bytes) else json.dumps(message).encode()
        connection = self.stack.enter_context(contextlib.closing(self.server.connect()))
        own = {"X-API-Key": self.server.key, "Content-Type": "application/connect+json"}
        frame = struct.pack(">BI", 0, len(body)) + body
        connection.request("POST", f"/process.Process/{method}", frame, self.headers | own | (headers or {}))
        reply = connection.getresponse()
        while head := reply.read(5):
            message = json.loads(reply.read(struct.unpack(">BI", head)[1]))
            yield message.get("event", message)

    def start(self, line, headers=None, **more):
        events = self.stream("Start", {"process": {"cmd": "/bin/sh", "args": ["-c", line]}} | more, headers)
        return next(events), events


@pytest.fixture
def envd(server):
    with contextlib.ExitStack() as stack:
        yield Envd(server, stack)


def stdout_of(events):
    return b"".join(base64.b64decode(each["data"]["stdout"]) for each in events if "data" in each)


def test_a_tag_selects_a_process_which_gets_keepalives_and_sigterm(envd):
    _, events = envd.start("exec sleep 1000", {"Keepalive-Ping-Interval": "1"}, tag="web")
    assert next(events) == {"keepalive": {}}
    assert [each["tag"] for each in envd.call("List")[1]["processes"]] == ["web"]
    assert envd.call("SendSignal", process={"tag": "other"}, signal="SIGNAL_SIGTERM")[0] == 404
    assert envd.call("SendSignal", process={"tag": "web"}, signal="SIGNAL_SIGSTOP")[0] == 400
    assert envd.call("Update", process={"tag": "web"}, pty={"size": {"rows": 1, "cols": 1}})[0] == 400
    assert envd.call("SendInput", process={"tag": "web"}, input={"stdin": "!"})[0] == 400
    assert envd.call("SendSignal", process={"tag": "web"}, signal="SIGNAL_SIGTERM") == (200, {})
    *_, end, last = events
    assert (end["end"]["exitCode"], end["end"]["status"], last) == (-1, "signal: terminated", {})


def test_a_malformed_start_is_refused(envd):
    true = {"cmd": "true"}
    messages = [b"[", b"[]", {}, {"process": {"cmd": ""}}, {"process": true, "pty": {"size": {"rows": 1 << 16}}}]
    messages += [{"process": true | wrong} for wrong in [{"args": "a"}, {"args": [1]}, {"envs": []}, {"cwd": 1}]]
    for message in messages:
        assert [each["error"]["code"] for each in envd.stream("Start", message)] == ["invalid_argument"], message


def test_a_stream_that_nobody_reads_holds_up_no_other_and_is_cut_off(envd):
    size = 24 << 20
    _, unread = envd.start(f"read go; head -c {size} /dev/zero", tag="loud")
    reader = envd.stream("Connect", {"process": {"tag": "loud"}})
    assert "start" in next(reader)
    envd.call("SendInput", process={"tag": "loud"}, input={"stdin": base64.b64encode(b"\n").decode()})
    assert len(stdout_of(reader)) == size
    *_, last = unread
    assert "--max-buffered" in last["error"]["message"]


def test_a_slow_reader_slows_its_command_and_loses_nothing(envd):
    size = 24 << 20
    _, slow = envd.start(f"head -c {size} /dev/zero; touch done")
    assert len(stdout_of(envd.start(f"head -c {size} /dev/zero; test -e done && echo too soon")[1])) == size
    assert len(stdout_of(slow)) == size
    assert stdout_of(envd.start("ls")[1]) == b"done\n"


def test_a_command_outlives_its_client_and_can_be_killed_while_its_output_waits(envd):
    _, unread = envd.start("yes", tag="held")
    with contextlib.ExitStack() as vanishing:
        envd.stack, kept = vanishing, envd.stack
        _, events = envd.start("head -c 20000000 /dev/zero; touch done")
    events.close()
    envd.stack = kept
    assert stdout_of(envd.start("until test -e done; do sleep 0.02; done; ls")[1]) == b"done\n"
    assert envd.call("SendSignal", process={"tag": "held"}, signal="SIGNAL_SIGKILL") == (200, {})
    *_, end, _ = unread
    assert end["end"]["status"] == "signal: killed"


def test_a_sandbox_runs_a_bounded_number_of_commands(native):
    with served(native, "--pids", "2048") as server, contextlib.ExitStack() as stack:
        envd = Envd(server, stack)
        pids = [envd.start("exec sleep 1000")[0]["start"]["pid"] for _ in range(256)]
        refusal = envd.start("true")[0]["error"]
        assert (refusal["code"], "256 commands" in refusal["message"]) == ("resource_exhausted", True)
        envd.call("SendSignal", process={"pid": pids[0]}, signal=9)
        assert "start" in envd.start("true")[0]
