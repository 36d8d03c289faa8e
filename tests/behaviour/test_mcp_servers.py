"""Downstream MCP servers, through `cordon code --servers` and `cordon mcp --servers`."""

import contextlib
import http.server
import json
import os
import subprocess
import sys
import threading

import pytest

from support.leftovers import eventually, processes_with, unique_seconds
from support.mcp_mock import TOOLS, Mock
from support.runner import REPOSITORY, User

OFFICIAL = REPOSITORY / "tests/support/mcp_official.py"
MOCK = REPOSITORY / "tests/support/mcp_mock.py"
PRELUDE = "const call = (tool, args = {}, server = 's') => cordon.callTool(server, tool, args);"


@pytest.fixture
def own(make_cordon):
    """The tests' own user, who can run the interpreter that has the MCP package."""
    return make_cordon(User(os.geteuid(), os.getegid()), "native")


def mock(cordon, *quirks, revision="2025-06-18", folder=None, **keys):
    script = cordon.write((folder or cordon.home) / "mock.py", MOCK.read_text())
    return {"command": "python3", "args": ["-IS", str(script), revision, *quirks]} | keys


def attempt(cordon, servers, body="return 1", top=None, **options):
    cordon.write("mcp.json", json.dumps({"mcpServers": servers} | (top or {})))
    cordon.write("program.js", f"async () => {{ {PRELUDE} {body} }}")
    return cordon("code", "--backend", cordon.backend, "--servers", "mcp.json", "program.js", **options)


