"""Harbor, mini-swe-agent and Inspect AI on a task's image. `make test-images` runs those that need Debian."""

import json
import os
import textwrap

import pytest

from support import harnesses, images
from support.python import script
from support.runner import require_engine, unavailable
from support.subids import with_subordinate_ids

pytestmark = pytest.mark.timeout(900)
once = pytest.mark.parametrize("plain", [("native", None)], indirect=True, ids=["native"])


@pytest.fixture(scope="module")
def task_layout(request, installation):
    if os.environ.get("CORDON_TEST_IMAGES") != "all":
        pytest.skip("slow: `make test-images` runs it")
    return harnesses.task_layout(installation / "task-image", request.getfixturevalue("debian"))


@pytest.fixture
def harness_python():
    if not os.environ.get("CORDON_HARNESS_PYTHON"):
        pytest.skip("Harbor and mini-swe-agent have an environment of their own: `make test-images` makes it")
    return os.environ["CORDON_HARNESS_PYTHON"]


def with_task(cordon, layout):
    if cordon.user.uid:
        with_subordinate_ids(cordon)
    harnesses.isolate(cordon)("image", "import", layout, harnesses.IMAGE, check=True, timeout=600)
    return cordon


def run_task(cordon, source, interpreter=None):
    if interpreter and cordon.host("test", "-x", interpreter).returncode:
        unavailable(f"this user cannot run {interpreter}")
    source = harnesses.SERVE + textwrap.dedent(source)
    return script(cordon, source, with_extras=True, interpreter=interpreter, timeout=600)


def test_mini_swe_agent_s_runner_solves_a_task(make_cordon, user, harness_python, task_layout):
    cordon = with_task(make_cordon(user, "native"), task_layout)
    run_task(
        cordon,
        """
        import subprocess
        from cordon.mini_swe_agent import CordonEnvironment
        from minisweagent.models.test_models import make_output

        lines = [STEPS[2], *STEPS, "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT && git diff"]
        outputs = [make_output("", [{"command": line}], cost=0) for line in lines]
        model = {"model_class": "deterministic", "model_name": "scripted", "outputs": outputs}
        pathlib.Path("mine.yaml").write_text(json.dumps({"model": model, "environment": {"allow": [HOST]}}))
        os.mkdir("set")
        instance = {"instance_id": "calc-1", "image_name": IMAGE, "problem_statement": "mend add"}
        pathlib.Path("set/test.jsonl").write_text(json.dumps(instance))
        flags = ["--subset", "set", "--split", "test", "-c", "swebench.yaml", "-c", "mine.yaml", "-o", "out"]
        subprocess.run([sys.executable, "-m", "cordon.mini_swe_agent", *flags], check=True)
        patch = json.loads(pathlib.Path("out/preds.json").read_text())["calc-1"]["model_patch"]
        assert "+    return a + b" in patch, patch
        messages = json.loads(pathlib.Path("out/calc-1/calc-1.traj.json").read_text())["messages"]
        seen = [each["extra"] for each in messages if "returncode" in each.get("extra", {})]
        assert [each["returncode"] for each in seen] == [1, 0, 0, 0] and "passed" in seen[3]["raw_output"], seen

        fresh = CordonEnvironment(image=IMAGE, cwd="/testbed")
        assert "a - b" in fresh.execute({"command": "cat calc.py"})["output"]
        assert fresh.execute({"command": STEPS[1] + " --retries 0"})["returncode"] != 0
        assert fresh.execute({"command": "echo 1; echo 2 >&2; echo 3"})["output"] == "1\\n2\\n3\\n"
        late = fresh.execute({"command": "sleep 300"}, timeout=1)
        assert late["returncode"] == -1 and "time" in late["exception_info"]
        fresh.cleanup()
        with raises(cordon.Error) as caught:
            CordonEnvironment(image=IMAGE, run_args=["--rm", "--network=none"])
        assert "--network=none" in str(caught[0])
    """,
        harness_python,
    )


SCRIPTED_AGENT = """
from harbor.agents.base import BaseAgent

class Scripted(BaseAgent):
    name = staticmethod(lambda: "scripted")

    def version(self):
        return "1"

    async def setup(self, environment):
        pass

    async def run(self, instruction, environment, context):
        for line in instruction.strip().splitlines():
            result = await environment.exec(f"({line}) >> /logs/agent/said.txt 2>&1")
"""
VERIFIER = (
    "#!/bin/bash\npython3 test_calc.py && echo 1 > /logs/verifier/reward.txt || echo 0 > /logs/verifier/reward.txt\n"
)


