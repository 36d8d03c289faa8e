"""cordon agent, with small scripts in place of the agents. test_real_agents.py runs the real ones."""

import json
import socket
import subprocess
from contextlib import contextmanager

import pytest

from support import images
from support.named import listed
from support.terminal import Terminal, until

KEY = "sk-ant-api03-made-up-0123456789abcdef"
# Runs its last argument, and shows the others as $ARGUMENTS.
STAND_IN = '#!/bin/sh\nARGUMENTS=$*; for line; do :; done; ARGUMENTS=${ARGUMENTS%"$line"}; eval "$line"\n'


@pytest.fixture(params=["native", "docker"])
def anywhere(request, make_cordon, user):
    return with_stand_ins(make_cordon(user, request.param))


@pytest.fixture
def native(make_cordon, user):
    return with_stand_ins(make_cordon(user, "native"))


def with_stand_ins(cordon):
    for name in ["claude", "codex", "gemini", "opencode", "aider"]:
        cordon.write(cordon.root / "tools" / name, STAND_IN, 0o755)
    cordon.env["PATH"] = f"{cordon.root}/tools:{cordon.env['PATH']}"
    return cordon


def agent(cordon, line, *options, profile="claude", **more):
    return cordon("agent", profile, "--backend", cordon.backend, *options, "--", line, **more)


def own_profile(cordon, name="mine", **members):
    return cordon.write(cordon.home / f".config/cordon/agents/{name}.json", json.dumps({"version": 1} | members))


@contextmanager
def waiting(cordon, profile="claude", first="true", **more):
    """An agent that runs until its stdin closes."""
    argv = cordon.argv("agent", profile, "--backend", cordon.backend, "--", f"{first}; echo ready; cat")
    with cordon.spawn(*argv, stdin=subprocess.PIPE, **more) as process:
        assert process.stdout.readline() == "ready\n", process.stderr.read()
        yield process


def test_an_agent_writes_the_workspace_keeps_its_home_and_leaves_no_sandbox(anywhere):
    anywhere.write(".env", "PASSWORD=hidden")
    first = agent(anywhere, "echo work > made; echo login > ~/saved; cat .env; exit 7")
    assert (first.returncode, first.stdout) == (7, ""), first.stderr
    assert "cordon allow claude HOST" in first.stderr
    assert (anywhere.workspace / "made").read_text() == "work\n"
    assert listed(anywhere) == []
    assert agent(anywhere, "cat ~/saved .env", "--hide", "!.env").stdout == "login\nPASSWORD=hidden"


@pytest.mark.parametrize("profile", ["claude", "codex", "gemini", "opencode", "aider"])
def test_each_built_in_profile_starts(make_cordon, user, profile):
    cordon = with_stand_ins(make_cordon(user, "native"))
    keys = dict.fromkeys(["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"], KEY)
    done = agent(cordon, "env", profile=profile, env=keys, check=True)
    assert "_API_KEY=sk-" in done.stdout
    assert KEY not in done.stdout


def test_a_placeholder_keeps_the_keys_prefix_and_stays_the_same_in_one_home(native):
    first, again, other = (
        agent(native, "echo $ANTHROPIC_API_KEY", *options, env={"ANTHROPIC_API_KEY": key}, check=True).stdout
        for key, options in [(KEY, []), (KEY + "2", []), (KEY, ["--home", "other"])]
    )
    assert first.startswith("sk-ant-api03-") and "made-up" not in first
    assert first == again != other


def test_an_agent_reaches_its_profiles_hosts_and_packages_and_no_other(native, http):
    host = f"127.0.0.1:{http.port}"
    line = f"curl -fs -o /dev/null http://{host}/"
    assert agent(native, line).returncode != 0
    own_profile(native, extends="claude", hosts=[host])
    agent(native, line, profile="mine", check=True)
    native.write(native.home / ".config/cordon/config.json", json.dumps({"version": 1, "groups": {"packages": [host]}}))
    agent(native, line, check=True)
    assert len(http.requests) == 2


