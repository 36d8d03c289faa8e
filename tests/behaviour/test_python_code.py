"""`import cordon`: Python functions as the tools of a program."""

import json
import sys

import pytest

from support.python import script


def test_plain_and_async_functions_are_tools_and_resources(cordon):
    script(
        cordon,
        """
        def add(a: int, b: int): return a + b
        async def double(n: int): return 2 * n
        async def read(uri): return uri.upper()
        with cordon.Code({"calc": [add, double]}, resources={"docs": read}, backend=BACKEND) as code:
            result = code.run('''async () => [await cordon.callTool("calc", "add", {a: 2, b: 3}),
                await cordon.server("calc").double({n: 4}), await cordon.readResource("docs", "a://b")]''')
            assert result.check().value == [5, 8, "A://B"] and result.failure is result.error_kind is None
            assert pickle.loads(pickle.dumps(result)).value == result.value
            assert code.run("async def main(): return await cordon.server('calc').double(n=1)", "python").value == 2
        with raises(cordon.Error):
            code.run("async () => 1")
    """,
    )


def test_a_signature_is_shown_and_enforced_and_the_host_s_secrets_stay_out(plain):
    script(
        plain,
        """
        import dataclasses, functools, json, logging
        from typing import Annotated, Literal
        records = []
        logging.getLogger("cordon").addFilter(records.append)
        @dataclasses.dataclass
        class Found:
            size: float
            is_trusted: bool
        def find(tags: "list[str]", token, size: Annotated[float | None, "in m"] = None, way: Literal["up"] = "up"):
            return Found(size, token == "hunter2")
        def leak(key="hunter2"): raise ValueError(key)
        def busy(): raise cordon.ToolError("later", "RATE_LIMIT")
        own = cordon.Tool(lambda **all: all, "own", "Mine.", {"type": "object", "title": "own"})
        tools = [functools.partial(find, token="hunter2"), leak, busy, own, cordon.Tool(lambda: {1}, "odd")]
        cases = [
            ("find", {"tags": ["a"], "size": 2}, {"size": 2, "is_trusted": True}),
            ("own", {"a": 1}, {"a": 1}),
            ("find", {}, "args.tags is missing"),
            ("find", {"tags": [1]}, "args.tags[0] must be of type string"),
            ("find", {"tags": [], "size": True}, "args.size must be of type number"),
            ("find", {"tags": [], "way": "down"}, "args.way must be one of"),
            ("find", {"tags": [], "token": "mine"}, "args.token is not a parameter"),
            ("leak", {}, "ValueError"),
            ("odd", {}, "cannot be made JSON"),
            ("busy", {}, "later"),
        ]
        with cordon.Code({"t": tools}) as code:
            calls = f"{json.dumps(cases)}.map(([tool, args]) => cordon.callTool('t', tool, args))"
            result = code.run(f"async () => [cordon.manifest, ...await Promise.all({calls})]").check()
        manifest, *answers = result.value
        for (_, _, wanted), answer in zip(cases, answers, strict=True):
            assert wanted in answer["message"] if isinstance(wanted, str) else answer == wanted, answer
        assert (answers[-1]["code"], answers[-1]["retryable"]) == ("RATE_LIMIT", True)
        assert "hunter2" not in result.stdout and any("hunter2" in str(each.exc_info) for each in records)
        schemas = {tool["name"]: tool["input_schema"] for tool in manifest["servers"][0]["tools"]}
        assert schemas["own"]["title"] == "own" and schemas["find"]["required"] == ["tags"]
        assert schemas["find"]["properties"] == {
            "tags": {"type": "array", "items": {"type": "string"}},
            "size": {"anyOf": [{"type": "number"}, {"type": "null"}], "description": "in m"},
            "way": {"enum": ["up"]},
        }
    """,
    )


def test_bad_settings_are_refused_by_name(plain):
    script(
        plain,
        """
        for kind, word, keywords in [
            (TypeError, "no name", {"tools": {"t": [lambda: 1]}}),
            (TypeError, "a function", {"tools": {"t": {"a": 1}}}),
            (TypeError, "positional-only", {"tools": {"t": [len]}}),
            (TypeError, "a function", {"resources": {"t": "text"}}),
            (cordon.Error, "max_tools", {"limits": {"max_tools": 1}}),
            (cordon.Error, "timeout_ms", {"limits": {"timeout_ms": -1}}),
        ]:
            with raises(kind) as caught:
                cordon.Code(**keywords)
            assert word in str(caught[0]), caught
        with cordon.Code(limits={"stash": False, "max_heap_size": "32M"}) as code:
            for word, arguments in [("ruby", ["1", "ruby"]), ("NUL", ["async () => 1\\0"])]:
                with raises(cordon.Error) as caught:
                    code.run(*arguments)
                assert word in str(caught[0]), caught
            assert "not available" in code.run("async () => cordon.stash.keys()").failure
    """,
    )


