"""`cordon mcp`, through the official Python client and as raw lines."""

import asyncio
import base64
import contextlib
import json
import os
import re
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from support.images import busybox_tar
from support.leftovers import containers_of, eventually, processes_with, unique_seconds
from support.relay import ATTACH, Relay, answer, forward
from support.remote import pump, tls_engine

CURRENT = "2026-07-28"
OLDER = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"]
ARCHIVE = r"GET \S*/archive"
WRITABLE = ["--policy", "workspace-write"]


def stamp(revision=CURRENT):
    return {"io.modelcontextprotocol/protocolVersion": revision, "io.modelcontextprotocol/clientCapabilities": {}}


def request(number, method, **params):
    return {"jsonrpc": "2.0", "id": number, "method": method, "params": params}


class Raw:
    def __init__(self, process):
        self.process = process

    def send(self, message):
        self.process.stdin.write((message if isinstance(message, bytes) else json.dumps(message).encode()) + b"\n")
        self.process.stdin.flush()

    def receive(self):
        return json.loads(self.process.stdout.readline())

    def ask(self, message):
        self.send(message)
        return self.receive()

    def begin(self, number, command):
        self.send(request(number, "tools/call", name="run", arguments={"command": command}))

    def call(self, name, **arguments):
        result = self.ask(request(0, "tools/call", name=name, arguments=arguments))["result"]
        return result["isError"], result["content"][0]["text"]

    def structured(self, name, **arguments):
        return self.ask(request(0, "tools/call", name=name, arguments=arguments))["result"]["structuredContent"]

    def to_the_end(self, command, **arguments):
        """Runs a background command, and returns its last answer with the text of both."""
        first = self.structured("start_command", command=command, **arguments)
        last = self.structured("read_output", id=first["id"], wait=60)
        return last | {key: (first[key] or "") + (last[key] or "") for key in ["output", "advice"]}

    def finish(self):
        """Ends the input, and returns the exit status and stderr."""
        _, errors = self.process.communicate(timeout=60)
        return self.process.returncode, errors.decode()

    def tools(self):
        return {tool["name"]: tool for tool in self.ask(request(0, "tools/list"))["result"]["tools"]}


@contextlib.contextmanager
def served(cordon, *flags, stderr=None, **options):
    with cordon.start(*flags, verb="mcp", stdin=subprocess.PIPE, stderr=stderr, text=False, **options) as process:
        try:
            yield Raw(process)
        finally:
            process.terminate()