def run(cordon, server, body, **options):
    done = attempt(cordon, {"s": server}, body, **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def text(*texts, **members):
    return {"result": {"content": [{"type": "text", "text": each} for each in texts]} | members}


def replies(cordon, server, answers, **options):
    body = f"const all = []; for (const a of {json.dumps(answers)}) all.push(await call('reply', a)); return all"
    return run(cordon, server, body, **options)


@contextlib.contextmanager
def official(transport):
    if transport == "stdio":
        yield {"command": sys.executable, "args": [str(OFFICIAL)]}
        return
    with subprocess.Popen([sys.executable, OFFICIAL, transport], stdout=subprocess.PIPE) as process:
        try:
            yield {"url": f"http://127.0.0.1:{int(process.stdout.readline())}/mcp"}
        finally:
            process.kill()


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_an_official_server_gives_tools_resources_and_overlapping_calls(own, transport):
    body = """const met = await cordon.parallel(Array.from({length: 8}, () => () => call('meet')));
        return [await call('add', {a: 2, b: 3}), await call('locate', {region: ' Zürich?>~\\r\\nX: y'}),
            await cordon.readResource('s', 'note://greeting'), met.results.sort(), (await call('fail')).code,
            cordon.manifest.servers[0].tools.find(t => t.name == 'add').description]"""
    with official(transport) as server:
        got = run(own, server, body)
    assert got == [5, {"region": " Zürich?>~\r\nX: y"}, "héllo", list(range(8)), "TOOL_ERROR", "Adds two numbers."]


def test_a_file_in_the_current_folder_is_used_as_named_and_its_server_gets_only_its_own_variables(cordon):
    server = mock(cordon, env={"KEY": "${GIVEN}", "PORT": 80, "MODE": "${ABSENT:-fast}"})
    facts = run(cordon, server, "return call('facts')", env={"GIVEN": "a $b", "OTHER": "x"})
    assert [facts["env"].get(name) for name in ["KEY", "PORT", "MODE", "OTHER"]] == ["a $b", "80", "fast", None]
    assert facts["cwd"] == str(cordon.workspace)


@pytest.mark.parametrize(
    ("revision", "quirk"), [("2025-11-25", "plain"), ("2025-03-26", "brittle"), ("2024-11-05", "silent")]
)
def test_older_servers_list_their_pages_and_get_their_pings_answered(own, revision, quirk):
    body = "return [cordon.manifest.servers[0].tools.map(t => t.name), (await call('ask')).heard.at(-2).result]"
    assert run(own, mock(own, quirk, revision=revision, start_timeout=2), body) == [TOOLS, {}]


def test_a_result_is_structured_content_else_json_else_text(own):
    image = {"type": "image", "data": "AA==", "mimeType": "image/png"}
    plain = ["5 apples", "007", "NaN", "True", "1.", "{} {}", "[1,]", "9" * 30, "", "a\0b"]
    cases = [(text("1", structuredContent={"a": 1}), {"a": 1}), (text('{"a": [-1.5e3]}'), {"a": [-1500]})]
    cases += [(text("null"), None), (text("a", "b"), "a\nb"), ({"result": {"content": [image]}}, [image])]
    cases += [(text(each), each) for each in plain]
    assert replies(own, mock(own), [answer for answer, _ in cases]) == [wanted for _, wanted in cases]


def test_every_block_of_a_result_arrives(own):
    status = {"type": "text", "text": "done"}
    blocks = [
        {"type": "resource", "resource": {"uri": "file:///a", "text": "content"}},
        {"type": "resource_link", "uri": "file:///b", "name": "b"},
        {"type": "image", "data": "AA==", "mimeType": "image/png"},
        {"type": "audio", "data": "AA==", "mimeType": "audio/wav"},
    ]
    answers = [{"result": {"content": [status, each]}} for each in blocks]
    answers.append({"result": {"content": [status, *blocks], "structuredContent": {"a": 1}}})
    assert replies(own, mock(own), answers) == [*([status, each] for each in blocks), {"a": 1, "_content": blocks}]


def test_deep_arguments_and_results_arrive(own):
    deep = "leaf"
    for _ in range(150):
        deep = {"a": deep}
    assert replies(own, mock(own), [text(structuredContent=deep), text(json.dumps(deep))]) == [deep, deep]


@pytest.mark.parametrize("quirks", ["empty-second", "empty-last", "empty-last empty-fails"])
def test_an_empty_cursor_is_followed_and_may_end_the_list(own, quirks):
    assert run(own, mock(own, *quirks.split()), "return cordon.manifest.servers[0].tools.map(t => t.name)") == TOOLS


@pytest.mark.parametrize("layout", ["mcp.json", "settings.json"])
def test_vs_code_s_file_is_read_as_vs_code_reads_it(own, layout):
    project = own.folder(own.root / "project")
    own.write(project / ".env", "# remark\nFILED='from file'\nBOTH=file\n")
    env = {"BOTH": "entry", "TOP": "${workspaceFolder}${/}${workspaceFolderBasename}", "OWN": "${userHome}"}
    env |= {"KEY": "${input:api-key}", "MODE": "${input:mode}", "TZ": None, "BARE": "$GIVEN", "TEXT": "a$GIVEN"}
    server = mock(own, type="stdio", env=env, envFile="${workspaceFolder}/.env", comment="x", timeout=600000)
    document = {"servers": {"s": server}, "inputs": [{"id": "api-key"}, {"id": "mode", "default": "fast"}]}
    text = json.dumps(document if layout == "mcp.json" else {"mcp": document})
    path = own.write(project / ".vscode" / layout, f"// remark\n{text[:-1]},}}")
    own.write("program.js", f"async () => {{ {PRELUDE} return call('facts') }}")
    command = ["code", "--backend", "native", "--servers", path, "program.js"]

    assert "MCP_INPUT_API_KEY, which is not set" in own(*command).stderr
    facts = json.loads(own(*command, env={"MCP_INPUT_API_KEY": "k", "GIVEN": "g", "TZ": "UTC"}, check=True).stdout)
    wanted = {"FILED": "from file", "BOTH": "entry", "TOP": f"{project}/project", "OWN": str(own.home)}
    wanted |= {"KEY": "k", "MODE": "fast", "TZ": None, "BARE": "g", "TEXT": "a$GIVEN"}
    assert ({name: facts["env"].get(name) for name in wanted}, facts["cwd"]) == (wanted, str(project))
    own("trust", path, check=True)


@pytest.mark.parametrize("key", ["httpUrl", "serverUrl"])
def test_other_clients_keys_for_a_url_work(own, key):
    with official("http") as server:
        assert run(own, {key: server["url"], "type": "streamable-http"}, "return call('add', {a: 2, b: 3})") == 5


def test_a_time_out_is_milliseconds_only_for_a_client_that_counts_them(own):
    servers = {"s": mock(own, timeout=1000), "gemini": mock(own, timeout=1000, trust=True)}
    body = """let waits = true; call('hang').then(() => waits = false);
        const first = await call('hang', {}, 'gemini'); await call('hang', {}, 'gemini');
        return [first.message, waits]"""
    assert json.loads(attempt(own, servers, body).stdout) == ["the server 'gemini' did not answer within 1s", True]


def test_errors_come_with_codes_and_without_secrets_or_paths(own):
    leak = "no hunter2-key or flag-value in '/srv/my data/x', /etc/app.conf at https://u:p@example.com/?k=1 and/or"
    server = mock(own, "--token", "flag-value", env={"KEY": "hunter2-key"})
    errors = [{"error": {"code": code, "message": leak}} for code in (-32602, -32603)]
    got = replies(own, server, [text(leak, isError=True), *errors])
    assert [(each["code"], each["retryable"]) for each in got] == [("TOOL_ERROR", False)] * 2 + [
        ("UPSTREAM_ERROR", True)
    ]
    assert {each["message"] for each in got} == {"no [secret] or [secret] in '[path]', [path] at [url] and/or"}


def test_a_crashed_server_is_started_again(own):
    body = "return [(await call('facts')).pid, (await call('crash')).code, (await call('facts')).pid]"
    before, code, after = run(own, mock(own), body)
    assert code == "TRANSPORT_DEAD"
    assert before != after


def test_time_outs_are_cancelled_and_open_the_circuit_until_a_trial_succeeds(own):
    server = mock(own, timeout="200ms", circuit_breaker={"failures": 2, "recovery": "500ms"})
    body = """const codes = [(await call('hang')).code, (await call('hang')).code, (await call('facts')).code];
        for (const end = Date.now() + 600; Date.now() < end;);
        await call('facts');
        return [codes, (await call('facts')).heard.filter(m => m == 'notifications/cancelled').length]"""
    assert run(own, server, body) == [["TIMEOUT", "TIMEOUT", "CIRCUIT_OPEN"], 2]


@pytest.mark.parametrize(("strict", "code"), [(True, "GROUP_POLICY_DENIED"), (False, None)])
def test_a_program_keeps_to_one_strict_group(own, strict, code):
    servers = {"s": mock(own, group="private"), "t": mock(own)}
    body = "return [(await call('facts')).code, (await call('facts', {}, 't')).code]"
    done = attempt(own, servers, body, top={"groups": {"public": {"servers": ["t"], "strict": strict}}})
    assert json.loads(done.stdout) == [None, code]


class OlderHandler(http.server.BaseHTTPRequestHandler):
    """Sessions and event streams. The arguments `status` and `forget` ask for faults."""

    def log_message(self, *_):
        pass

    def reply(self, status, body="", **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body.encode())

    def do_DELETE(self):
        del self.server.sessions[self.headers["Mcp-Session-Id"]]
        self.reply(200)

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        sessions, session = self.server.sessions, self.headers["Mcp-Session-Id"]
        arguments = message.get("params", {}).get("arguments", {})
        if self.headers["Authorization"] != "Bearer right-token":
            return self.reply(401)
        if message.get("method") == "initialize":
            session = os.urandom(8).hex()
            sessions[session] = Mock("2025-06-18")
        elif self.headers["MCP-Protocol-Version"] != "2025-06-18":
            return self.reply(400)
        if session not in sessions or "status" in arguments:
            return self.reply(arguments.get("status", 404))
        members = sessions[session].answer(message)
        if arguments.pop("forget", False):
            sessions.clear()
        if members is None:
            return self.reply(202)
        lines = json.dumps({"jsonrpc": "2.0", "id": message["id"]} | members, indent=1).splitlines()
        events = ": hello\r\rid: 1\ndata:\n\n" + "".join(f"data: {line}\r\n" for line in lines) + "\r\n"
        return self.reply(200, events, Content_Type="text/event-stream", Mcp_Session_Id=session)


def test_an_older_http_server_gets_headers_and_a_session_that_is_renewed_and_ended(own):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), OlderHandler) as server:
        server.sessions = {}
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        entry = {"url": f"http://127.0.0.1:{server.server_port}/", "headers": {"Authorization": "Bearer ${TOKEN}"}}
        answers = [text("1") | {"forget": True}, text("2"), text("bad right-token", isError=True)]
        got = replies(own, entry, [*answers, {"status": 429}, {"status": 503}], env={"TOKEN": "right-token"})
        refused = attempt(own, {"s": entry}, env={"TOKEN": "wrong-token"})
        server.shutdown()
    assert [*got[:2], got[2]["message"]] == [1, 2, "bad [secret]"]
    assert [each["code"] for each in got[3:]] == ["RATE_LIMIT", "UPSTREAM_ERROR"]
    assert server.sessions == {}
    assert (refused.returncode, "HTTP 401" in refused.stderr, "wrong-token" in refused.stderr) == (125, True, False)