def test_strict_groups_exclude_each_other_and_open_ones_do_not(plain):
    script(
        plain,
        """
        tools = {name: {"ping": lambda: {"code": "fine"}} for name in ["vault", "chat"]}
        SOURCE = "async def main(): return [(await cordon.call_tool(s, 'ping'))['code'] for s in ['vault', 'chat']]"
        for keyword, second in [("groups", "GROUP_POLICY_DENIED"), ("open_groups", "fine")]:
            with cordon.Code(tools, **{keyword: {"inner": ["vault"], "outer": "chat"}}) as code:
                assert code.run(SOURCE, "python").value == ["fine", second]
    """,
    )


def test_asyncio_runs_programs_at_once_with_tools_on_the_caller_s_loop(plain):
    script(
        plain,
        """
        async def main():
            loop, arrived, both = asyncio.get_running_loop(), [], asyncio.Event()
            async def meet():
                arrived.append(1)
                if len(arrived) == 2:
                    both.set()
                await both.wait()
                return asyncio.get_running_loop() is loop
            async with cordon.AsyncCode({"t": meet}) as code:
                results = await asyncio.gather(
                    code.run("async () => cordon.callTool('t', 'meet')"),
                    code.run("async def main(): return await cordon.call_tool('t', 'meet')", "python"),
                )
            assert [each.value for each in results] == [True, True]
        asyncio.run(main())
    """,
    )


@pytest.mark.parametrize(
    "waiting",
    [
        "with cordon.Code(**SETTINGS) as code:\n"
        "            with raises(KeyboardInterrupt): code.run(HANG)\n"
        "            assert cancelled.wait(10) and code.run('async () => 1').value == 1",
        "with raises(KeyboardInterrupt): asyncio.run(main())",
    ],
    ids=["blocking", "asyncio"],
)
def test_ctrl_c_cancels_the_program_and_the_tool_that_it_waits_for(plain, waiting):
    script(
        plain,
        f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        cancelled = threading.Event()
        async def hang():
            os.kill(os.getpid(), signal.SIGINT)
            try:
                await asyncio.sleep(600)
            finally:
                cancelled.set()
        HANG = "async () => cordon.callTool('t', 'hang')"
        SETTINGS = dict(tools=dict(t=[hang]), limits=dict(timeout_ms=600000))
        async def main():
            async with cordon.AsyncCode(**SETTINGS) as code:
                await code.run(HANG)
        {waiting}
        assert cancelled.wait(10)
    """,
    )


def test_a_function_that_never_returns_holds_up_neither_the_next_program_nor_exit(plain):
    script(
        plain,
        """
        entered = threading.Event()
        def hang():
            entered.set()
            threading.Event().wait()
        code = cordon.Code({"t": [hang]}, limits={"timeout_ms": 500})
        assert code.run("async def main(): await cordon.call_tool('t', 'hang')", "python").error_kind == "timeout"
        assert entered.is_set() and code.run("def main(): return 1", "python").value == 1
        code.close()
        left_open = cordon.Code({"t": [hang]}, limits={"timeout_ms": 200})
        assert left_open.run("async () => cordon.callTool('t', 'hang')").error_kind == "timeout"
    """,
        timeout=20,
    )


SERVER = """
from mcp.server.mcpserver import MCPServer
server = MCPServer("far")
@server.tool(structured_output=False)
def negate(n: int) -> str:
    return str(-n)
server.run()
"""


def test_a_servers_file_and_functions_serve_one_program(plain):
    server = plain.write(plain.root / "server.py", SERVER)
    servers = {"mcpServers": {"far": {"command": sys.executable, "args": [str(server)]}}}
    script(
        plain,
        """
        with cordon.Code({"near": {"seven": lambda: 7}}, servers=pathlib.Path(sys.argv[1])) as code:
            source = "async () => cordon.server('far').negate({n: await cordon.server('near').seven()})"
            assert code.run(source).check().value == -7
        with raises(cordon.Error) as caught:
            cordon.Code(servers=["missing.json"])
        assert "missing.json" in str(caught[0])
    """,
        plain.write(plain.root / "mcp.json", json.dumps(servers)),
    )


def test_a_limit_among_the_options_is_honoured_or_refused(plain):
    script(
        plain,
        """
        SLOW = "import time\\nasync def main(): time.sleep(2)"
        LARGE = "async def main(): open('/tmp/large', 'wb', 0).writelines([bytes(1 << 20)] * 4)"
        with cordon.Code(limits={"timeout_ms": 30_000}) as code:
            code.run(SLOW, "python").check()
            code.run(LARGE, "python").check()
        with cordon.Code(timeout="200ms") as code:
            assert code.run(SLOW, "python").error_kind == "timeout"
        with cordon.Code(tmp_size="1M") as code:
            assert "No space" in code.run(LARGE, "python").failure
        for make, keyword in [(cordon.Code, "cpu_time"), (cordon.Code, "max_output")]:
            with raises(cordon.Error) as caught:
                make(**{keyword: 5000})
            assert keyword in str(caught[0])
    """,
    )