def test_the_callers_options_win_over_the_profile(native):
    report = json.loads(agent(native, "echo $IS_SANDBOX; touch ~/mine", "--json").stdout)
    assert report["stdout"] == "1\n"
    line = "echo $IS_SANDBOX; ls ~/mine; touch staged"
    done = agent(native, line, "-e", "IS_SANDBOX=no", "--home", "other", "--stage", "s", "-q", check=True)
    assert done.stdout == "no\n"
    assert not (native.workspace / "staged").exists()
    assert "staged" in native("diff", "s").stdout
    assert agent(native, "sleep 60", "--timeout", "100ms").returncode == 124
    with waiting(native):
        assert listed(native)[0]["idle_limit_ms"] == 0


def test_a_trusted_cordon_json_applies_to_an_agent(native):
    native("trust", native.write("cordon.json", '{"env": {"FROM": "file"}}'), check=True)
    assert agent(native, "touch made && echo $FROM").stdout == "file\n"


def test_claudes_permissions_and_worktrees_last_and_never_reach_the_host(anywhere):
    anywhere.host("git", "init", "-q", check=True)
    anywhere.host("git", "-c", "user.name=a", "-c", "user.email=a@a.test", "commit", "--allow-empty", "-ma", check=True)
    line = "echo saved > .claude/settings.local.json && git worktree add -q .claude/worktrees/w && ! touch .claude/hook"
    agent(anywhere, line, check=True)
    done = agent(anywhere, "cat .claude/settings.local.json; git -C .claude/worktrees/w branch --show-current")
    assert done.stdout == "saved\nw\n", done.stderr
    assert (anywhere.workspace / ".claude/settings.local.json").read_text() == "{}\n"
    assert not (anywhere.workspace / ".claude/worktrees/w").exists()
    assert anywhere.host("git", "status", "--short").stdout == ""


def test_an_agent_gets_a_terminal(native):
    with Terminal(native, "agent", "claude", "--backend", "native", "--", "stty size") as terminal:
        terminal.expect("31 97")
        assert terminal.wait() == 0


def test_agents_that_start_together_get_free_names_and_share_a_home(native):
    argv = native.argv("agent", "codex", "--backend", "native", "--", "mktemp -p ~ at.XXXX; cat")
    processes = [native.spawn(*argv, stdin=subprocess.PIPE) for _ in range(3)]
    try:
        assert all(process.stdout.readline() for process in processes)
        assert [each["name"] for each in listed(native)] == ["codex", "codex-2", "codex-3"]
        assert native("exec", "codex-2", "-c", "ls ~/at.* | wc -l").stdout == "3\n"
    finally:
        errors = [process.communicate(timeout=60)[1] for process in processes]
    assert [process.returncode for process in processes] == [0, 0, 0], errors


def test_the_sandbox_ends_when_cordon_is_killed(anywhere):
    with waiting(anywhere) as process:
        assert len(listed(anywhere)) == 1
        process.kill()
        until(lambda: not listed(anywhere))


def test_an_agent_ends_when_its_sandbox_is_stopped(native):
    with waiting(native) as process:
        native("stop", "claude", check=True)
        assert process.wait(60) != 0
        said = process.stderr.read()
        assert "stopped" in said and "cordon start" not in said