class DroppingHandler(OlderHandler):
    """Keeps connections alive. The argument `drop` makes it hang up with no answer."""

    protocol_version = "HTTP/1.1"

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        arguments = message.get("params", {}).get("arguments", {})
        self.server.calls += [(arguments, self.client_address[1])] if arguments else []
        self.close_connection = "drop" in arguments
        if not self.close_connection:
            body = json.dumps({"jsonrpc": "2.0", "id": message.get("id")} | (self.server.mock.answer(message) or {}))
            self.reply(200, body, Content_Length=len(body))


def test_a_call_is_not_sent_again_when_a_kept_connection_closes(own):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), DroppingHandler) as server:
        server.mock, server.calls = Mock("2025-06-18"), []
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        calls = [text("1"), {"drop": True}, text("2")]
        first, dropped, last = replies(own, {"url": f"http://127.0.0.1:{server.server_port}/"}, calls)
        server.shutdown()
    assert (first, last, [arguments for arguments, _ in server.calls]) == (1, 2, calls)
    assert server.calls[0][1] == server.calls[1][1]
    assert "may have taken effect" in dropped["message"]


MANIFEST = "return Object.fromEntries(cordon.manifest.servers.map(s => [s.name, s.tools.map(t => t.name)]))"


def test_an_entry_s_restrictions_are_honoured_in_each_client_s_spelling(own):
    cases = {
        "open": ({"enabled": True, "autoApprove": ["ask"], "sandboxEnabled": False, "tools": ["*"]}, TOOLS),
        "off": ({"enabled": False, "sandboxEnabled": True}, None),
        "both": ({"enabled": True, "disabled": True}, None),
        "gemini": ({"includeTools": ["reply", "facts"], "excludeTools": ["facts"]}, ["reply"]),
        "codex": ({"enabled_tools": ["ask", "hang"], "disabled_tools": ["hang"]}, ["ask"]),
        "globs": ({"disabledTools": ["*a*"]}, ["reply"]),
        "none": ({"allowedTools": []}, []),
    }
    done = attempt(own, {name: mock(own, **keys) for name, (keys, _) in cases.items()}, MANIFEST)
    assert json.loads(done.stdout) == {name: tools for name, (_, tools) in cases.items() if tools is not None}


