"""`cordon code`, and what the parent enforces whatever a worker does."""

import json

import pytest

from support.engine import busybox_image
from support.python import script

HOST = r"""
def run(code, body):
    return code.run("async () => { const fs = require('fs');"
        "const raw = (bytes, length = bytes.length) => { const head = Buffer.alloc(4); head.writeUInt32BE(length);"
        "  fs.writeSync(1, Buffer.concat([head, Buffer.from(bytes)])); };"
        "const frame = (value) => raw(JSON.stringify(value)), forever = () => new Promise(() => {});"
        "const code = (promise) => promise.then((value) => value?.code ?? 'ok', (error) => error.code);"
        + body + "}")

def gives(code, body, wanted):
    value = run(code, body).check().value
    assert value == wanted, repr(value)[:2000]
"""


def program(cordon, source, *flags, name="program.js", **options):
    return cordon("code", "--backend", cordon.backend, *flags, cordon.write(name, source), **options)


def test_the_result_is_printed_as_json_and_logs_go_to_stderr(cordon):
    for name, source in [
        ("a.js", "async () => { forge.log('hi'); return {sum: 2 + 3}; }"),
        ("a.py", "async def main():\n    print('hi')\n    return {'sum': 2 + 3}\n"),
    ]:
        done = program(cordon, source, name=name)
        assert (done.returncode, done.stdout, done.stderr) == (0, '{"sum":5}\n', "hi\n")


@pytest.mark.parametrize(
    ("source", "flags", "status", "outcome", "kind"),
    [
        ("async () => { throw new Error('no'); }", [], 1, "exited", "js_error"),
        ("async () => { for (;;); }", ["--timeout", "200ms"], 124, "timeout", "timeout"),
        (
            "async () => { const all = []; for (;;) all.push({ n: all.length }); }",
            ["--timeout", "60s", "--limits", "max_heap_size=16M"],
            137,
            "out_of_memory",
            "heap_limit",
        ),
    ],
)
def test_each_failure_has_its_status(plain, source, flags, status, outcome, kind):
    done = program(plain, source, "--json", *flags)
    report = json.loads(done.stdout)
    assert (done.returncode, report["outcome"], report["code"]["error_kind"]) == (status, outcome, kind)


def test_what_cannot_run_is_refused_with_its_cause(plain):
    for source, flags, cause in [
        ("1", ["--limits", "max_heap=1"], "did you mean max_heap_size"),
        ("1", ["--limits", "max_parallel"], "NAME=VALUE"),
        ("1", ["--lang", "ruby"], "choose js or python"),
        ("1", ["--allow", "example.com"], "--allow"),
        ("1", ["--servers", "absent.json"], "absent.json"),
        (b"'\xff'", [], "byte 2 of the program is not UTF-8"),
        ("1" * 65537, [], "raise max_code_size"),
    ]:
        done = program(plain, source, *flags)
        assert (done.returncode, done.stdout) == (125, "") and cause in done.stderr, done.stderr
    assert plain("code", "--lang", "python", "-", input="def main(): return 7").stdout == "7\n"


def test_a_missing_interpreter_is_named(docker):
    with busybox_image() as image:
        done = program(docker, "() => 1", "--image", image)
    assert done.returncode == 125 and "cannot start node" in done.stderr and "install node" in done.stderr, done.stderr


def test_the_interpreter_s_own_modules_find_no_file_network_or_variable(cordon, http):
    secret = cordon.write("secret", "kept")
    reach = f"""
import os, socket
def attempt(action):
    try:
        return action()
    except OSError:
        return None
def main():
    return [attempt(lambda: open({str(secret)!r}).read()), os.environ.get("GIVEN"),
            attempt(lambda: bool(socket.create_connection(("127.0.0.1", {http.port}), 5)))]
"""
    env = {"GIVEN": "yes"}
    assert json.loads(program(cordon, reach, name="a.py", env=env, check=True).stdout) == [None, None, None]
    outside = cordon.host("python3", "-c", reach + "print(main())", env=env, check=True)
    assert outside.stdout == "['kept', 'yes', True]\n"

    reach = f"""async () => [require('fs').existsSync({json.dumps(str(secret))}), Object.keys(process.env).length > 0,
        await new Promise((done) => require('net').connect({http.port}, '127.0.0.1', function () {{
            this.destroy(); done(true); }}).on('error', () => done(false)))]"""
    assert json.loads(program(cordon, reach, env=env, check=True).stdout) == [False, False, False]
    outside = cordon.host("node", "-e", f"({reach})().then((all) => console.log(all.join()))", env=env, check=True)
    assert outside.stdout == "true,true,true\n"