def test_what_the_stop_says_is_printed(native):
    native.host("git", "init", "-q", check=True)
    assert agent(native, "echo x > .envrc", "--hide", "!.envrc").stderr.count("wrote .envrc") == 1


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_gateway_on_loopback_gets_the_key_and_the_agent_does_not(native, http, host):
    env = {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": f"http://{host}:{http.port}/"}
    line = 'curl -fsS -o /dev/null -H "x-api-key: $ANTHROPIC_API_KEY" $ANTHROPIC_BASE_URL && env'
    assert KEY not in agent(native, line, env=env, check=True).stdout
    assert [request.headers["x-api-key"] for request in http.requests] == [KEY]


def test_with_a_gateway_the_key_goes_nowhere_else(native, http):
    env = {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": "https://gateway.test"}
    line = f'curl -s -H "x-api-key: $ANTHROPIC_API_KEY" http://127.0.0.1:{http.port}/'
    agent(native, f"curl -fs http://127.0.0.1:{http.port}/; {line}", "--allow", f"127.0.0.1:{http.port}", env=env)
    assert http.requests
    assert KEY not in [request.headers.get("x-api-key") for request in http.requests]


@pytest.mark.parametrize("url", ["gateway.test", "https://", "https://*.test", "https://me:hunter2@gateway.test/"])
def test_a_bad_base_url_is_refused_by_its_variable(native, url):
    done = agent(native, "true", env={"ANTHROPIC_BASE_URL": url})
    assert (done.returncode, "ANTHROPIC_BASE_URL" in done.stderr, "hunter2" in done.stderr) == (125, True, False)


def test_a_secret_that_the_caller_declared_is_left_alone(native):
    done = agent(native, "echo $ANTHROPIC_API_KEY", "--secret", "@anthropic", env={"ANTHROPIC_API_KEY": KEY})
    assert "cordon" in done.stdout


def test_a_subscriptions_token_is_not_passed_on(native):
    token = "sk-ant-oat01-made-up"
    done = agent(native, "env", env={"ANTHROPIC_AUTH_TOKEN": token, "CLAUDE_CODE_OAUTH_TOKEN": token}, check=True)
    assert "_TOKEN" not in done.stdout
    assert "subscription" in done.stderr


def test_with_no_key_the_login_port_is_published_unless_it_is_taken(native):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        own_profile(native, program="codex", login_port=port, providers=[{"keys": "KEY", "url": "https://a.test"}])
        assert f"port {port} is in use" in agent(native, "true", profile="mine", check=True).stderr
        assert "in use" not in agent(native, "true", profile="mine", env={"KEY": KEY}, check=True).stderr
    server = f"busybox httpd -p 127.0.0.1:{port}; echo callback > page"
    with waiting(native, "mine", server):
        assert native.host("curl", "-fsS", f"http://127.0.0.1:{port}/page").stdout == "callback\n"


def test_the_inner_sandbox_is_off_unless_nesting_is_allowed(native):
    assert "danger-full-access" in agent(native, "echo $ARGUMENTS", profile="codex").stdout
    nested = agent(native, "echo $ARGUMENTS", "--allow-nested", profile="codex", check=True)
    assert "danger-full-access" not in nested.stdout


def test_instructions_and_settings_are_offered_without_credentials(native):
    allow = ["Bash(make test)", 'Bash(curl -H "Authorization: Bearer leak")', "Bash(git clone https://me:leak@a.test)"]
    settings = {"model": "opus", "env": {"A": "leak"}, "apiKeyHelper": "echo leak", "hooks": {"Stop": "leak"}}
    settings |= {
        "mcpServers": {"a": {"headers": {"X": "leak"}}},
        "permissions": {"allow": allow, "deny": ["Read(.env)"]},
    }
    files = {"settings.json": "\ufeff// mine\r\n" + json.dumps(settings), "CLAUDE.md": "rules", "commands/a/b.md": "b"}
    for name, text in (files | {".credentials.json": "leak", "commands/key.json": "leak"}).items():
        native.write(native.home / ".claude" / name, text)
    line = f"cd ~/.claude; cat CLAUDE.md commands/a/b.md settings.json; grep -rs leak ~/.claude {native.home}"
    shown = agent(native, line).stdout
    assert shown.startswith("rulesb")
    assert json.loads(shown[6:]) == {"model": "opus", "permissions": {"allow": allow[:1], "deny": ["Read(.env)"]}}


def test_toml_and_yaml_settings_are_offered_without_credentials(native):
    toml = 'notes = """\nmodel = "leak"\n"""\nmodel = "big"\ntoken = "leak"\n[mcp_servers.a]\npersonality = "leak"\n'
    native.write(native.home / "elsewhere/config.toml", toml)
    env = {"CODEX_HOME": native.home / "elsewhere"}
    assert agent(native, "cat ~/.codex/config.toml", profile="codex", env=env).stdout == 'model = "big"\n'
    native.write(native.home / ".aider.conf.yml", "api-key:\n  model: leak\nvim: true\ntest-cmd: TOKEN=leak make\n")
    assert agent(native, "cat ~/.aider.conf.yml", profile="aider").stdout == "vim: true\n"


def test_an_offer_is_renewed_until_the_agent_changes_it(native):
    for text, line, shown in [("1", "", "1"), ("2", "printf own > $file", "2"), ("3", "", "own")]:
        native.write(native.home / ".claude/CLAUDE.md", text)
        assert agent(native, f"file=~/.claude/CLAUDE.md; cat $file; {line}").stdout == shown


def test_an_offer_follows_no_link_that_an_agent_could_plant(native):
    key = native.write(native.home / "key", "private")
    native.write(native.home / ".claude/settings.json", "{broken")
    (native.home / ".claude/CLAUDE.md").symlink_to(native.write("dotfiles/CLAUDE.md", "rules"))
    first = agent(native, f"cat ~/.claude/CLAUDE.md; ln -sf {key} dotfiles/CLAUDE.md", check=True)
    assert (first.stdout, "settings.json" in first.stderr) == ("rules", True)
    second = agent(native, "cat ~/.claude/CLAUDE.md")
    assert (second.stdout, "does not get" in second.stderr) == ("rules", True)


NEEDS_DATA = '#!/bin/sh\ncat "$(dirname "$(readlink -f "$0")")/%s"; eval "$1"\n'
# The link or None, the program, the way from it to a file that it needs, and a folder for PATH or None.
INSTALLATIONS = {
    "native installer": (".local/bin/tool", ".local/share/tool/versions/1", "1", None),
    "npm": ("npm/bin/tool", "npm/lib/node_modules/@a/tool/cli", "../../dependency/data", "npm/bin"),
    "inside its config folder": (".tool/local/tool", ".tool/local/node_modules/tool/cli", "../other/data", None),
    "standalone package": (".local/bin/tool", ".tool/packages/1/bin/tool", "../tool-package.json", None),
    "pipx": (".local/bin/tool", ".local/share/pipx/venvs/tool/bin/tool", "../lib/data", None),
    "wheel": (None, "venv/lib/python3.13/site-packages/tool_bin/bin/tool", "../data", "venv/bin"),
    "Homebrew": ("brew/bin/tool", "brew/Cellar/tool/1/bin/tool", "../libexec/data", "brew/bin"),
}


@pytest.mark.parametrize("how", INSTALLATIONS)
def test_the_program_is_found_however_it_was_installed(native, how):
    link, program, data, folder = INSTALLATIONS[how]
    home = native.home
    native.write((home / program).parent.joinpath(data).resolve(), "needed")
    native.write(home / program, NEEDS_DATA % data, 0o755)
    native.write(home / ".local/share/pipx/venvs/tool/pyvenv.cfg", "")
    native.write(home / ".tool/credentials", "leak")
    if link:
        native.folder((home / link).parent)
        (home / link).symlink_to(home / program)
    if folder:
        native.env["PATH"] += f":{native.folder(home / folder)}"
    places = ["~/.local/bin/tool", "~/.tool/local/tool"]
    markers = ["tool-package.json", "credentials"]
    own_profile(
        native, program="tool", places=places, wheel="tool_bin/bin/tool", markers=markers, config_folders="~/.tool"
    )
    done = agent(native, f"cat {home}/.tool/credentials", profile="mine")
    assert done.stdout == (home / program).parent.joinpath(data).read_text(), done.stderr


@pytest.mark.parametrize("is_on_path", [False, True])
def test_a_uv_tool_gets_the_python_that_it_was_made_from(native, is_on_path):
    data, tools = native.home / ".local/share/uv", native.folder(native.home / ".local/bin")
    native.write(data / "python/3.13.1/bin/python3.13", NEEDS_DATA.replace('"$1"', '"$2"') % "../lib/data", 0o755)
    native.write(data / "python/3.13.1/lib/data", "needed")
    venv = native.write(data / "tools/tool/pyvenv.cfg", "").parent
    (tools / "tool").symlink_to(native.write(venv / "bin/tool", f"#!{venv}/bin/python\n", 0o755))
    (data / "python/3.13").symlink_to(data / "python/3.13.1")
    (venv / "bin/python").symlink_to(data / "python/3.13/bin/python3.13")
    if is_on_path:
        native.env["PATH"] += f":{native.write(tools / 'uv', '', 0o755).parent}"
    own_profile(native, program="tool", places="~/.local/bin/tool")
    assert agent(native, "true", profile="mine", check=True).stdout == "needed"


def test_an_images_own_program_wins_over_the_hosts(native):
    own = images.file("bin/codex", "#!/bin/sh\necho image\n", mode=0o755)
    images.busybox_tar(native.workspace / "rootfs.tar", own)
    native("image", "import", "rootfs.tar", "task", check=True)
    assert agent(native, "echo host", "--image", "task", profile="codex", check=True).stdout == "image\n"
    assert agent(native, "echo host", "--image", "task", check=True).stdout == "host\n"


def test_a_profile_of_the_users_extends_a_built_in_one_and_is_listed(native):
    path = own_profile(native, extends="claude", env={"TEAM": "a"}, hosts=["a.test"])
    own_profile(native, "absent", program="no-such-program")
    native.write(path.with_name("broken.json"), "{")
    assert agent(native, "echo $TEAM $IS_SANDBOX", profile="mine").stdout == "a 1\n"
    agents = {each["name"]: each for each in json.loads(native("agent", "--list", "--json").stdout)["agents"]}
    assert list(agents) == ["claude", "codex", "gemini", "opencode", "aider", "absent", "broken", "mine"]
    assert (agents["mine"]["program"], agents["mine"]["file"]) == (f"{native.root}/tools/claude", str(path))
    assert (agents["absent"]["program"], bool(agents["broken"]["error"])) == (None, True)
    assert "not installed" in native("agent", "--list").stdout


def test_a_faulty_profile_is_refused_with_its_cause(native):
    faults = {
        "'program' is missing": {},
        "did you mean 'hosts'": {"program": "claude", "host": []},
        "version": {"program": "claude", "version": 2},
        "not installed": {"program": "no-such-program"},
        "not a built-in profile": {"extends": "other"},
        "login_port": {"program": "claude", "login_port": 70000},
        "offer[0].to": {"program": "claude", "offer": [{"from": "~/a", "to": "../a"}]},
        "providers[0].url": {"program": "claude", "providers": [{}]},
    }
    for cause, members in faults.items():
        own_profile(native, **members)
        done = agent(native, "true", profile="mine")
        assert (done.returncode, cause in done.stderr) == (125, True), done.stderr
    assert "did you mean claude?" in agent(native, "true", profile="Claude-Code").stderr


def test_a_profile_never_comes_from_the_workspace(native):
    path = own_profile(native, program="claude")
    assert agent(native, "true", profile="mine").returncode == 0
    path.symlink_to(path.rename(native.workspace / "mine.json"))
    assert "may not come from the workspace" in agent(native, "true", profile="mine").stderr
    assert "there is no agent profile" in agent(native, "true", profile="./mine.json").stderr


@pytest.mark.parametrize("option", ["--continue", "-p", "--alow"])
def test_an_unknown_option_is_told_to_go_after_the_separator(make_cordon, user, option):
    done = make_cordon(user, "native")("agent", "claude", option)
    assert (done.returncode, f"cordon agent PROFILE -- {option}\n" in done.stderr) == (125, True)
    assert ("did you mean --allow?" in done.stderr) == (option == "--alow")
