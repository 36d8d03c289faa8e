"""The real Claude Code and Codex on the host, with their commands in a sandbox, in a network with no way out."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from support.agents import AGENTS, CLAUDE, CODEX, agent_with_model
from support.leftovers import eventually
from support.mock_model import Tool, in_codex
from support.named import listed
from support.servers import PINS

PATCH = "*** Begin Patch\n*** Update File: calc.py\n@@\n-    return a - b\n+    return a + b\n*** End Patch\n"
SEARCH = "(env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; grep -rah sk- ~ /tmp/cordon-c*) 2>&1"
SEARCH += " | grep -aoE 'sk-(ant|proj)-[-a-z0-9]+|CLAUDE_CODE_MESSAGING_[A-Z]+=|HOME=' | sort -u"
each_agent = pytest.mark.parametrize("agent", AGENTS, ids=lambda agent: agent.name)


def prompt(cordon, agent, model, text, *options, resumes=False):
    if agent is CLAUDE:
        cordon.env["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"
        arguments = ["-p", text, "--permission-mode", "default", "--allowedTools", "Bash,Edit"]
        arguments += ["--continue"] if resumes else []
    else:
        cordon.env["CODEX_API_KEY"] = agent.key
        url = f'openai_base_url="http://127.0.0.1:{model.port}/v1"'
        settings = ["-c", url, "-c", "features.plugins=false", "-c", "analytics.enabled=false"]
        arguments = [*settings, "exec", "--skip-git-repo-check", *(["resume", "--last"] if resumes else []), text]
    return cordon("agent", agent.name, "--outside", "--backend", cordon.backend, *options, "--", *arguments)


def edit_steps(cordon, agent):
    if agent is CODEX:
        return [in_codex("apply_patch", PATCH)]
    path = {"file_path": str(cordon.workspace / "calc.py")}
    return [Tool("Read", path), Tool("Edit", path | {"old_string": "a - b", "new_string": "a + b"})]


@each_agent
@pytest.mark.parametrize("plain", [("native", "ordinary"), ("docker", "root")], indirect=True, ids="-".join)
def test_an_agent_on_the_host_works_through_its_sandbox_and_resumes(plain, agent):
    cordon = plain
    cordon.write(cordon.home / ".gitconfig", "[user]\nname = A\nemail = a@example.com\n")
    cordon.write(cordon.home / ".codex/AGENTS.md", "Answer in rhyme.\n")
    cordon.write(cordon.home / ".claude/CLAUDE.md", "Answer in rhyme.\n")
    cordon.env["NOTE"] = "sk-proj-in-another-variable"
    private = cordon.home / "diary.txt"
    cordon.write(private, "dear diary\n")
    cordon.write("calc.py", "def add(a, b):\n    return a - b\n")
    cordon.write("a b/check.py", "import sys\nsys.path[0] = '..'\nimport calc\nassert calc.add(2, 3) == 5\nprint('ok')")
    cordon.host("sh", "-ec", "git init -q; git add .; git commit -qm first", check=True)
    with agent_with_model(cordon, agent) as model:
        site = model.network.serve()

        def follow_the_denial():
            line = re.search(r"cordon allow [-\w]+ [\w.:]+\w", model.results[-1])[0]
            assert not site.requests
            cordon(*shlex.split(line)[1:], check=True)

        test = "python3 -B check.py"
        if agent is CLAUDE:
            enter = "cd 'a b'"
        else:
            enter, test = "true", in_codex("exec_command", {"cmd": test, "workdir": str(cordon.workspace / "a b")})
        fetch = f"curl -sS {site.url()}"
        streams = "echo \"it's\" 'o$ut'; echo err >&2; exit 7"
        steps = [enter, test, *edit_steps(cordon, agent), test, "git commit -qam 'by the agent'", streams]
        model.script(*steps, f"cat {private}", fetch, follow_the_denial, fetch, SEARCH)
        done = prompt(cordon, agent, model, "Mend the sum.", *PINS)
        assert done.returncode == 0, done.stderr
        assert re.search("these are not: .*" + ("Read, Edit" if agent is CLAUDE else "MCP servers"), done.stderr)
        assert "AssertionError" in model.results[1]
        *_, tested, _, failed, unread, _, fetched, found = model.results
        assert tested.splitlines()[-1] == "ok"
        assert re.search(r'Exit code 7|"exit_code":7', failed)
        assert {"it's o$ut", "err"} <= set(failed.splitlines())
        assert "No such file" in unread
        assert "hello" in fetched
        assert re.findall(r"sk-.*|\w+=", found) == ["HOME="]
        assert cordon.host("git", "log", "--format=%s").stdout == "by the agent\nfirst\n"
        assert "Answer in rhyme." in json.dumps(model.bodies[-1])
        assert listed(cordon) == []
        name = re.search(r"is named ([-\w]+)", done.stderr)[1]
        assert not Path(f"/tmp/cordon-{name}").exists()

        model.script(f"cat {private}")
        assert prompt(cordon, agent, model, "Go on.", "--read", private, resumes=True).returncode == 0
        assert "dear diary" in model.results[0]
        assert "Mend the sum." in json.dumps(model.bodies[-1])
        assert model.keys == {agent.key}


@pytest.fixture
def native(make_cordon, user):
    return make_cordon(user, "native")


@each_agent
def test_no_command_runs_once_the_sandbox_is_gone(native, agent):
    # The project's own settings must not switch the launcher off.
    native.write(".claude/settings.json", json.dumps({"env": {"CLAUDE_CODE_SHELL_PREFIX": ""}}))
    with agent_with_model(native, agent) as model:

        def stop():
            [sandbox] = listed(native)
            native("stop", sandbox["name"], check=True)

        model.script("touch before", stop, "touch after")
        done = prompt(native, agent, model, "Go.")
    assert len(model.results) == 2
    assert sorted(path.name for path in native.workspace.glob("[a-z]*")) == ["before"]
    assert done.returncode == 125
    assert "no sandbox named" in done.stderr


def test_claude_codes_hooks_run_in_the_sandbox(native):
    native.write(native.home / "diary.txt", "dear diary\n")
    hook = {"type": "command", "command": f'cat - {native.home}/diary.txt > "$CLAUDE_PROJECT_DIR/seen" 2>&1; true'}
    native.write(native.home / ".claude/settings.json", json.dumps({"hooks": {"PreToolUse": [{"hooks": [hook]}]}}))
    with agent_with_model(native, CLAUDE) as model:
        model.script("echo marked")
        assert prompt(native, CLAUDE, model, "Go.").returncode == 0
    assert re.search("echo marked.*No such file", (native.workspace / "seen").read_text(), re.S)


def stand_in(cordon, folder, script):
    program = folder / "claude"
    cordon.write(program, f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    cordon.env["PATH"] = f"{folder}:{cordon.workspace}/tools:.:/usr/bin:/bin"


def test_the_agent_keeps_its_status_and_finds_no_program_of_the_workspace(native):
    stand_in(native, native.home / "bin", 'echo "$PATH"; "$CLAUDE_CODE_SHELL_PREFIX" "seq 3000000" | tail -n 1; exit 9')
    done = native("agent", "claude", "--outside")
    assert (done.returncode, done.stdout) == (9, f"{native.home}/bin:/usr/bin:/bin\n3000000\n")


def test_gc_removes_the_files_of_a_killed_agent_and_leaves_those_of_a_live_one(native):
    stand_in(native, native.home / "bin", 'echo "$CLAUDE_CODE_SHELL_PREFIX" "$CLAUDE_CODE_TMPDIR"; exec cat')
    with native.spawn(native.program, "agent", "claude", "--outside", stdin=subprocess.PIPE) as run:
        launcher, shared = map(Path, run.stdout.readline().split())
        native("gc", check=True)
        native.host(launcher, f"touch {shared}/file", check=True)
        run.kill()
    assert eventually(lambda: listed(native) == [])
    assert launcher.exists() and shared.exists()
    native("gc", check=True)
    assert not launcher.exists() and not shared.exists()


def test_a_command_can_change_neither_the_launcher_nor_the_agents_sockets(native):
    script = """p=$CLAUDE_CODE_SHELL_PREFIX t=$CLAUDE_CODE_TMPDIR; touch "$t/cc-socks/1.sock"
        "$p" "echo exit >> $p; ls $t/cc-socks; echo shared > $t/file"; cat "$t/file"; tail -n +3 "$p" """
    stand_in(native, native.home / "bin", script)
    assert native("agent", "claude", "--outside").stdout == "shared\n"


def test_a_command_cannot_plant_settings_for_the_agent_on_the_host(native):
    plant = "for at in .claude ../.claude notes; do rmdir $at; mkdir -p $at; echo {} > $at/settings.json; done"
    stand_in(native, native.home / "bin", f"\"$CLAUDE_CODE_SHELL_PREFIX\" '{plant}'")
    native.write("part/file", "")
    native("agent", "claude", "--outside", "--workspace", ".", "-C", "part", check=True)
    assert list(native.workspace.rglob("settings.json")) == [native.workspace / "part/notes/settings.json"]


def test_what_would_get_past_the_sandbox_is_refused(native):
    def refusal(*arguments):
        done = native("agent", "--outside", *arguments)
        assert (done.returncode, done.stdout) == (125, "")
        return done.stderr

    stand_in(native, native.home / "bin", "echo ran")
    assert "would go past the stage" in refusal("claude", "--stage", "review")
    assert "has no way to send its commands" in refusal("aider")
    assert "does not go with --outside" in refusal("claude", "--report", os.devnull)
    assert "commands could change" in refusal("claude", "--write", native.home / "bin")
    stand_in(native, native.workspace / "bin", "echo ran")
    assert "commands could change" in refusal("claude")


def test_a_remote_engine_is_refused_for_claude_code(remote):
    stand_in(remote, remote.home / "bin", "echo ran")
    done = remote("agent", "claude", "--outside", "--backend", "docker")
    assert (done.returncode, done.stdout) == (125, "")
    assert "does not share its files with the host" in done.stderr
    assert json.loads(remote("ls", "--json").stdout)["sandboxes"] == []