def test_a_worker_cannot_read_what_the_policy_hides(plain):
    source = """
def reads(path):
    try:
        return bool(open(path, "rb").read(1))
    except OSError:
        return False
def main():
    return [reads(f"/usr/bin/{name}") for name in ["tac", "sha1sum", "sha256sum"]]
"""
    host = """
with cordon.Code({}, backend=BACKEND, policy=sys.argv[1]) as code:
    print(code.run(sys.argv[2], "python").check().value)
"""
    for hide, wanted in [
        ([], [True, True, True]),
        (["/usr/bin/tac", "/usr/bin/sha*sum", "!/usr/bin/sha256sum"], [False, False, True]),
    ]:
        policy = plain.write(plain.home / "policy.json", json.dumps({"version": 1, "filesystem": {"hide": hide}}))
        assert script(plain, host, policy, source) == f"{wanted}\n"


def test_a_worker_that_misbehaves_ends_alone_and_the_next_program_runs(plain):
    source = r"""
cases = [
    ("await 0; for (;;);", "timeout", "ran out of time"),
    ("globalThis.all = Array.from({length: 28}, () => Buffer.alloc(1 << 24, 1)); await forever();", "heap_limit",
     "ran out of memory"),
    ("await 0; for (;;) try { fs.writeSync(2, 'x'.repeat(65536)); } catch {}", "timeout", "ran out of time"),
    ("fs.writeSync(2, 'x'.repeat(50000) + 'last words'); process.exit(3);", "execution", "last words"),
    ("process.exit(3);", "execution", "worker exited without sending result (exit status 3"),
    ("fs.writeSync(1, 'hello, parent'); await forever();", "execution", "max_ipc_message_size"),
    ("raw('', 2 ** 32 - 1); await forever();", "execution", "max_ipc_message_size"),
    ("raw('{\"type\"', 100); process.exit(0);", "execution", "in the middle of a frame"),
    ("raw('{\"type\"', 100); await 0; for (;;);", "timeout", "ran out of time"),
    ("raw('not json'); await forever();", "execution", "malformed frame"),
    ("frame({type: 'Execute', code: ''}); await forever();", "execution", "out of turn"),
    ("frame({type: 'StashKeys', request_id: -1}); await forever();", "execution", "request_id"),
    ("frame({type: 'ExecutionComplete', result: {Ok: 1, Err: ''}}); await forever();", "execution", "Ok or Err"),
    ("return 'x'.repeat(1 << 20);", "execution", "max_output_size"),
    ("return cordon.callTool('t', 'never');", "timeout", "ran out of time"),
]
async def never():
    await asyncio.Event().wait()

for is_slow in [False, True]:
    with cordon.Code({"t": [never]}, backend=BACKEND, limits={"timeout_ms": 700 if is_slow else 30_000}) as code:
        for body, kind, words in cases:
            if (kind == "timeout") == is_slow:
                result = run(code, body)
                assert result.error_kind == kind and words in result.failure, (body, result.report["code"])
                assert len(result.failure) < 5000
                gives(code, "return 1", 1)
"""
    script(plain, HOST + source, timeout=110)


def test_the_parent_keeps_the_limits_that_a_worker_ignores(plain):
    source = r"""
calls, running, most = [], [], []
def note(**arguments):
    calls.append(arguments)
    running.append(1)
    most.append(len(running))
    time.sleep(0.05)
    running.pop()

limits = {"max_tool_calls": 6, "max_parallel": 2, "max_tool_call_args_size": 100, "max_resource_size": 20,
          "timeout_ms": 30_000}
with cordon.Code({"t": [note]}, resources={"t": lambda uri: uri}, backend=BACKEND, limits=limits) as code:
    gives(code, '''for (let id = 100; id < 120; id++)
                       frame({type: 'ToolCallRequest', request_id: id, server: 't', tool: 'note', args: {}});
                   await new Promise((done) => setTimeout(done, 1500));
                   return code(cordon.callTool('t', 'note'))''', "RATE_LIMIT")
    assert (len(calls), max(most)) == (6, 2), (calls, most)
    gives(code, "return Promise.all([80, 100].map((n) => code(cordon.callTool('t', 'note', {a: 'x'.repeat(n)}))))",
          ["ok", "TOOL_ERROR"])
    gives(code, "return Promise.all([9, 30].map((n) => code(cordon.readResource('t', 'x'.repeat(n)))))",
          ["ok", "TOOL_ERROR"])
    forged = code.run("async () => { const text = JSON.stringify({type: 'StashKeys', request_id: 1});"
        "require('fs').writeSync(1, '\\0\\0\\0' + String.fromCharCode(text.length) + text);"
        "await new Promise(() => {}); }", search=True)
    assert "can make no request" in forged.failure, forged.failure
"""
    script(plain, HOST + source)