def test_harbor_runs_tasks_under_their_own_network_rules(make_cordon, user, harness_python, task_layout):
    cordon = with_task(make_cordon(user, "native"), task_layout)
    cordon.write("scripted.py", SCRIPTED_AGENT)
    image = f'docker_image = "{harnesses.IMAGE}"\n'
    fetch = "python3 -c \"import urllib.request as r; r.urlopen('http://%s/')\" 2>&1 | tail -1"
    link = "ln -s /etc/passwd /logs/agent/link"
    tasks = {
        "model/terminus": (image, ["Make the test pass."]),
        "open/solved": (image + "memory_mb = 1024", [*harnesses.STEPS, link]),
        "open/offline": (image + 'network_mode = "no-network"', harnesses.STEPS),
        "open/unbuilt": ("", ["true"]),
        "listed/listed": (
            image + 'network_mode = "allowlist"\nallowed_hosts = ["a.test"]',
            [fetch % "a.test", fetch % "b.test"],
        ),
    }
    # The agent is offline. Its verifier is online again, and can install what the agent could not.
    tasks["open/phased"] = (image + '[agent]\nnetwork_mode = "no-network"', harnesses.STEPS)
    for name, (settings, lines) in tasks.items():
        cordon.write(f"{name}/task.toml", f"[environment]\n{settings}\n")
        cordon.write(f"{name}/instruction.md", "\n".join(lines))
        cordon.write(f"{name}/tests/test.sh", VERIFIER, 0o755)
        cordon.folder(f"{name}/environment")
    cordon.write("open/phased/tests/test.sh", VERIFIER.replace("\n", f"\n{harnesses.STEPS[1]}\n", 1), 0o755)
    cordon.write("open/unbuilt/environment/Dockerfile", "FROM scratch\n")
    run_task(
        cordon,
        """
        import subprocess

        class Model(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
                keys = " && ".join(STEPS) + "; echo finished-$?\\n" if len(messages) == 1 else "\\n"
                is_done = any(f"finished-{digit}" in str(messages) for digit in range(10))
                commands = [{"keystrokes": keys, "duration": 1}]
                text = json.dumps({"analysis": "", "plan": "", "commands": commands, "task_complete": is_done})
                choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}
                self.send_response(200)
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(json.dumps({"id": "1", "model": "gpt-4o", "choices": [choice]}).encode())

        for port, kind in [(8124, Model), *([(80, handler)] if os.geteuid() == 0 else [])]:
            server = http.server.ThreadingHTTPServer(("127.0.0.1", port), kind)
            threading.Thread(target=server.serve_forever, daemon=True).start()
        harbor = [pathlib.Path(sys.executable).with_name("harbor"), "run", "--env", "cordon.harbor:CordonEnvironment"]
        env = os.environ | {"PYTHONPATH": os.environ["PYTHONPATH"] + ":" + os.getcwd(), "OPENAI_API_KEY": "made-up"}
        terminus = "terminus-2 -m openai/gpt-4o --ak api_base=http://127.0.0.1:8124/v1 --ak max_turns=100"
        for folder, flags in {
            "model": f"{terminus} --ak record_terminal_session=false --ek allow={HOST}",
            "open": f"scripted:Scripted --ek allow={HOST}",
            "listed": 'scripted:Scripted --ek resolve=["a.test=127.0.0.1","b.test=127.0.0.1"]',
        }.items():
            argv = [*harbor, "-p", folder, "--job-name", folder, "-a", *flags.split()]
            subprocess.run(argv, env=env | {"SANDBOX_EXTRA_DOMAINS": "b.test"}, stderr=subprocess.STDOUT, check=True)
    """,
        harness_python,
    )
    trials = {path.parent.name.split("__")[0]: path.parent for path in cordon.workspace.glob("jobs/*/*/result.json")}
    results = {name: json.loads((path / "result.json").read_text()) for name, path in trials.items()}
    assert "neither Docker nor Podman answers" in results.pop("unbuilt")["exception_info"]["exception_message"]
    assert not any(each["exception_info"] for each in results.values()), results
    rewards = {name: each["verifier_result"]["rewards"]["reward"] for name, each in results.items()}
    assert rewards == {"terminus": 1, "solved": 1, "offline": 0, "listed": 0, "phased": 1}
    assert "No module named 'shout'" in (trials["phased"] / "agent/said.txt").read_text()
    assert (trials["solved"] / "agent/said.txt").read_text().endswith("passed\n")
    assert not (trials["solved"] / "agent/link").is_symlink()
    # Only root can serve on port 80. For another user, the proxy tries the listed host and answers 502.
    *listed, other = (trials["listed"] / "agent/said.txt").read_text().splitlines()
    assert "403" in other and ["502" in each for each in listed] == ([True] if user.uid else []), (listed, other)