@pytest.mark.parametrize(("backend", "mode"), [("docker", "auto"), ("native", "auto"), ("native", "legacy")])
def test_the_official_client_runs_commands_moves_files_sees_progress_and_cancels(make_cordon, user, backend, mode):
    from mcp import Client, StdioServerParameters  # slow to import, and only this test needs it

    cordon = make_cordon(user, backend)
    argv = [str(cordon.program), "mcp", "--backend", backend, *WRITABLE]
    if user.credentials:
        groups = ",".join(map(str, [user.gid, *user.credentials["extra_groups"]]))
        argv = ["setpriv", f"--reuid={user.uid}", f"--regid={user.gid}", f"--groups={groups}", *argv]
    server = StdioServerParameters(command=argv[0], args=argv[1:], env=cordon.env, cwd=cordon.workspace)
    seconds = unique_seconds()

    async def converse(client):
        assert client.protocol_version == (CURRENT if mode == "auto" else OLDER[0])
        names = [tool.name for tool in (await client.list_tools()).tools]
        assert names == ["run", "read_file", "write_file", "start_command", "read_output", "kill_command"]
        await client.call_tool("write_file", {"path": "a/b.txt", "content": "é\n"})
        assert (cordon.workspace / "a/b.txt").read_text() == "é\n"
        line = "cat b.txt - | tee /tmp/kept; exit 3"
        ran = await client.call_tool("run", {"command": line, "cwd": "a", "stdin": "in\n"})
        assert (ran.is_error, ran.content[0].text) == (True, "é\nin\n[exit code 3]\n")
        assert (ran.structured_content["exit_code"], ran.structured_content["backend"]) == (3, backend)

        has_progress = asyncio.Event()

        async def on_progress(_progress, _total, message):
            if message == "compiling":
                has_progress.set()

        slow = {"command": f"echo compiling; sleep {seconds}"}
        task = asyncio.create_task(client.call_tool("run", slow, progress_callback=on_progress))
        await asyncio.wait_for(has_progress.wait(), 20)
        assert processes_with(seconds)
        task.cancel()
        assert await asyncio.to_thread(eventually, lambda: not processes_with(seconds))
        assert (await client.call_tool("read_file", {"path": "/tmp/kept"})).content[0].text == "é\nin\n"

        picture = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
        cordon.write("picture", picture)
        image = (await client.call_tool("read_file", {"path": "picture"})).content[1]
        assert (image.type, image.mime_type, base64.b64decode(image.data)) == ("image", "image/png", picture)

        line = f"cat; until [[ -e go ]]; do sleep 0.01; done; echo two >&2; setsid sleep {seconds} & wait"
        started = await client.call_tool("start_command", {"command": line, "cwd": "a", "stdin": "one\n"})
        seen = started.structured_content
        assert (seen["id"], seen["status"], seen["exit_code"]) == (1, "running", None)
        output = seen["output"]
        async with asyncio.timeout(30):
            while output != "one\n":
                output += (await client.call_tool("read_output", {"id": 1, "wait": 0.01})).structured_content["output"]
        await client.call_tool("write_file", {"path": "a/go", "content": ""})
        assert await asyncio.to_thread(eventually, lambda: processes_with(seconds))
        killed = await client.call_tool("kill_command", {"id": 1})
        seen = killed.structured_content
        assert (killed.is_error, seen["status"], seen["output"]) == (False, "cancelled", "two\n")
        assert await asyncio.to_thread(eventually, lambda: not processes_with(seconds))

    async def main():
        async with Client(server, mode=mode) as client:
            await converse(client)

    asyncio.run(main())
    assert eventually(lambda: not containers_of(cordon))


@pytest.mark.parametrize("revision", [*OLDER, "1999-01-01"])
def test_each_older_revision_is_answered_in_its_own_form(plain, revision):
    with served(plain) as raw:
        agreed = raw.ask(request(1, "initialize", protocolVersion=revision, capabilities={}))["result"]
        assert agreed["protocolVersion"] == (revision if revision in OLDER else OLDER[0])
        raw.send({"jsonrpc": "2.0", "method": "notifications/initialized"})
        call = request("x", "tools/call", name="run", arguments={"command": "echo hi"})
        result = raw.ask(call)["result"]
        assert result["content"] == [{"type": "text", "text": "hi\n"}]
        assert "resultType" not in result
        assert ("structuredContent" in result) == (agreed["protocolVersion"] >= "2025-06-18")
        batch = raw.ask([call, request(2, "ping")])
        if revision == "2025-03-26":
            assert {answer["id"] for answer in batch} == {"x", 2}
        else:
            assert batch["error"]["code"] == -32600


def test_the_current_revision_needs_no_handshake(plain):
    with served(plain) as raw:
        ran = raw.ask(request(1, "tools/call", name="run", arguments={"command": "echo hi"}, _meta=stamp()))["result"]
        assert (ran["resultType"], ran["structuredContent"]["stdout"]) == ("complete", "hi\n")
        assert raw.ask(request(2, "server/discover", _meta=stamp()))["result"]["supportedVersions"] == [CURRENT, *OLDER]
        error = raw.ask(request(3, "tools/list", _meta=stamp("2099-01-01")))["error"]
        assert (error["code"], error["data"]) == (-32022, {"supported": [CURRENT, *OLDER], "requested": "2099-01-01"})


