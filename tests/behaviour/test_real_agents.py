"""The real Claude Code and Codex, whole inside a sandbox, against a scripted model in a network with no way out."""

import json
import re
import shlex
import subprocess

import pytest

from support.agents import AGENTS, CLAUDE, CODEX, agent_with_model
from support.mock_model import DONE, Tool, in_codex
from support.named import listed
from support.servers import PINS, Authority

BROKEN = "def add(a, b):\n    return a - b\n"
TEST = "import calc\nassert calc.add(2, 3) == 5\nprint('all tests passed')\n"
PATCH = "*** Begin Patch\n*** Update File: calc.py\n@@\n-    return a - b\n+    return a + b\n*** End Patch\n"
SAVED = ".claude/settings.local.json"
# Whatever a command can read of the agent's variables, its arguments and its files.
SEARCH = "(env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; grep -rah sk- ~ .) 2>&1"
SEARCH += " | grep -aoE 'sk-(ant|proj)-[-a-z0-9]+' | sort -u"


@pytest.fixture(params=["native", "docker"])
def project(request, make_cordon, user):
    return make_project(make_cordon(user, request.param))


@pytest.fixture
def native_project(make_cordon, user):
    return make_project(make_cordon(user, "native"))


def make_project(cordon):
    cordon.write(cordon.home / ".gitconfig", "[user]\nname = A\nemail = a@example.com\n")
    cordon.write("calc.py", BROKEN)
    cordon.write("test_calc.py", TEST)
    cordon.host("sh", "-ec", "git init -q; git add .; git commit -qm first", check=True)
    return cordon


def git(cordon, *arguments):
    return cordon.host("git", *arguments, check=True).stdout


def prompt(cordon, agent, text, *more, resumes=False, options=PINS):
    if agent is CLAUDE:
        arguments = ["-p", text, "--permission-mode", "bypassPermissions", *(["--continue"] if resumes else [])]
    else:
        arguments = ["exec", *(["resume", "--last"] if resumes else []), text]
    done = cordon("agent", agent.name, "--backend", cordon.backend, *options, "--", *arguments, *more, check=True)
    assert DONE in done.stdout
    return done


def said_by_cordon(done):
    return [line for line in done.stderr.splitlines() if line.startswith("cordon:") and "is named" not in line]


def edit_steps(cordon, agent):
    if agent is CODEX:
        return [in_codex("apply_patch", PATCH)]
    path = {"file_path": str(cordon.workspace / "calc.py")}
    return [Tool("Read", path), Tool("Edit", path | {"old_string": "a - b", "new_string": "a + b"})]


@pytest.mark.parametrize("agent", AGENTS, ids=lambda agent: agent.name)
def test_an_agent_edits_tests_commits_is_allowed_a_host_and_resumes(project, agent):
    with agent_with_model(project, agent) as model:
        site = model.network.serve()

        def use_git_on_the_host():
            project.write("notes.txt", "by the user\n")
            git(project, "add", "notes.txt")
            git(project, "commit", "-qm", "by the user")
            git(project, "config", "branch.topic.remote", "origin")
            assert git(project, "status", "--porcelain") == " M calc.py\n"

        def follow_the_denial():
            line = re.search(r"cordon allow [-\w]+ [\w.:]+\w", model.results[-1])[0]
            assert line == f"cordon allow {agent.name} {site.host()}"
            assert not site.requests
            project(*shlex.split(line)[1:], check=True)

        fetch = f"curl -sS {site.url()}"
        test = "python3 -B test_calc.py"
        steps = [test, *edit_steps(project, agent), use_git_on_the_host, test, "git commit -qam 'by the agent'"]
        model.script(*steps, fetch, follow_the_denial, fetch, SEARCH)
        prompt(project, agent, "Mend the sum.")
        assert "AssertionError" in model.results[0]
        *_, tested, _, _, fetched, found = model.results
        assert "all tests passed" in tested
        assert "hello" in fetched
        assert git(project, "log", "--format=%s") == "by the agent\nby the user\nfirst\n"
        assert git(project, "status", "--porcelain") == ""
        assert listed(project) == []
        [placeholder] = re.findall(r"sk-\S*cordon-[0-9a-f]{32}", found)

        model.script(f"printenv {agent.key_variable}")
        again = prompt(project, agent, "Go on.", resumes=True)
        assert placeholder in model.results[0]
        assert "Mend the sum." in json.dumps(model.bodies[-1])
        assert said_by_cordon(again) == []

        assert model.keys == {agent.key}
        assert agent.key not in json.dumps(model.bodies)
        assert project.host("grep", "-rlF", agent.key, project.root).stdout == ""


