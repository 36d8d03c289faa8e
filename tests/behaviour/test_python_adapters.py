"""The adapters, against the installed Inspect AI and deepagents."""

import json
import re

from support.python import script
from support.runner import REPOSITORY


def test_inspect_s_self_check_fails_only_what_the_manual_lists_and_an_evaluation_runs(plain):
    output = script(
        plain,
        """
        import json
        from cordon.inspect_ai import CordonConfig, CordonEnvironment
        from inspect_ai import Task, eval
        from inspect_ai.dataset import Sample
        from inspect_ai.log import read_eval_log
        from inspect_ai.scorer import includes
        from inspect_ai.solver import solver
        from inspect_ai.util import SandboxEnvironmentSpec, sandbox
        from inspect_ai.util._sandbox import self_check

        async def check(name, slots):
            async with slots:
                environments = await CordonEnvironment.sample_init("check", None, {})
                try:
                    await asyncio.wait_for(getattr(self_check, name)(environments["default"]), 25)
                except Exception as error:
                    return repr(error)[:300]
                finally:
                    await CordonEnvironment.sample_cleanup("check", None, environments, False)

        async def check_all():
            slots = asyncio.Semaphore(6)
            names = sorted(self_check.__all__, key=lambda name: "timeout" not in name)
            return dict(zip(names, await asyncio.gather(*(check(name, slots) for name in names))))
        outcomes = asyncio.run(check_all())

        @solver
        def look():
            async def solve(state, generate):
                line = "cat given; echo $WORD; mkdir -p shut/in; chmod 0 shut"
                state.output.completion = (await sandbox().exec(["sh", "-c", line])).stdout
                return state
            return solve
        spec = SandboxEnvironmentSpec("cordon", CordonConfig(env=["WORD=b"]))
        task = Task([Sample("?", target="a b", files={"given": "a "})], solver=look(), scorer=includes(), sandbox=spec)
        [log] = eval(task, model="mockllm/model", display="none")
        assert log.status == "success" and log.samples[0].scores["includes"].value == "C", log.error or log.samples
        assert read_eval_log(log.location).eval.sandbox == spec
        assert not list(pathlib.Path(os.environ["TMPDIR"]).glob("cordon-inspect-*"))
        print(json.dumps(outcomes))
    """,
        with_extras=True,
        env={"TMPDIR": plain.folder(plain.root / "tmp")},
        timeout=110,
    )
    outcomes = json.loads(output.splitlines()[-1])
    failures = {name: failure for name, failure in outcomes.items() if failure}
    listed = re.findall(r"`(test_\w+)`", (REPOSITORY / "docs/python.md").read_text())
    assert len(outcomes) > 40 and sorted(failures) == sorted(listed), json.dumps(failures, indent=1)


def test_deepagents_file_tools_and_commands_work_inside_the_walls(plain):
    script(
        plain,
        r"""
        from cordon.deepagents import CordonBackend
        from deepagents import create_deep_agent
        from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
        from langchain_core.messages import AIMessage

        class Model(GenericFakeChatModel):
            def bind_tools(self, *arguments, **options):
                return self

        with cordon.Sandbox(policy="workspace-write", max_output="2M") as box:
            backend, path = CordonBackend(box), box.directory + "/a b/it's.txt"
            assert not backend.write(path, "one €\n" + ("x" * 99 + "\n") * 1000).error
            assert backend.edit(path, "one", "two").occurrences == 1
            content = backend.read(path).file_data["content"]
            assert content.startswith("two €\n") and len(content) > 100000
            assert [each["path"] for each in backend.grep("two", box.directory).matches] == [path]
            assert [each["path"] for each in backend.ls(os.path.dirname(path)).entries] == [path]
            assert len(backend.glob("**/*.txt", box.directory).matches) == 1
            errors = [each.error for each in backend.download_files([path, "/missing", "/tmp"])]
            assert errors == [None, "file_not_found", "is_directory"]
            errors = [each.error for each in backend.upload_files([("/usr/made", b""), ("/tmp/made", b"inside")])]
            assert errors == ["permission_denied", None]
            late = asyncio.run(backend.aexecute("sleep 30", timeout=1))
            assert late.exit_code == 124 and "cordon: " in late.output

            call = {"name": "execute", "args": {"command": "cat /tmp/made"}, "id": "1"}
            model = Model(messages=iter([AIMessage("", tool_calls=[call]), AIMessage("done")]))
            messages = create_deep_agent(model=model, backend=backend).invoke({"messages": "go"})["messages"]
            assert "inside" in messages[-2].content

            calls = [
                {"name": "execute", "args": {"command": "seq 100000"}, "id": "big"},
                {"name": "read_file", "args": {"file_path": "/large_tool_results/big", "offset": 50000}, "id": "2"},
                {"name": "grep", "args": {"pattern": "77777", "path": "/large_tool_results/"}, "id": "3"},
            ]
            for is_async in [False, True]:
                model = Model(messages=iter([*(AIMessage("", tool_calls=[each]) for each in calls), AIMessage("done")]))
                agent, start = create_deep_agent(model=model, backend=backend), {"messages": "go"}
                state = asyncio.run(agent.ainvoke(start)) if is_async else agent.invoke(start)
                preview, page, found = [each.text for each in state["messages"] if each.type == "tool"]
                stored = "/tmp/deepagents/large_tool_results/big"
                assert len(preview) < 5000 and stored in preview and "50002" in page and stored in found
                assert box.run(["rm", stored]).ok
            assert not backend.write("/conversation_history/a.md", "old").error
            assert backend.download_files(["/conversation_history/a.md"])[0].content == b"old"
    """,
        with_extras=True,
        timeout=110,
    )


