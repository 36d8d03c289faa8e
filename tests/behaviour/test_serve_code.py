"""run_code and its contexts, through e2b-code-interpreter."""

import contextlib
import json
import os
import sys

import pytest

from support.runner import User
from support.server import OLD, e2b, e2b_code_interpreter, raises, served
from support.server_tls import served_over_tls

# The tests' own Python has IPython, pandas and matplotlib. The machine's has none of them.
SCIENTIFIC = ["--read", sys.prefix, "--read", sys.base_prefix, "--env", f"PATH={sys.prefix}/bin:/usr/bin:/bin"]


@pytest.fixture
def native(make_cordon):
    return make_cordon(User(os.geteuid(), os.getegid()), "native")


@pytest.fixture
def server(native):
    with served(native) as server:
        yield server


def check_python(has_ipython):
    sandbox = e2b_code_interpreter.Sandbox.create(envs={"KEPT": "sandbox"})
    run = sandbox.run_code
    assert run("x = 1").results == []
    second = run("x += 1; x")
    assert (second.text, second.execution_count) == ("2", 2)
    assert run("import os, sys; 'IPython' in sys.modules").text == str(has_ipython)
    assert run("os.getcwd()").text == "/home/user"
    logs = run("print('é\\u2028'); print('bad', file=sys.stderr); os.system('echo child'); print(end='tail')").logs
    assert ("".join(logs.stdout), logs.stderr) == ("é\u2028\nchild\ntail", ["bad\n"])
    error = run("y = 5\nmissing").error
    assert (error.name, error.value) == ("NameError", "name 'missing' is not defined")
    assert "missing" in error.traceback and "run_cell" not in error.traceback
    assert [run(code).error.name for code in ["1 +", "sys.exit(3)", "input()"]] == [
        "SyntaxError",
        "SystemExit",
        "EOFError",
    ]
    assert run("\n    import asyncio\n    await asyncio.sleep(0, y)\n    ").text == "5"
    both = "os.getenv('KEPT'), os.getenv('ONCE')"
    assert run(both, envs={"KEPT": "cell", "ONCE": "$(a) b"}).text == "('cell', '$(a) b')"
    assert run(both).text == "('sandbox', None)"
    shown, main = run("display({'text/latex': 'a', 'x/y': 'b'}, raw=True); {'a': [1, float('nan')]}").results
    assert (shown.latex, shown.extra, shown.is_main_result) == ("a", {"x/y": "b"}, False)
    assert (main.json, main.is_main_result) == ({"a": [1, None]}, True)
    assert run("class Rich:\n    def _repr_html_(self): return '<b>'\nRich()").results[0].html == "<b>"
    assert run("import pickle; type(pickle.loads(pickle.dumps(Rich()))) is Rich").text == "True"
    if not has_ipython:
        return
    assert run("!echo shell").logs.stdout == ["shell\n"]
    table = run("import pandas; pandas.DataFrame({'n': [1.5, None], 'day': pandas.to_datetime(['2020-01-02', None])})")
    assert table.results[0].data == {"n": [1.5, None], "day": ["2020-01-02T00:00:00", None]}
    assert "<table" in table.results[0].html
    first, main, unshown = run("from matplotlib import pyplot as p; p.plot([1]); p.show(); p.plot([2]); 7").results
    assert first.png.startswith("iVBORw0KGgo") and unshown.png not in (None, first.png) and main.text == "7"


def test_python_keeps_its_state_and_gives_text_errors_and_display_data(server):
    server.sdk(check_python, False)


def test_ipython_adds_shell_lines_tables_and_plots(native):
    with served(native, *SCIENTIFIC) as server:
        server.sdk(check_python, True)


@pytest.mark.parametrize("backend", ["native", "docker"])
def test_cells_stream_queue_and_are_interrupted_when_their_client_goes(make_cordon, user, backend, request):
    async def interrupt():
        import asyncio

        sandbox = await e2b_code_interpreter.AsyncSandbox.create()
        printed = asyncio.Event()
        code = "import time; x = 1; print('asleep'); time.sleep(300); x = 2"
        sleeper = asyncio.create_task(sandbox.run_code(code, on_stdout=lambda _: printed.set()))
        await printed.wait()
        queued = asyncio.create_task(sandbox.run_code("x"))
        other = await sandbox.create_code_context()
        assert (await sandbox.run_code("x", context=other)).error.name == "NameError"
        assert not queued.done()
        sleeper.cancel()
        assert (await queued).text == "1"
        with raises(e2b.TimeoutException):
            await sandbox.run_code("while True: pass", timeout=0.2)
        assert (await sandbox.run_code("x")).text == "1"

    image = backend == "docker" and request.getfixturevalue("image_of_machine")
    with served(
        make_cordon(user, backend), *(["--template", f"code-interpreter-v1={image}"] if image else [])
    ) as server:
        server.sdk(interrupt)