@once
def test_inspect_passes_all_of_its_self_check_and_solves_a_task(plain, task_layout):
    with_task(plain, task_layout)
    # Some checks expect to be refused a file, which root never is.
    service = {"image": harnesses.IMAGE, "user": "nobody", "working_dir": "/tmp", "network_mode": "none"}
    plain.write("check-compose.yaml", json.dumps({"services": {"default": service}}))
    service = {"image": "${SAMPLE_METADATA_IMAGE}", "command": "tail -f /dev/null", "environment": ["WORD=b"]}
    plain.write("compose.yaml", json.dumps({"services": {"default": service}}))
    run_task(
        plain,
        """
        from cordon.inspect_ai import CordonConfig, CordonEnvironment
        from inspect_ai import Task, eval
        from inspect_ai.dataset import Sample
        from inspect_ai.model import ModelOutput, ModelUsage, get_model
        from inspect_ai.solver import generate, use_tools
        from inspect_ai.tool import bash
        from inspect_ai.util import SandboxEnvironmentSpec
        from inspect_ai.util._sandbox import self_check

        async def check(name, slots):
            async with slots:
                environments = await CordonEnvironment.sample_init("check", "check-compose.yaml", {})
                try:
                    await getattr(self_check, name)(environments["default"])
                except Exception as error:
                    return name, repr(error)[:300]
                finally:
                    await CordonEnvironment.sample_cleanup("check", None, environments, False)

        async def check_all():
            slots = asyncio.Semaphore(6)
            return await asyncio.gather(*(check(name, slots) for name in self_check.__all__))
        outcomes = asyncio.run(check_all())
        assert len(outcomes) == 50 and not any(outcomes), [each for each in outcomes if each]

        def last_output(sandbox):
            lines = [*STEPS[:2], STEPS[2] + "; cat /opt/given; echo $WORD"]
            outputs = [ModelOutput.for_tool_call("mockllm/model", "bash", {"command": line}) for line in lines]
            outputs.append(ModelOutput.from_content("mockllm/model", "done"))
            for output in outputs:
                output.usage = ModelUsage()
            sample = Sample("?", metadata={"image": IMAGE}, files={"/opt/given": "a "})
            task = Task([sample], solver=[use_tools(bash()), generate()], sandbox=sandbox)
            [log] = eval(task, model=get_model("mockllm/model", custom_outputs=outputs), display="none")
            assert log.status == "success", log.error.message
            return log.samples[0].messages[-2].text

        allowed = last_output(SandboxEnvironmentSpec("cordon", CordonConfig(compose="compose.yaml", allow=[HOST])))
        assert allowed == "passed\\na b\\n", allowed
        found_by_inspect = last_output("cordon")
        assert "No module named 'shout'" in found_by_inspect and "a b" in found_by_inspect, found_by_inspect
    """,
    )


@once
def test_a_compose_file_s_restrictions_are_honoured_or_refused(plain):
    script(
        plain,
        """
        from cordon._compose import interpolate, read_service

        def read(top={}, **settings):
            document = {"services": {"x": {"image": "i"} | settings}} | top
            return read_service(document, pathlib.Path(), {"A": "1"}).options

        assert read(init=True, command=["sleep", "infinity"], **{"x-local": True}) == {"image": "i", "env": {}}
        assert read(network_mode="none")["no_network"] and read(read_only=True)["writable_root"] is False
        assert read({"networks": {"default": {"internal": True}}})["no_network"]
        assert read({"networks": {"n": {"internal": True}}}, networks=["n"])["no_network"]
        assert read(environment=["A", "B=2=3", "C"])["env"] == {"A": "1", "B": "2=3"}
        for size, count in [("512m", 512 << 20), ("0.5gb", 512 << 20), (268435456, 256 << 20)]:
            options = read(mem_limit=size, pids_limit=99, deploy={"resources": {"limits": {"cpus": "0.5"}}})
            limits = cordon.explain(**options | {"image": None})["limits"]
            assert (limits["memory_bytes"], limits["pids"], limits["millicpus"]) == (count, 99, 500)

        refused = {
            "cap_drop": ["ALL"], "security_opt": ["no-new-privileges"], "volumes": ["/:/host"], "privileged": True,
            "network_mode": "host", "command": "serve", "ulimits": {"nofile": 9}, "cpuset": 0,
            "deploy": {"replicas": 2}, "networks": {"n": {"ipv4_address": "192.0.2.1"}},
        }
        for key, value in refused.items():
            with raises(cordon.Error) as caught:
                read(**{key: value})
            assert key in str(caught[0])
        with raises(cordon.Error):
            read({"services": {"a": {"image": "i"}, "b": {"image": "i"}}})

        assert interpolate(["$A ${A} $$A ${B:-d} ${E-d}.${E:-d}"], {"A": "1", "E": ""}) == ["1 1 $A d .d"]
        for text in ["${B:?say}", "${B:-${A}}"]:
            with raises(cordon.Error):
                interpolate(text, {})
    """,
    )


@once
def test_an_engine_builds_a_dockerfile_once(plain):
    require_engine()
    images.busybox_tar(plain.workspace / "root.tar", images.file("word", "built"))
    plain.write("Dockerfile", "FROM scratch\nADD root.tar /\n")
    script(
        plain,
        """
        import subprocess
        from cordon._tasks import build_image

        name = build_image(pathlib.Path("Dockerfile"), pathlib.Path())
        try:
            assert build_image(pathlib.Path("Dockerfile"), pathlib.Path()) == name and len(cordon.images.list()) == 1
        finally:
            subprocess.run(["docker", "rmi", name.split(":")[0]], check=True)
        assert cordon.run(["/bin/cat", "/word"], policy="container", image=name).stdout == "built"
        pathlib.Path("Dockerfile").write_text("NONSENSE")
        with raises(cordon.Error) as caught:
            build_image(pathlib.Path("Dockerfile"), pathlib.Path())
        assert "could not build" in str(caught[0]) and "NONSENSE" in str(caught[0])
    """,
        timeout=300,
    )
