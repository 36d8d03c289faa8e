"""Bad input is refused before anything runs, and files as editors save them mean the same as clean ones."""

import json
import os

import pytest

ON_HOST = {"SANDBOX_ALLOW_FULL_ACCESS": "true"}


def assert_refused(plain, arguments, cause, remedy, **options):
    done = plain("build", "--json", *arguments, "--", "touch", "ran", **options)
    report = json.loads(done.stdout)
    assert (done.returncode, report["outcome"]) == (125, "refused"), report
    assert cause in report["error"]["message"]
    assert remedy in report["error"]["hint"]
    assert not (plain.workspace / "ran").exists()
    return report["error"]


@pytest.mark.parametrize(
    ("arguments", "cause", "remedy"),
    [
        (["--memroy=1G"], "unknown option 'memroy'", "--memory"),
        (["--policy", "workspace-wirte"], "unknown policy", "did you mean workspace-write"),
        (["--policy", "none"], "ambiguous", "full-access"),
        (["--policy", "missing.json"], "missing.json: No such file", "check its path"),
        (["--policy", "/tmp/"], "not a regular file", "name a file"),
        (["--memory", "512"], "ambiguous", "512M"),
        (["--memory", "1,5G"], "'1,5G' is not a size", "1.5G"),
        (["--timeout", "soon"], "'soon' is not a time", "90s"),
        (["--cpus", "0.001"], "not a number of CPUs", "0.01"),
        (["--pids", "-1"], "not a whole number", "0 for no limit"),
        (["--backend", "host"], "'host'", "auto|docker|native"),
        (["--image", "a b"], "not an image reference", "example.com/builder:1"),
        (["--strict=maybe"], "not a boolean", "true"),
        (["--allow", "a.test:99999"], "1 to 65535", "example.com"),
        (["--allow", "@githb"], "unknown group", "@github"),
        (["--resolve", "a.test=b.test"], "does not pin", "NAME=ADDRESS"),
        (["--upstream-ca", "missing.pem"], "missing.pem", "PEM"),
        (["--secret", "TOKEN"], "names no host", "VAR=HOST"),
        (["--secret", "TOKEN=a.test"], "TOKEN is not set", "export TOKEN"),
        (["--secret", "TOKEN=*"], "every host", "name the hosts"),
        (["--secret", "@docs"], "no secret of its own", "VAR=@docs"),
        (["--workspace", "missing"], "missing does not exist", "--workspace"),
        (["-C", "missing"], "missing does not exist", "-C"),
        (["-C", "/"], "the whole machine", "--workspace /"),
        (["-C", "~"], "your home folder", "--workspace"),
        (["--mount-at", "relative"], "'relative'", "/workspace"),
        (["--hide", "**/*.{pem,key}"], "cannot use the pattern", "no braces"),
        (["--hide", "*/../x"], "cannot use the pattern", "after a wildcard"),
        (["--hide", ".env "], "nothing to hide", "stray blank"),
        (["--hide", "\ufeff.env"], "nothing to hide", "stray blank"),
        (["--hide", ".env,keys"], "nothing to hide", "one path at a time"),
        (["--hide", "*.pem,*.key"], "cannot use the pattern", "one pattern at a time"),
        (["--hide", "'**/.env'"], "cannot use the pattern", "quotes"),
        (["--hide", "\u201c.env\u201d"], "nothing to hide", "quotes"),
        (["--hide", "@secret"], "nothing to hide", "--hide @secrets"),
        (["--hide", "@SECRETS"], "nothing to hide", "--hide @secrets"),
        (["--protect", "@secrets"], "nothing to protect", "--hide @secrets"),
        (["--protect", "ci\\jobs"], "nothing to protect", "backslash"),
        (["--hide", ""], "empty", "name a file"),
        (["-e", "A B=1"], "not the name of a variable", "NAME=VALUE"),
        (["--env-file", "missing"], "No such file", "check its path"),
    ],
)
def test_a_bad_option_is_refused_with_cause_and_remedy(plain, arguments, cause, remedy):
    assert_refused(plain, arguments, cause, remedy)