def test_bad_input_is_named_and_the_server_goes_on(plain):
    lines = [
        (b"{", -32700),
        (b'{"jsonrpc":"2.0","id":"\xff","method":"ping"}', -32700),
        (b'{"jsonrpc":"2.0","id":1,"method":"ping"} x', -32700),
        (b"[" * 1000, -32700),
        (b"x" * (17 << 20), -32600),
        (b"[]", -32600),
        ({"id": 1, "method": "ping"}, -32600),
        (request(None, "ping"), -32600),
        (request(1, "resources/list"), -32601),
        (request(1, "ping") | {"params": [1]}, -32602),
        (request(1, "tools/call", name="diff"), -32602),
        (request(1, "tools/call", name="run", arguments="ls"), -32602),
        (request(1, "tools/list", _meta={"io.modelcontextprotocol/protocolVersion": CURRENT}), -32602),
    ]
    arguments = [
        ({}, "'command' is missing"),
        ({"command": "true\0; false"}, "NUL"),
        ({"command": "true", "timeout": 0}, "'timeout' must be"),
        ({"command": "true", "allow": "*"}, "no argument 'allow'"),
        ({"command": "true", "cwd": "absent"}, "absent"),
    ]
    with served(plain) as raw:
        assert [raw.ask(line)["error"]["code"] for line, _ in lines] == [code for _, code in lines]
        for given, words in arguments:
            failed, text = raw.call("run", **given)
            assert failed
            assert words in text
        assert raw.call("run", command="printf 'a\\377'", cwd=None) == (False, "a\ufffd")


def test_eight_calls_run_at_once_and_the_ninth_waits(plain):
    seconds = unique_seconds()
    with served(plain) as raw:
        for number in range(8):
            raw.begin(number, f"exec sleep {seconds}")
        raw.begin("ninth", "true")
        assert eventually(lambda: len(processes_with(seconds)) == 8)
        assert raw.ask(request("ping", "ping"))["id"] == "ping"
        raw.send({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 3}})
        assert raw.receive()["id"] == "ninth"
        assert len(processes_with(seconds)) == 7


def test_a_call_can_shorten_the_time_limit_but_not_lengthen_it(plain):
    with served(plain, "--timeout", "0.5") as raw:
        assert "500ms" in raw.tools()["run"]["description"]
        failed, text = raw.call("run", command="sleep 20", timeout=1e300)
        assert failed
        assert all(words in text for words in ["exit code 124", "--timeout", "ask your user"])
        _, text = raw.call("run", command="sleep 20", timeout=0.05)
        assert "raise 'timeout'" in text
        assert "ask your user" not in text


def test_a_denial_names_the_flag_to_ask_for_and_that_flag_works(plain, http):
    outside = plain.write(plain.home / "notes/a.txt", "mine\n")
    fetch = f"curl -fsS --noproxy '' -o /dev/null http://127.0.0.1:{http.port}/"
    attempts = [
        ("write_file", {"path": "a", "content": ""}, WRITABLE),
        ("run", {"command": "touch b"}, WRITABLE),
        ("read_file", {"path": str(outside)}, ["--read", str(outside)]),
        ("run", {"command": fetch}, ["--allow", f"127.0.0.1:{http.port}"]),
    ]
    with served(plain, "--allow", "api.test") as raw:
        assert f"{plain.workspace}, is read-only" in raw.tools()["run"]["description"]
        assert "reached: api.test." in raw.tools()["run"]["description"]
        for tool, arguments, flag in attempts:
            failed, text = raw.call(tool, **arguments)
            assert failed
            assert "ask your user" in text
            assert " ".join(flag) in text
    with served(plain, *(word for _, _, flag in attempts[1:] for word in flag)) as raw:
        assert f"{plain.workspace}, is writable" in raw.tools()["run"]["description"]
        assert [raw.call(tool, **arguments)[0] for tool, arguments, _ in attempts] == [False] * len(attempts)


def test_a_tilde_is_the_sandboxs_home_and_a_missing_file_says_so(plain):
    plain.write(plain.home / "notes", "mine\n")
    with served(plain) as raw:
        failed, text = raw.call("read_file", path="~/notes")
        assert (failed, "~ is the sandbox's own HOME" in text, "--read" in text) == (True, True, True), text
        assert not raw.call("write_file", path="~/notes", content="inside\n")[0]
        assert "inside" in raw.call("run", command="cat ~/notes")[1]
    assert (plain.home / "notes").read_text() == "mine\n"


