"""What explain says is compared with what a run then does."""

import json
import shlex

import pytest

from support.runner import REPOSITORY

# For each path: whether it can be read, and whether it can be changed or made.
ATTEMPTS = """
for path; do
    if [ -d "$path" ]; then ls "$path"; else head -c1 "$path"; fi >/dev/null 2>&1 && r=1 || r=0
    if [ -d "$path" ]; then mkdir "$path/.try" && rmdir "$path/.try"; else true >> "$path"; fi 2>/dev/null && w=1 || w=0
    echo $r$w
done
"""
WRITE = ["--policy", "workspace-write"]


def explain(cordon, *arguments, **options):
    return cordon.report(*arguments, verb="explain", **options)


def attempt(cordon, options, paths):
    done = cordon.run(*options, "--", "sh", "-c", ATTEMPTS, "sh", *paths)
    assert done.returncode == 0, done.stderr
    return [(line[0] == "1", line[1] == "1") for line in done.stdout.split()]


@pytest.mark.parametrize("options", [[], [*WRITE, "--cpus", "1", "--hide", ".env", "--secret", "TOKEN=api.test"]])
def test_the_plan_promises_what_the_report_of_the_same_run_lists(cordon, options):
    cordon.host("git", "init", "-q", check=True)
    cordon.write(".env", "x")
    env = {"TOKEN": "the-real-value"}
    plan = explain(cordon, *options, env=env)
    report = cordon.report(*options, "--", "env", env=env)
    assert report["exit_code"] == 0, report
    assert plan["backend"] == report["backend"] == cordon.backend
    if cordon.backend == "kubernetes":  # only the pod shows which wall it allows
        [network] = [each for each in plan["guarantees"] if each["name"] == "network"]
        walls = ["network namespace", "TCP sockets bound to loopback"]
        assert network["mechanism"].startswith(" or ".join(walls))
        network["mechanism"] = network["mechanism"].replace(" or ".join(walls), walls[bool(cordon.namespace.level)])
    assert plan["guarantees"] == report["guarantees"] != []

    inside = dict(line.split("=", 1) for line in report["stdout"].splitlines())
    shown = {name: value for name, value in plan["environment"].items() if value is not None}
    of_image = {"PATH", "HOSTNAME"} if cordon.is_remote else set()
    assert plan["environment"].keys() <= inside.keys() <= {"PWD", *of_image, *plan["environment"]}
    assert "HOME" in shown
    assert shown.items() <= inside.items()
    workspace = next(mount for mount in plan["mounts"] if mount["target"] == str(cordon.workspace))
    assert (workspace["kind"], workspace["source"]) == ("bind", str(cordon.workspace))
    assert workspace["writable"] == bool(options)


def test_the_table_shows_limits_rules_and_every_guarantee(plain):
    options = ["--memory", "300M", "--timeout", "0", "--allow", "GET api.test/v1/*", "--deny", "bad.test"]
    plan = explain(plain, *options)
    assert (plan["limits"]["memory_bytes"], plan["limits"]["timeout_ms"]) == (300 << 20, None)
    assert (plan["network"]["allow"], plan["network"]["deny"]) == (["GET api.test/v1/*"], ["bad.test"])
    rows = [" ".join(line.split()) for line in plain("explain", *options).stdout.splitlines()]
    assert {"--memory 300M", "--timeout none", "allow GET api.test/v1/*", "deny bad.test"} <= set(rows)
    assert {" ".join(guarantee.values()) for guarantee in plan["guarantees"]} <= set(rows)


@pytest.mark.parametrize("form", [[], ["--json"]])
@pytest.mark.parametrize(
    "options",
    [
        ["--secret", "HELD=api.test"],
        ["--secret", "HELD=api.test", "-e", "COPY=a-v4lue-b"],
        ["-e", "HELD"],
        ["-e", "HE*"],
        ["-e", "HELD_TOKEN=v4lue"],
        ["-e", "HELD=https://me:v4lue@db.test/"],
        ["--policy", "full-access", "--allow-full-access"],
    ],
)
def test_a_plan_names_a_secret_but_never_gives_its_value(plain, options, form):
    done = plain("explain", *options, "-e", "COLOUR=turquoise", *form, env={"HELD": "v4lue"})
    assert done.returncode == 0, done.stderr
    assert "HELD" in done.stdout
    assert "turquoise" in done.stdout
    assert "v4lue" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    "options", [["--read", "missing"], ["--secret", "UNSET=api.test"], ["--policy", "full-access"], ["--memory", "5"]]
)
def test_explain_refuses_what_a_run_refuses(plain, options):
    plan = explain(plain, *options)
    assert (plan["outcome"], plan["exit_code"]) == ("refused", 125)
    assert plan["error"] == plain.report(*options, "--", "true")["error"]


@pytest.mark.parametrize(("arguments", "cause"), [([""], "empty"), (["a", "b"], "one path"), (["x" * 5000], "longer")])
def test_a_bad_path_is_refused(plain, arguments, cause):
    done = plain("explain", *arguments)
    assert (done.returncode, done.stdout) == (125, "")
    assert cause in done.stderr