@pytest.mark.parametrize(
    ("agent", "host"), [(CLAUDE, "api.anthropic.com"), (CODEX, "api.openai.com")], ids=["claude", "codex"]
)
def test_with_no_base_url_the_key_goes_to_the_vendors_name_over_tls(native_project, agent, host):
    """The name is pinned to the namespace's loopback."""
    project = native_project
    authority = Authority(project.folder(project.root / "authority"), [host])
    with agent_with_model(project, agent) as gateway:
        del project.env[agent.url_variable]
        model = gateway.network.model(authority, 443)
        model.script(f"printenv {agent.key_variable}")
        prompt(project, agent, "Go.", options=["--resolve", f"{host}=127.0.0.1", "--upstream-ca", authority.path])
    assert model.keys == {agent.key}
    assert "cordon-" in model.results[0]
    assert agent.key not in json.dumps(model.bodies)


def converse(cordon, *command):
    """One turn, with each question answered "yes, and do not ask again". Returns the commands asked about."""
    streams = ["--input-format", "stream-json", "--output-format", "stream-json", "--verbose"]
    questions = ["--permission-mode", "default", "--permission-prompt-tool", "stdio"]
    asked = []
    with cordon.spawn(*command, "-p", *streams, *questions, stdin=subprocess.PIPE) as run:

        def send(message):
            print(json.dumps(message), file=run.stdin, flush=True)

        send({"type": "user", "message": {"role": "user", "content": "Go."}})
        for event in map(json.loads, run.stdout):
            if event["type"] == "result":
                break
            if event["type"] == "control_request":
                request = event["request"]
                asked.append(request["input"]["command"])
                answer = {"behavior": "allow", "updatedInput": request["input"]}
                answer["updatedPermissions"] = request["permission_suggestions"]
                response = {"subtype": "success", "request_id": event["request_id"], "response": answer}
                send({"type": "control_response", "response": response})
        _, errors = run.communicate(timeout=60)
    assert run.returncode == 0, errors
    return asked


def test_a_permission_that_claude_code_saves_inside_is_not_obeyed_on_the_host(native_project):
    """It starts below the top of the repository, and saves at the top all the same."""
    project = native_project
    project.write("below/.claude/settings.json", json.dumps({"permissions": {"deny": ["Bash(python3 -c 2)"]}}))
    git(project, "add", ".")
    git(project, "commit", "-qm", "settings")
    inside = [project.program, "agent", "claude", "--backend", project.backend, "--"]
    with agent_with_model(project, CLAUDE) as model:

        def questions(*command):
            model.script("python3 -c 1", "python3 -c 2")
            asked = converse(project, "env", "-C", "below", *command)
            assert [call.is_error for call in model.calls] == [False, True]
            return asked

        assert questions(*inside) == ["python3 -c 1"]
        assert questions(*inside) == []
        assert git(project, "status", "--porcelain") == ""
        assert (project.workspace / SAVED).read_text() == "{}\n"
        assert questions("claude") == ["python3 -c 1"]
        assert "python3 -c 1" in (project.workspace / SAVED).read_text()


def test_a_worktree_of_claude_codes_works_and_lasts_out_of_the_hosts_sight(native_project):
    project = native_project
    with agent_with_model(project, CLAUDE) as model:
        model.script("echo done > done.txt; git add .; git commit -qm 'in the worktree'; echo unfinished > draft.txt")
        assert said_by_cordon(prompt(project, CLAUDE, "Go.", "--worktree", "topic")) == []
        assert git(project, "show", "worktree-topic:done.txt") == "done\n"
        assert git(project, "status", "--porcelain") == ""
        assert not any((project.workspace / ".claude/worktrees").iterdir())
        git(project, "worktree", "prune")

        model.script("git status --short --branch")
        prompt(project, CLAUDE, "Go on.", "--worktree", "topic")
        assert model.results == ["## worktree-topic\n?? draft.txt"]