def test_a_long_file_is_read_in_pages_and_a_binary_one_is_refused(plain):
    plain.write("long", "".join(f"{number:1023}\n" for number in range(1, 101)))
    plain.write("binary", b"\xff\0")
    with served(plain) as raw:
        assert raw.call("read_file", path="long")[1].endswith(" 64\n[the file goes on; read the rest with offset 65]\n")
        assert raw.call("read_file", path="long", offset=65)[1].split() == [str(each) for each in range(65, 101)]
        assert raw.call("read_file", path="long", offset=2, limit=1)[1].split()[:2] == ["2", "[the"]
        assert raw.call("read_file", path="long", offset=101) == (True, "the file has only 100 lines")
        assert "not UTF-8" in raw.call("read_file", path="binary")[1]


def test_an_image_is_known_by_its_content_and_bounded(plain):
    starts = {"jpeg": b"\xff\xd8\xff\xe0", "gif": b"GIF89a", "webp": b"RIFF\0\0\0\0WEBP"}
    with served(plain) as raw:
        for (kind, start), size in zip(starts.items(), [3750000, 100, 101], strict=True):
            content = start.ljust(size, b"\0")
            plain.write("a.txt", content)
            blocks = raw.ask(request(1, "tools/call", name="read_file", arguments={"path": "a.txt"}))["result"][
                "content"
            ]
            assert blocks[1] == {
                "type": "image",
                "mimeType": f"image/{kind}",
                "data": base64.b64encode(content).decode(),
            }
        for content, is_error, words in [
            (starts["jpeg"].ljust(3750001, b"\0"), True, "smaller copy"),
            (b"RIFF\0\0\0\0WAVE", True, "not UTF-8"),
            (b"\xff\xd8\xff", True, "not UTF-8"),
            (b"GIF89a is a format", False, "GIF89a is a format"),
        ]:
            plain.write("a.png", content)
            failed, text = raw.call("read_file", path="a.png")
            assert (failed, words in text) == (is_error, True)


def test_commands_get_bash_and_sh_where_there_is_none(plain):
    line = 'echo "${BASH_VERSION:+bash}:$#"'
    with served(plain) as raw:
        assert raw.call("run", command=line) == (False, "bash:0\n")
        assert raw.call("run", command="a=(x{1,2}); set -o pipefail; source <(echo 'echo ${a[1]}')") == (False, "x2\n")
        assert "-x: command not found" in raw.call("run", command="-x")[1]
        assert "workspace-write" in raw.call("run", command="echo > a")[1]
    plain("image", "import", busybox_tar(plain.home / "small.tar"), "small", check=True)
    with served(plain, "--image", "small") as raw:
        assert raw.call("run", command=line) == (False, ":0\n")