def test_a_name_cannot_steer_the_terminal(plain):
    name = "a\x1b[2J\nvisible yes"
    assert "a\\x1b[2J\\x0avisible yes" in plain("explain", name).stdout
    assert explain(plain, name)["path"] == str(plain.workspace / name)


@pytest.mark.parametrize("policy", ["readonly", "workspace-write"])
def test_the_answer_for_a_path_is_what_an_attempt_finds(cordon, policy):
    cordon.host("git", "init", "-q", check=True)
    for name in ["file", ".env", "ci/job", "private/file", "locked/file"]:
        cordon.write(name, "x")
    cordon.write("fixed", "x", mode=0o444)
    (cordon.workspace / "locked").chmod(0o600)
    outside, shown, opened = (cordon.write(cordon.home / name / "file", "x") for name in ["outside", "shown", "opened"])
    for name, target in {"out": outside, "in": shown, "to-env": ".env", "loop": "loop", "ci-link": "ci"}.items():
        (cordon.workspace / name).symlink_to(target)
    options = ["--policy", policy, "--hide", ".env", "--hide", "private", "--protect", "ci"]
    options += ["--read", shown.parent, "--write", opened.parent]
    paths = [".", "file", "new", "file/below", "fixed", "locked/file", ".env", "private/file", "ci/job", "ci/new"]
    paths += ["out", "in", "to-env", "loop", "ci-link/job", "ci-link/../file", ".git/config", ".git/hooks/new"]
    paths += [outside, shown, opened, cordon.root / "beside", "/bin/sh", "/usr/new", "/etc/passwd", "/etc/shadow"]
    paths += ["/tmp", "/var/tmp/cordon-new", "/dev/null", "/proc/version", "/var/log"]

    said = [explain(cordon, *options, path) for path in paths]
    found = attempt(cordon, options, paths)
    (cordon.workspace / "locked").chmod(0o700)
    answers = {path: (each["visible"], each["writable"]) for path, each in zip(paths, said, strict=True)}
    if cordon.is_remote:
        assert "the image may have one" in said[paths.index("/bin/sh")]["reason"]
        answers["/bin/sh"] = (True, answers["/bin/sh"][1])
    assert answers == dict(zip(paths, found, strict=True))
    assert len(set(found)) == 4


def test_the_flag_that_explain_offers_does_what_it_says(cordon):
    cordon.host("git", "init", "-q", check=True)
    outside = cordon.write(cordon.home / "it's here/file", "x")
    cases = [
        (outside, "to_read", 0),
        (cordon.folder(cordon.home / "out") / "new", "to_write", 1),
        (cordon.write("file", "x"), "to_write", 1),
        (cordon.workspace / ".git/config", "to_write", 1),
    ]
    paths = [path for path, _, _ in cases]
    flags = [shlex.split(explain(cordon, path)[key]) for path, key, _ in cases]
    assert [flag[0] for flag in flags] == ["--read", "--write", "--policy", "--write"]
    for (path, _, index), flag, before in zip(cases, flags, attempt(cordon, [], paths), strict=True):
        assert not before[index]
        assert attempt(cordon, flag, [path])[0][index], flag


def test_no_flag_is_offered_where_none_would_help(plain):
    plain.host("git", "init", "-q", check=True)
    plain.write(".env", "x")
    own = plain.write(plain.home / ".config/cordon/config.json", "{}")
    hidden = explain(plain, "--hide", ".env", ".env")
    assert "--hide" in hidden["reason"]
    for answer in [hidden, explain(plain, own)]:
        assert [answer[key] for key in ["visible", "writable", "to_read", "to_write"]] == [False, False, None, None]
    watched = explain(plain, *WRITE, ".git/commondir")
    assert not watched["writable"]
    assert "moved aside" in watched["reason"]


def test_a_path_is_followed_to_where_the_workspace_is_mounted(plain):
    answer = explain(plain, "--mount-at", "/workspace", plain.write("file", "x"))
    assert (answer["inside"], answer["visible"]) == ("/workspace/file", True)


def test_a_program_gets_the_same_answers(plain):
    client = """
    #include <cordon.h>
    #include <stdio.h>
    int main(int argc, char **argv)
    {
        cordon_manager *manager = cordon_manager_new(NULL, NULL);
        cordon_answer *plan = cordon_explain(manager, argv[1], NULL);
        cordon_answer *here = cordon_explain_path(manager, argv[1], argv[1], NULL);
        cordon_answer *away = cordon_explain_path(manager, argv[1], argv[2], NULL);
        puts(cordon_answer_json(plan));
        return !cordon_answer_is_positive(here) || cordon_answer_is_positive(away);
    }
    """
    library = plain.installation / "lib"
    flags = [f"-I{REPOSITORY}/include", f"-L{library}", f"-Wl,-rpath,{library}", "-lcordon"]
    plain.host("gcc", plain.write("client.c", client), *flags, "-o", "client", check=True)
    done = plain.host("./client", plain.workspace, plain.home, check=True)
    assert json.loads(done.stdout) == explain(plain)


def test_the_flag_offered_keeps_a_policy_file_in_force(plain):
    policy = plain.write(plain.home / "policy.json", '{"filesystem": {"hide": [".env"]}}')
    file = plain.write("file", "x")
    assert explain(plain, "--policy", policy, file)["to_write"] == f"--write {file}"