def test_a_uri_is_screened_before_its_handler_sees_it(plain):
    source = r"""
import json
good = ["note://a/b.c", "file:///a%20b", "x:" + "a" * 2046]
bad = ["", "x:" + "a" * 2047, "a://b/../c", "a://%2e%2E/", "a://%252e%252e/", "a://b\n", "a://%00", "a://\x85",
       "data:,", " JavaScript:1", "ftp://a", "gopher://a", "telnet://a", "ldap://a", "%64ict://a"]
seen = []
with cordon.Code({}, resources={"t": seen.append}, backend=BACKEND) as code:
    gives(code, f"return Promise.all({json.dumps(good + bad)}.map((uri) => code(cordon.readResource('t', uri))))",
          ["ok"] * len(good) + ["TOOL_ERROR"] * len(bad))
assert sorted(seen) == sorted(good)
"""
    script(plain, HOST + source)


def test_the_stash_has_bounds_and_keeps_a_group_s_entries_private(plain):
    source = r"""
tools = {name: {"ping": lambda: 1} for name in "ab"}
limits = {"timeout_ms": 30_000, "max_heap_size": "256M"}
with cordon.Code(tools, groups={"one": ["a"], "two": ["b"]}, backend=BACKEND, limits=limits) as code:
    gives(code, "await cordon.callTool('a', 'ping'); return code(cordon.stash.put('mine', 7))", "ok")
    for first in ["", "await cordon.callTool('b', 'ping');"]:
        gives(code, first + "return [await code(cordon.stash.get('mine')), await code(cordon.stash.put('mine', 1)),"
                            "await cordon.stash.keys()]", ["GROUP_POLICY_DENIED", "GROUP_POLICY_DENIED", []])
    gives(code, "await cordon.callTool('a', 'ping'); return [await cordon.stash.get('mine'),"
                "await cordon.stash.delete('mine')]", [7, {"deleted": True}])

    puts = "['a b', 1], ['', 1], ['k'.repeat(257), 1], ['k', 1, {ttl: 86401}], ['k', 'x'.repeat(1 << 24)]"
    gives(code, f"return Promise.all([{puts}].map((each) => code(cordon.stash.put(...each))))", ["TOOL_ERROR"] * 5)
    gives(code, "const all = []; for (let n = 0; n < 257; n++) all.push(await code(cordon.stash.put(`k${n}`, n)));"
                "return all", ["ok"] * 256 + ["TOOL_ERROR"])
    gives(code, "const big = 'x'.repeat(15 << 20), all = [];"
                "for (let n = 0; n < 9; n++) all.push(await code(cordon.stash.put(`k${n}`, big))); return all",
          ["ok"] * 8 + ["TOOL_ERROR"])
    gives(code, "await cordon.stash.put('k9', 1, {ttl: 1}); await new Promise((done) => setTimeout(done, 1100));"
                "return [await cordon.stash.get('k9'), await cordon.stash.get('k10')]", [None, 10])
with cordon.Code({}, backend=BACKEND, limits={"stash": False}) as code:
    assert "not available" in run(code, "await cordon.stash.keys()").failure
"""
    script(plain, HOST + source)


def test_programs_and_calls_are_audited_without_their_arguments(plain):
    log = plain.home / "audit.jsonl"
    source = r"""
with cordon.Code({"t": {"echo": lambda word: word}}, resources={"t": str}, backend=BACKEND, audit=sys.argv[1]) as code:
    gives(code, "await cordon.readResource('t', 'note://private'); await cordon.callTool('private', 'private');"
                "return cordon.callTool('t', 'echo', {word: 'private'})", "private")
"""
    script(plain, HOST + source, log)
    events = [json.loads(line) for line in log.read_text().splitlines()]
    ours = [each for each in events if each["event"].startswith(("program", "tool", "resource"))]
    assert [(each["event"], each.get("tool"), each.get("refusal")) for each in ours] == [
        ("program_start", None, None),
        ("resource_read", None, None),
        ("tool_call", None, "SERVER_NOT_FOUND"),
        ("tool_call", "echo", None),
        ("program_end", None, None),
    ]
    assert "private" not in log.read_text()