def test_contexts_are_made_listed_restarted_and_removed(server):
    def manage():
        sandbox = e2b_code_interpreter.Sandbox.create()
        run = sandbox.run_code
        run("import os; os.mkdir('a $b'); open('a $b/json.py', 'w'); open('a $b/mine.py', 'w').write('n = 4')")
        context = sandbox.create_code_context(cwd="/home/user/a $b")
        assert run("import os, mine; x = mine.n; x, os.getcwd()", context=context).text == "(4, '/home/user/a $b')"
        with raises(e2b.SandboxException, "/absent: No such file"):
            sandbox.create_code_context(cwd="/absent")
        with raises(e2b.SandboxException, "and not cobol"):
            run("1", language="cobol")
        listed = sandbox.list_code_contexts()
        assert [each.language for each in listed] == ["python", "javascript", "python"] and listed[-1] == context
        cut = run(
            "print(); import time; time.sleep(300)",
            context=context,
            on_stdout=lambda _: sandbox.restart_code_context(context),
        )
        assert cut.error.name == "ContextRestarting"
        fresh = run("x", context=context)
        assert (fresh.error.name, fresh.execution_count) == ("NameError", 1)
        with raises(e2b.NotFoundException):
            e2b_code_interpreter.Sandbox.create().run_code("1", context=context)
        sandbox.remove_code_context(context)
        assert sandbox.list_code_contexts() == listed[:2]
        with raises(e2b.NotFoundException):
            run("1", context=context)
        with raises(e2b.TimeoutException, "killed"):
            run("print(); import time; time.sleep(300)", on_stdout=lambda _: sandbox.kill())

    server.sdk(manage)


def test_a_context_that_dies_or_sends_nonsense_gives_an_error_and_a_fresh_one(server):
    def die():
        run = e2b_code_interpreter.Sandbox.create().run_code
        death = run("import os; x = 1; print('last words'); os._exit(7)")
        assert (death.error.name, death.logs.stdout) == ("DeadKernelError", ["last words\n"])
        assert "exit code 7" in death.error.value
        assert run("x").error.name == "NameError"
        assert "nonsense" in run("import sys; sys.modules['cordon_kernel'].wire.say('?' * 200_000)").error.value
        assert len(run("'x' * 20_000_000").text) == 20_000_000
        run("import os; os.mkfifo('cue'); os.system(f'(read _ < cue; kill -9 {os.getpid()} {os.getppid()}) &')")
        run("echo > cue; while pgrep -f 'cordon_plot[s]' > /dev/null; do sleep 0.01; done", language="bash")
        after = run("1")
        assert "variables are lost" in (after.error.value if after.error else after.logs.stderr[0])

    server.sdk(die)


def test_bash_and_javascript_keep_their_state(server):
    def others():
        run = e2b_code_interpreter.Sandbox.create().run_code
        assert run('x=1; cd /tmp; echo "$A"', language="bash", envs={"A": "it's $b"}).logs.stdout == ["it's $b\n"]
        with raises(e2b.TimeoutException):
            run("sleep 300; x=2", language="bash", timeout=0.2)
        failed = run('echo "$x $PWD ${A-unset}"; (exit 3)', language="bash")
        assert (failed.logs.stdout, failed.error.value) == (["1 /tmp unset\n"], "3")
        code = "import { join as j } from 'path'\nlet x = await Promise.resolve(process.env.A); console.log(j('a', x))"
        assert run(code, language="js", envs={"A": "b"}).logs.stdout == ["a/b\n"]
        assert run("[x, process.env.A]", language="javascript").text == "[ 'b', undefined ]"
        assert run("missing", language="js").error.name == "ReferenceError"

    server.sdk(others)


def test_bad_cells_are_refused_and_a_client_that_does_not_read_slows_only_its_own(server):
    sandbox = server.request("POST", "/sandboxes", {})[1]
    headers = {"E2b-Sandbox-Id": sandbox["sandboxID"], "E2b-Sandbox-Port": "49999", "X-API-Key": server.key}

    def execute(**body):
        return server.request("POST", "/execute", body, headers)

    for bad in [{"code": 1}, {"env_vars": {"A=B": ""}}, {"env_vars": []}, {"language": 1}]:
        status, answer = execute(**{"code": "1"} | bad)
        assert status == 400 and next(iter(bad)) in answer["message"]
    assert "NUL" in execute(code="1", env_vars={"A": "\0"})[1]["message"]
    visitor = headers | {"X-API-Key": None, "E2B-Traffic-Access-Token": sandbox["trafficAccessToken"]}
    assert server.request("POST", "/execute", {"code": "1"}, visitor)[0] == 401
    holder = visitor | {"X-Access-Token": sandbox["envdAccessToken"]}
    assert server.request("POST", "/execute", {"code": "1"}, holder)[0] == 200
    with contextlib.closing(server.connect()) as slow:
        flood = "for _ in range(400): print('x' * 99_999)\nopen('finished', 'w').close()"
        slow.request("POST", "/execute", json.dumps({"code": flood}), headers)
        reply = slow.getresponse()
        assert b"absent" in execute(code="test -e finished || echo absent", language="bash")[1]
        assert sum(len(json.loads(line).get("text", "")) for line in reply.read().splitlines()) == 40_000_000


def test_the_old_sdk_runs_code_in_the_domain_form(native):
    async def both():
        sandbox = e2b_code_interpreter.Sandbox.create()
        context = sandbox.create_code_context()
        sandbox.run_code("x = 6", context=context)
        same = await e2b_code_interpreter.AsyncSandbox.connect(sandbox.sandbox_id)
        return (await same.run_code("x * 7", context=context)).text

    with served_over_tls(native) as server:
        assert server.sdk(both, version=OLD) == "42"