def test_the_adapters_lift_neither_the_policy_s_time_out_nor_the_user_s_policy(plain):
    script(
        plain,
        """
        from cordon.deepagents import CordonBackend
        from cordon.inspect_ai import CordonEnvironment

        async def check(box):
            backend, environment = CordonBackend(box), CordonEnvironment(cordon.AsyncSandbox.wrap(box))
            calls = [backend.aexecute("sleep 20", timeout=asked) for asked in [0, 600, 10**12]]
            calls.append(asyncio.to_thread(backend.execute, "sleep 20", timeout=0))
            assert [each.exit_code for each in await asyncio.gather(*calls)] == [124] * 4
            calls = [environment.exec(["sleep", "20"], timeout=asked) for asked in [0, 600]]
            assert [type(each) for each in await asyncio.gather(*calls, return_exceptions=True)] == [TimeoutError] * 2
            assert box.run("sleep 0.5", timeout=0).ok

        with cordon.Sandbox(timeout="300ms") as box:
            asyncio.run(check(box))
        with cordon.Sandbox.start("limited", timeout="300ms", idle=30) as box:
            try:
                asyncio.run(check(box))
            finally:
                box.shutdown()
        with cordon.Sandbox(timeout=0) as box:
            assert CordonBackend(box).execute("sleep 20", timeout=1).exit_code == 124

        async def sample(line, policy=None):
            environments = await CordonEnvironment.sample_init("task", policy, {})
            try:
                return await environments["default"].exec(["sh", "-c", line])
            finally:
                await CordonEnvironment.sample_cleanup("task", None, environments, False)
        pathlib.Path("capped.json").write_text('{"limits": {"max_output": "2K"}}')
        assert len(asyncio.run(sample("seq 50000", os.path.abspath("capped.json"))).stdout) < 3000
        assert len(asyncio.run(sample("seq 50000", "readonly")).stdout.split()) == 50000
        assert asyncio.run(sample("touch made")).success
        os.environ["SANDBOX_POLICY"] = "readonly"
        assert not asyncio.run(sample("touch made")).success
    """,
        with_extras=True,
        timeout=110,
    )


def test_inspect_s_text_editor_works_under_a_policy_file_that_only_sets_limits(plain):
    script(
        plain,
        """
        import cordon.inspect_ai
        from inspect_ai import Task, eval
        from inspect_ai.dataset import Sample
        from inspect_ai.model import ModelOutput, ModelUsage, get_model
        from inspect_ai.solver import generate, use_tools
        from inspect_ai.tool import bash, text_editor

        def evaluate(policy, *calls):
            pathlib.Path("policy.json").write_text(policy)
            outputs = [ModelOutput.for_tool_call("mockllm/model", *call) for call in calls]
            outputs.append(ModelOutput.from_content("mockllm/model", "done"))
            for output in outputs:
                output.usage = ModelUsage()
            solver = [use_tools(bash(), text_editor()), generate()]
            task = Task([Sample("?")], solver=solver, sandbox=("cordon", os.path.abspath("policy.json")))
            [log] = eval(task, model=get_model("mockllm/model", custom_outputs=outputs), display="none")
            assert log.status == "success", log.error.message
            return log.samples[0].messages[-2].text

        create = "text_editor", {"command": "create", "path": "/tmp/note", "file_text": "written"}
        copy = "bash", {"command": "echo >made && cat /tmp/note > made && cat made"}
        assert evaluate('{"limits": {"timeout": "5m"}}', create, copy) == "written"
        assert "Read-only" in evaluate('{"extends": "readonly"}', copy)
        assert "Read-only" in evaluate('{"filesystem": {"workspace": "read-only"}}', copy)
    """,
        with_extras=True,
        timeout=110,
    )