def test_a_background_command_outlasts_the_time_limit_and_a_cancelled_wait(plain):
    seconds = unique_seconds()
    with served(plain, "--timeout", "0.2") as raw:
        raw.call("start_command", command=f"exec sleep {seconds}")
        assert raw.structured("run", command="sleep 20")["outcome"] == "timeout"
        assert raw.call("read_output", id=1, wait=1e300) == (False, "[command 1 is running]\n")
    with served(plain) as raw:
        raw.call("start_command", command=f"exec sleep {seconds}")
        for number in range(1, 9):
            raw.send(request(number, "tools/call", name="read_output", arguments={"id": 1, "wait": 100}))
        for number in range(1, 9):
            raw.send({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": number}})
        assert raw.call("read_output") == (False, f"[command 1 is running] exec sleep {seconds}\n")
        ended = raw.to_the_end("sleep 20", timeout=0.05)
        assert (ended["status"], ended["exit_code"], "raise 'timeout'" in ended["advice"]) == ("timeout", 124, True)


def test_a_background_command_says_how_it_ended_and_what_it_was_denied(plain):
    with served(plain) as raw:
        ended = raw.to_the_end("touch a")
        assert (ended["status"], ended["exit_code"], "Read-only" in ended["output"]) == ("exited", 1, True)
        assert (ended["advice"].count("workspace-write"), ended["advice"].count("ask your user")) == (1, 1)
        assert raw.call("read_output", id=1, wait=0) == (True, "[command 1 has ended, exit code 1]\n")
        assert raw.call("kill_command", id=1)[1] == "[command 1 has ended, exit code 1]\n"
        assert "no command 2" in raw.call("kill_command", id=2)[1]
        failed, text = raw.call("start_command", command="true", cwd="absent")
        assert (failed, "absent" in text) == (True, True)


def test_background_output_is_bounded_and_cut_between_characters(plain):
    wait_for = "until [ -e /tmp/{} ]; do sleep 0.01; done".format
    with served(plain) as raw:
        raw.call("start_command", command=f"{wait_for('a')}; seq 100000")
        raw.call("write_file", path="/tmp/a", content="")
        output = raw.structured("read_output", id=1, wait=60)["output"]
        assert (output[:4], output[-8:], "bytes truncated" in output) == ("1\n2\n", "\n100000\n", True)
        assert len(output) <= 64 << 10
        raw.call("start_command", command=f"{wait_for('b')}; printf 'a\\342\\202'; {wait_for('c')}; printf '\\254'")
        raw.call("write_file", path="/tmp/b", content="")
        assert eventually(lambda: raw.structured("read_output", id=2)["output"]) == "a"
        raw.call("write_file", path="/tmp/c", content="")
        assert raw.structured("read_output", id=2, wait=60)["output"] == "€"
        output = raw.to_the_end("seq 400000")["output"]
        assert (output[-8:], "bytes truncated" in output, len(output) < 130 << 10) == ("\n400000\n", True, True)


def test_a_background_command_tells_of_a_denial_while_it_runs(plain, http):
    line = f"until [ -e /tmp/go ]; do sleep 0.01; done; curl -s --noproxy '' http://127.0.0.1:{http.port}/; sleep 100"
    with served(plain, "--allow", "api.test") as raw:
        raw.call("start_command", command=line)
        raw.call("write_file", path="/tmp/go", content="")
        advice = eventually(lambda: raw.structured("read_output", id=1)["advice"])
        assert all(words in advice for words in [f"--allow 127.0.0.1:{http.port}", "ask your user"])
        assert "denied" not in (raw.structured("kill_command", id=1)["advice"] or "")


def test_background_commands_are_bounded_and_hold_up_no_call(plain):
    with served(plain) as raw:
        assert not any(raw.call("start_command", command="exec sleep 100")[0] for _ in range(32))
        assert "end one with kill_command" in raw.call("start_command", command="true")[1]
        assert raw.call("run", command="echo free") == (False, "free\n")
        raw.call("kill_command", id=5)
        assert raw.to_the_end("true")["id"] == 33
        assert "only 32 commands" in raw.call("read_output", id=5)[1]


def test_staged_changes_show_in_the_diff_and_leave_the_workspace_alone(cordon):
    original = cordon.write("a.txt", "old\n")
    with served(cordon, "--stage", "agent") as raw:
        assert raw.call("diff") == (False, "nothing has changed")
        assert raw.call("write_file", path="a.txt", content="new\n") == (False, "wrote 4 bytes to a.txt")
        assert "-old\n+new\n" in raw.call("diff")[1]
        assert "a.txt" in raw.call("diff", stat=True)[1]
        raw.call("write_file", path="made/b.txt", content="b\n")
        assert "+b\n" in raw.call("diff")[1]
        raw.call("run", command="rm -r made; echo last > a.txt")
    assert original.read_text() == "old\n"
    cordon("apply", "agent", check=True)
    assert list(cordon.workspace.iterdir()) == [original]
    assert original.read_text() == "last\n"


@pytest.mark.parametrize(("backend", "ending"), [("docker", "signal"), ("native", "signal"), ("native", "input")])
def test_the_end_of_input_or_a_signal_leaves_nothing_running(make_cordon, user, backend, ending):
    cordon = make_cordon(user, backend)
    seconds = unique_seconds()
    with served(cordon) as raw:
        assert raw.call("run", command=f"sleep {seconds} >/dev/null 2>&1 &") == (False, "[exit code 0]\n")
        raw.begin(1, f"exec sleep {seconds}")
        raw.call("start_command", command=f"exec sleep {seconds}")
        raw.send(request(2, "tools/call", name="read_output", arguments={"id": 1, "wait": 100}))
        assert eventually(lambda: len(processes_with(seconds)) == 3)
        if ending == "signal":
            raw.process.terminate()
        else:
            raw.process.stdin.close()
        assert raw.process.wait(30) == (128 + signal.SIGTERM if ending == "signal" else 0)
        assert raw.process.stdout.read() == b""
    assert not processes_with(seconds)
    assert not containers_of(cordon)


def test_a_piped_request_is_answered_and_a_refusal_keeps_off_stdout(plain):
    assert json.loads(plain("mcp", input=json.dumps(request(1, "ping"))).stdout)["result"] == {}
    refused = plain("mcp", "--workspace", "absent")
    assert (refused.returncode, refused.stdout) == (125, "")
    assert "absent" in refused.stderr


def kill_sandbox(seconds):
    """Kills the first process of the sandbox in which this test's sleep runs."""
    pid = eventually(lambda: processes_with(seconds))[0]
    while True:
        status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
        inner_ids = status["NSpid"].split()[1:]
        assert inner_ids, "this process is outside the sandbox"
        if inner_ids[-1] == "1":
            break
        pid = int(status["PPid"])
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: not processes_with(seconds))


def test_mcp_replaces_a_dead_sandbox_and_repeats_no_command(cordon):
    seconds = unique_seconds()
    with served(cordon, *WRITABLE, stderr=subprocess.PIPE) as raw:
        raw.call("write_file", path=".envrc", content="x")
        for number in range(3):
            raw.begin(number, f"touch /tmp/old; echo ran >> count; exec sleep {seconds}")
        eventually(lambda: len(processes_with(seconds)) == 3)
        kill_sandbox(seconds)
        for result in [raw.receive()["result"] for _ in range(3)]:
            assert result["isError"]
            for text in result["content"][0]["text"], result["structuredContent"]["advice"]:
                assert all(words in text for words in ["the sandbox has ended", "/tmp", "background processes"])
        for number in range(3):
            raw.begin(number, "test ! -e /tmp/old")
        reports = [raw.receive()["result"]["structuredContent"] for _ in range(3)]
        assert [report["exit_code"] for report in reports] == [0] * 3
        assert len({report["id"] for report in reports}) == 1
        status, errors = raw.finish()
    if cordon.is_remote and cordon.backend == "docker":  # a pod's files outlive its commands
        assert (status, "were not brought back" in text, "were not brought back" in errors) == (125, True, True)
        return
    assert (cordon.workspace / "count").read_text() == "ran\n" * 3
    assert (status, "the sandbox has ended" in errors, "wrote .envrc" in errors) == (0, True, True)


def test_a_background_command_ends_with_its_sandbox_and_the_next_one_starts(plain):
    seconds = unique_seconds()
    with served(plain) as raw:
        raw.call("start_command", command=f"exec sleep {seconds}")
        kill_sandbox(seconds)
        failed, text = raw.call("read_output", id=1, wait=60)
        assert (failed, "background processes, are gone" in text) == (True, True)
        assert raw.to_the_end("echo new")["output"] == "new\n"
        assert "command 1 has ended" in raw.call("kill_command", id=1)[1]


def test_a_death_between_calls_is_reported_and_new_sandboxes_are_bounded(plain):
    with served(plain, *WRITABLE) as raw:
        for number in range(6):
            seconds = unique_seconds()
            assert not raw.call("run", command=f"echo {number} > .envrc; sleep {seconds} >/dev/null 2>&1 &")[0]
            eventually(lambda: processes_with(seconds))  # noqa: B023
            kill_sandbox(seconds)
            failed, text = raw.call("run", command="touch never")
            assert failed
            assert all(words in text for words in ["the sandbox has ended", "wrote .envrc", "/tmp"])
            (plain.workspace / ".envrc").unlink()  # the next sandbox would protect it
        assert "more than 5 times" in raw.call("run", command="touch never")[1]
    assert not (plain.workspace / "never").exists()


def test_a_pool_has_the_next_sandbox_ready(make_cordon, user):
    cordon = make_cordon(user, "native")
    log = cordon.root / "log"
    with log.open("w") as errors, served(cordon, "--pool", "1", "-v", stderr=errors) as raw:
        seconds = unique_seconds()
        assert not raw.call("run", command=f"sleep {seconds} >/dev/null 2>&1 &")[0]
        waiting = eventually(lambda: re.search(r"sandbox (\w+) waits in the pool", log.read_text()))
        kill_sandbox(seconds)
        assert raw.call("run", command="true")[0]
        assert "again" in raw.call("run", command="echo again")[1]
        assert f"sandbox {waiting[1]} was ready" in log.read_text()


def test_mcp_names_planted_files_at_the_call_and_at_the_end(cordon):
    with served(cordon, *WRITABLE, stderr=subprocess.PIPE) as raw:
        result = raw.ask(request(1, "tools/call", name="run", arguments={"command": "echo x > .envrc"}))["result"]
        if not cordon.is_remote:
            assert "wrote .envrc" in result["content"][0]["text"]
            assert ".envrc" in json.dumps(result["structuredContent"]["planted"])
        raw.call("write_file", path=".vscode/tasks.json", content="{}")
        status, errors = raw.finish()
    assert (status, "wrote .envrc" in errors, "wrote .vscode/tasks.json" in errors) == (0, True, True)


@contextlib.contextmanager
def relayed(tmp_path):
    def attach(request, client):
        request.headers.pop("content-length", None)
        with request.send() as engine:
            pump(client, engine)

    with Relay(tmp_path / "engine") as relay, tls_engine(tmp_path, relay.path) as env:
        relay.on(ATTACH, attach)
        yield relay, env


@pytest.mark.xdist_group("remote")
def test_work_that_conflicts_with_the_host_ends_with_125(remote):
    with served(remote, *WRITABLE, stderr=subprocess.PIPE) as raw:
        raw.call("run", command="echo inside > clash")
        edited = remote.write("clash", "host")
        status, errors = raw.finish()
    assert (status, "clash" in errors, edited.read_text()) == (125, True, "host")


@pytest.mark.xdist_group("remote")
@pytest.mark.parametrize("failures", [1, float("inf")])
def test_saving_is_tried_again_for_a_bounded_time(remote, tmp_path, failures):
    with relayed(tmp_path) as (relay, env), served(remote, *WRITABLE, stderr=subprocess.PIPE, env=env) as raw:
        raw.call("run", command="touch made")
        relay.on(ARCHIVE, answer(500, {"message": "injected"}), times=failures)
        status, errors = raw.finish()
    assert "trying again for 10 s" in errors
    outcome = (status, (remote.workspace / "made").exists(), "changes are lost" in errors)
    assert outcome == ((0, True, False) if failures == 1 else (125, False, True))


@pytest.mark.xdist_group("remote")
def test_a_diff_that_waits_for_the_engine_stalls_no_other_call(remote, tmp_path):
    held, released = threading.Event(), threading.Event()

    def hold(request, client):
        held.set()
        released.wait(60)
        forward(request, client)

    with relayed(tmp_path) as (relay, env), served(remote, "--stage", "agent", env=env) as raw:
        raw.call("write_file", path="a", content="new\n")
        relay.on(ARCHIVE, hold, times=1)
        raw.send(request("diff", "tools/call", name="diff"))
        assert held.wait(60)
        assert raw.call("run", command="echo meanwhile")[1].startswith("meanwhile\n")
        released.set()
        assert "+new\n" in raw.receive()["result"]["content"][0]["text"]
        raw.process.communicate(timeout=60)