def secret(**entry):
    return json.dumps({"secrets": [{"env": "T", "hosts": ["a.test"]} | entry]})


BAD_FILES = [
    ("", "empty", "{}"),
    ("[]", "not a JSON object", "{"),
    ('{\n"strict": true\n"retries": 1}', "line 3", "missing comma"),
    ('/* a\r\nb */ {\r\n"strict": tru }', "line 3", "missing comma"),
    ('{"limits": {\n', "ends too early", "bracket"),
    ("{}\n{}", "line 2", "bracket"),
    ("{,}", "line 1", "comma"),
    ("{'strict': true}", "line 1", "double quotes"),
    ("{} /* open", "never closed", "*/"),
    ('{"limits": {"memroy": "1G"}}', "unknown key 'limits.memroy'", "'limits.memory'"),
    ('{"hide": []}', "unknown key 'hide'", "'filesystem.hide'"),
    ('{"limits.pids": 1}', "unknown key", "limits"),
    ('{"allow_full_access": true}', "unknown key", "did you mean"),
    ('{"full_access": true}', "unknown key", "lists the keys"),
    ('{"limits": {"pids": 1,\n"p\\u0069ds": 2}}', "line 2: the key 'limits.pids' is repeated", "remove one"),
    ('{"secrets": [{}, {"env": "A", "env": "B"}]}', "'secrets[1].env' is repeated", "remove one"),
    ('{"version": 2, "new": 1}', "version 2", "upgrade"),
    ('{"limits": {"memory": 512}}', "limits.memory: the size '512' is ambiguous", "512M"),
    ('{"network": {"allow": [1]}}', "'network.allow[0]' cannot be a number", "a string"),
    ('{"filesystem": {"hide": ["a\\u0000b"]}}', "NUL", "remove"),
    (b'{"filesystem": {"hide": ["caf\xe9"]}}', "not UTF-8", "save the file as UTF-8"),
    ('{"extends": "../p.json"}', "extending itself", "built-in"),
    (secret(host="b.test"), "unknown key 'secrets[0].host'", "'hosts'"),
    (secret(inject="header:X Key"), "not a header name", "X-Api-Key"),
    (secret(inject="header:X-Key:a\r\nB: c"), "not a way to inject", "header:NAME"),
    (secret(inject="header:Host"), "cannot carry a secret", "header"),
    (secret(hosts=["a.test"] * 10001), "more than 10000 entries", "shorten"),
    (secret(hosts=[]), "has no host", "name the hosts"),
    ('{"env":' + "[" * 32 + "]" * 32 + "}", "32 levels", "right file"),
    ('{"env":' + "[" * 31 + "]" * 31 + "}", "'env' cannot be a list", "an object"),
    ("{}" + " " * (2**20 - 1), "larger than 1 MiB", "shorten"),
]


@pytest.mark.parametrize(("content", "cause", "remedy"), BAD_FILES, ids=[case[1] for case in BAD_FILES])
def test_a_bad_policy_file_is_refused_with_cause_and_remedy(plain, content, cause, remedy):
    path = plain.write(plain.root / "p.json", content)
    assert str(path) in assert_refused(plain, ["--policy", path], cause, remedy)["message"]


def test_a_pipe_in_place_of_a_policy_file_does_not_stall_cordon(plain):
    os.mkfifo(plain.workspace / "p.json")
    assert_refused(plain, ["--policy", "p.json"], "not a regular file", "name a file")


def test_a_chain_of_policy_files_is_bounded(plain):
    for index in range(9):
        plain.write(f"{index}.json", json.dumps({"extends": f"{index + 1}.json" if index < 8 else "full"}))
    assert_refused(plain, ["--trust-policy", "--policy", "0.json"], "more than 8 files", "merge")
    assert plain("run", "--trust-policy", "--policy", "1.json", "--", "true", env=ON_HOST).returncode == 0