def test_top_level_restrictions_are_honoured(own):
    top = {
        "mcp": {"allowed": ["s", "t", "u", "v"], "excluded": ["u"]},
        "deniedMcpServers": [{"serverName": "v"}],
        "excludeTools": ["crash"],
        "permissions": {"allow": ["Bash"], "deny": ["mcp__s__hang", "Read(.env)"], "ask": ["mcp__t"]},
        "tools": {"exclude": ["s__ask"]},
        "disableAllHooks": True,
    }
    done = attempt(own, {name: mock(own) for name in "stuvw"}, MANIFEST, top)
    assert json.loads(done.stdout) == {"s": ["reply", "facts"], "t": []}
    for key, value in [("deniedMcpServers", [{"serverUrl": "*"}]), ("sandbox", True), ("blockServers", ["s"])]:
        done = attempt(own, {"s": mock(own)}, top={key: value})
        assert (done.returncode, f"'{key}' looks like a restriction" in done.stderr) == (125, True), done.stderr


def test_an_excluded_tool_cannot_be_called_by_its_name(own):
    body = "return [(await call('crash')).error, (await call('facts')).heard.filter(m => m == 'tools/call').length]"
    assert run(own, mock(own, excludeTools=["crash"]), body) == [True, 1]
    assert run(own, mock(own), "return (await call('crash')).code") == "TRANSPORT_DEAD"


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({}, "either 'command' or 'url'"),
        ({"command": "python3 x.py"}, "no program 'python3 x.py'"),
        ({"command": "true", "grup": "a"}, "did you mean 'group'"),
        ({"command": "true", "enabeld": False}, "did you mean 'enabled'"),
        ({"command": "true", "enabled": "false"}, "'enabled' cannot be a string"),
        ({"command": "true", "sandboxEnabled": True}, "cannot honour it"),
        ({"command": "true", "allowWrites": False}, "cannot honour it"),
        ({"command": "true", "args": "a b"}, "'args' cannot be a string"),
        ({"command": "true", "timeout": 0}, "timeout: it must be above 0"),
        ({"command": "${ABSENT}"}, "ABSENT, which is not set"),
        ({"command": "sh", "args": ["-c", "echo no module >&2"]}, "its stderr ends: no module"),
        ({"command": "sleep", "args": [9], "start_timeout": "100ms"}, "start_timeout"),
        ({"url": "file:///x"}, "must start with http"),
        ({"url": "http://server.test", "type": "sse"}, "streamable HTTP"),
        ({"url": "http://server.test", "headers": {"A": "b\r\nC: d"}}, "cannot be sent as a header"),
    ],
)
def test_a_bad_entry_is_refused_with_its_cause(own, entry, cause):
    done = attempt(own, {"s": entry})
    assert (done.returncode, "server 's'" in done.stderr, cause in done.stderr) == (125, True, True), done.stderr


def test_an_endless_tool_list_is_refused(own):
    assert "1000 pages" in attempt(own, {"s": mock(own, "endless")}).stderr