@pytest.mark.parametrize(
    ("name", "value", "remedy"),
    [
        ("SANDBOX_ENABLED", "yes", "true"),
        ("SANDBOX_ALLOW_FULL_ACCESS", "on", "true"),
        ("SANDBOX_AUTO_PULL", "2", "true"),
        ("SANDBOX_POLICY", "readonyl", "did you mean readonly"),
        ("SANDBOX_TIMEOUT_SECS", "5m", "plain digits"),
        ("SANDBOX_MEMORY_LIMIT_MB", "2G", "plain digits"),
        ("SANDBOX_CPU_SHARES", "1", "plain digits"),
        ("SANDBOX_IMAGE", "a b", "example.com"),
        ("SANDBOX_EXTRA_DOMAINS", "a.test,b..test", "example.com"),
        ("SANDBOX_REAPER_INTERVAL_SECS", "-1", "plain digits"),
        ("SANDBOX_ORPHAN_THRESHOLD_SECS", "soon", "plain digits"),
    ],
)
def test_a_bad_variable_is_refused_by_name(plain, name, value, remedy):
    assert_refused(plain, [], name, remedy, env={name: value})


def test_a_disabled_sandbox_refuses_every_run(plain):
    assert_refused(plain, [], "sandbox is disabled", "SANDBOX_ENABLED", env={"SANDBOX_ENABLED": "FALSE"})


def test_variables_rank_between_files_and_flags(plain):
    path = plain.write(plain.root / "p.json", '{"extends": "full-access", "limits": {"timeout": "1h"}}')
    env = ON_HOST | {"SANDBOX_POLICY": path, "SANDBOX_TIMEOUT_SECS": "0.05"}
    assert plain("run", "--", "sleep", "30", env=env).returncode == 124
    assert plain("run", "--timeout", "30", "--", "sleep", "0.2", env=env).returncode == 0


def test_a_bad_user_config_is_named(plain):
    plain.write(plain.home / ".config/cordon/config.json", '{"version": 1, "group": {}}')
    assert_refused(plain, [], "config.json: unknown key 'group'", "'groups'")


@pytest.mark.parametrize(
    "arguments",
    [["--secret", "T=hunter2/+ x"], ["--secret", "hunter2-=a.test"], ["--allow", "https://me:hunter2@a.test"]],
)
def test_a_password_in_the_wrong_place_is_not_echoed(plain, arguments):
    done = plain("run", *arguments, "--", "true")
    assert done.returncode == 125
    assert "hunter2" not in done.stderr


@pytest.mark.parametrize(("line", "cause"), [("HOME", "not an assignment"), ('B="open', "quotes")])
def test_a_bad_env_file_gives_its_line(plain, line, cause):
    plain.write(".env", f"A=1\n\n{line}\n")
    assert "line 3" in assert_refused(plain, ["--env-file", ".env"], cause, "")["message"]


WORD = "café 😀 // not /* a */ comment, ]"
SAVED_AS = {
    "clean": lambda text: text.encode(),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "UTF-16 from PowerShell": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode("utf-16-le"),
    "UTF-16 big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "UTF-16 with no mark": lambda text: text.encode("utf-16-le"),
    "1 MiB exactly": lambda text: text.encode().ljust(2**20),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_files_as_editors_save_them_mean_the_same(plain, form):
    policy = (
        f'// it\'s mine\n{{\n"extends": "full", /* "x": 1 */\n"env": {{"A": "{WORD}", }}, // end\n"pass_env": [],\n}}\n'
    )
    path = plain.write(plain.root / "p.json", SAVED_AS[form](policy))
    plain.write(".env", SAVED_AS[form](f"B={WORD}\n# note\nC='x'\n"))
    done = plain(
        "run", "--policy", path, "--env-file", ".env", "--", "printenv", "A", "B", "C", env=ON_HOST, text=False
    )
    assert done.stdout.decode() == f"{WORD}\n{WORD}\nx\n", done.stderr