def send(process, **message):
    print(json.dumps({"jsonrpc": "2.0"} | message), file=process.stdin, flush=True)


def ask(process, method, **params):
    send(process, id=0, method=method, params=params)
    return json.loads(process.stdout.readline())["result"]


def use(process, tool, code, **more):
    result = ask(process, "tools/call", name=tool, arguments={"code": code} | more)
    return result["content"][0]["text"] if result["isError"] else json.loads(result["content"][0]["text"])


@contextlib.contextmanager
def served(cordon, server, *flags, path=None):
    path = path or cordon.write(cordon.home / "servers.json", json.dumps({"mcpServers": {"s": server}}))
    with cordon.start("--servers", path, *flags, verb="mcp", stdin=subprocess.PIPE, stderr=None) as process:
        try:
            yield process
        finally:
            process.terminate()


FACTS = "async () => cordon.callTool('s', 'facts', {})"


def test_a_model_searches_executes_and_cancels(cordon):
    with served(cordon, mock(cordon), "--timeout", "60") as process:
        tools = {tool["name"]: tool["description"] for tool in ask(process, "tools/list")["tools"]}
        assert "Servers: s. A program may take 1m" in tools["execute"]
        example = tools["search"].splitlines()[1].replace("issue", "hang")
        assert use(process, "search", example) == [["s", "hang"]]
        assert isinstance(use(process, "search", FACTS), str)
        assert use(process, "execute", "async def main():\n return 7", language="python") == 7

        hang = {"name": "execute", "arguments": {"code": FACTS.replace("facts", "hang")}}
        send(process, id=1, method="tools/call", params=hang)
        asked = []

        def has_arrived():
            asked.append(True)
            return use(process, "execute", FACTS)["heard"].count("tools/call") > len(asked)

        assert eventually(has_arrived)
        send(process, method="notifications/cancelled", params={"requestId": 1})
        assert eventually(lambda: "notifications/cancelled" in use(process, "execute", FACTS)["heard"])


@pytest.mark.parametrize("ending", ["terminate", "kill"])
def test_a_stubborn_server_ends_with_its_owner(own, ending):
    mark = unique_seconds()
    with served(own, mock(own, "stubborn", mark)) as process:
        ask(process, "ping")
        assert processes_with(mark)
        getattr(process, ending)()
        assert eventually(lambda: not processes_with(mark))


def test_a_servers_file_in_the_workspace_needs_trust_and_its_server_starts_elsewhere(own):
    path = own.write("mcp.json", json.dumps({"mcpServers": {"s": mock(own)}}))
    refused = own("mcp", "--backend", "native", "--servers", "mcp.json")
    assert (refused.returncode, f"cordon trust {path}" in refused.stderr) == (125, True)
    own("trust", "mcp.json", check=True)
    with served(own, None, "--policy", "workspace-write", path="mcp.json") as process:
        assert use(process, "execute", FACTS)["cwd"] == "/"
    path.write_text(path.read_text() + " ")
    assert "changed since it was trusted" in own("mcp", "--backend", "native", "--servers", "mcp.json").stderr


def test_no_server_takes_variables_from_where_commands_can_write(own):
    own.write(".env", "A=b\n")
    server = mock(own, envFile="${workspaceFolder}/.env")
    path = own.write(own.home / "servers.json", json.dumps({"mcpServers": {"s": server}}))
    command = ["mcp", "--backend", "native", "--servers", path, "--policy", "workspace-write"]
    refused = own(*command)
    assert (refused.returncode, ".env, which the sandbox's commands can change" in refused.stderr) == (125, True)
    assert own(*command, "--protect", ".env").returncode == 0


def test_no_server_runs_from_where_commands_can_write(own):
    server = mock(own, folder=own.workspace / "tools")
    path = own.write(own.home / "servers.json", json.dumps({"mcpServers": {"s": server}}))
    command = ["mcp", "--backend", "native", "--servers", path, "--policy", "workspace-write"]
    refused = own(*command)
    assert (refused.returncode, "commands can change" in refused.stderr) == (125, True)
    assert own(*command, "--protect", "tools").returncode == 0


def test_the_limits_on_cpu_time_and_output_hold_for_programs_too(own):
    with served(own, mock(own), "--cpu-time", "3", "--max-output", "2K") as process:
        tools = {tool["name"]: tool["description"] for tool in ask(process, "tools/list")["tools"]}
        assert "A program may take 3s" in tools["execute"]
        assert use(process, "execute", "async () => 'x'.repeat(1000)") == "x" * 1000
        assert "x" * 1000 not in use(process, "execute", "async () => 'x'.repeat(3000)")
