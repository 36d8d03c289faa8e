"""The audit log, and the callbacks that hear its events and approve hosts."""

import fcntl
import json
import os
import resource
import subprocess
import time
from collections import Counter

import pytest

from support.runner import REPOSITORY
from support.servers import PINS

STATUS = "curl -s -o /dev/null -w '%{http_code}\\n'"
TUNNEL = "curl -sp -o /dev/null -w '%{http_connect}\\n'"


def events(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def kinds(path):
    return [each["event"] for each in events(path)]


def totals(path, kind):
    counts = Counter()
    for each in events(path):
        if each["event"] == kind:
            counts[each["host"]] += each["count"]
    return counts


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_run_is_recorded_in_order_and_without_what_is_private(cordon, https, authority):
    log = cordon.root / "audit.jsonl"
    line = f"""
        curl -sS {https.url("/private-path?private-query")} -H 'X-Note: private-header'
        curl -sS -u "me:$TOKEN" {https.url()}
        curl -s {https.url("/?private-query", name="other.test")}
        exit 3 # private-argument
    """
    secrets = ["--secret", f"UNUSED={https.host()}", "--secret", f"TOKEN={https.host()}"]
    options = [*PINS, "--upstream-ca", authority.path, *secrets, "--audit", log]
    report = cordon.report(*options, "-c", line, env={"TOKEN": "private-value", "UNUSED": "private-too"})

    assert kinds(log) == ["start", "connection", "secret", "connection", "denial", "end"]
    start, connection, secret, _, denial, end = events(log)
    assert {(each["version"], each["run"]) for each in events(log)} == {(1, start["run"])}
    assert (start["sandbox"], start["backend"], start["uid"]) == (report["id"], cordon.backend, cordon.user.uid)
    assert (connection["host"], connection["port"], connection["count"]) == ("api.test", https.port, 1)
    assert (secret["name"], secret["host"]) == ("TOKEN", "api.test")
    assert (denial["host"], denial["reason"]) == ("other.test", "not on the allowlist")
    assert (end["outcome"], end["exit_code"], end["error"]) == ("exited", 3, None)
    assert "private" not in log.read_text()
    assert log.stat().st_mode & 0o777 == 0o600


def test_refusals_and_host_runs_are_recorded(plain):
    log = plain.root / "audit.jsonl"
    plain.run("--audit", log, "--policy", "full-access", "--", "true")
    plain.run("--audit", log, "--workspace", "missing", "--", "curl -H private")
    done = plain.run("--audit", log, "--policy", "full-access", "--allow-full-access", "--", "true")
    assert "can change the audit log" in done.stderr
    assert kinds(log) == ["start", "end"] * 3
    ends = [(each["outcome"], each["exit_code"]) for each in events(log)[1::2]]
    assert ends == [("refused", 125), ("refused", 125), ("exited", 0)]
    refused = ["", ""] if plain.is_long_lived else ["true", "curl"]  # `cordon start` is given no program
    assert [each["program"] for each in events(log)[::2]] == [*refused, "true"]
    assert events(log)[4]["backend"] == "host"


def test_a_command_cannot_touch_a_log_in_its_workspace(cordon):
    read = "grep -q . logs/a" if cordon.has_root_inside else "cat logs/a"  # to root, a hidden file may look empty
    attempts = [read, "echo x >> logs/a", "ln logs/a b", "chmod 666 logs/a", "mv logs/a c", "mv logs moved"]
    line = "; ".join(f"({each}) >/dev/null 2>&1 && echo yes || echo no" for each in attempts)
    log = cordon.write("logs/a", "")
    assert cordon.build("--audit", "logs/a", "-c", line).stdout.split() == ["no"] * len(attempts)
    assert kinds(log) == ["start", "end"]
    assert cordon.build("-c", line).stdout.split() == ["yes"] * len(attempts)


def test_a_log_that_is_redirected_or_unusable_refuses_the_run(plain):
    target = plain.write(plain.root / "outside/file", "kept")
    (plain.workspace / "link").symlink_to(target)
    (plain.workspace / "folder").symlink_to(target.parent)
    os.link(target, plain.workspace / "twin")
    os.mkfifo(plain.workspace / "pipe")
    causes = {"link": "symbolic link", "folder/new": "symbolic link", "twin": "hard link", "pipe": "not a regular"}
    for path, cause in (causes | {"no/log": "No such file", ".": "directory", "": "empty"}).items():
        done = plain.run("--audit", path, "--", "echo", "ran")
        assert (done.returncode, done.stdout) == (125, "")
        assert cause in done.stderr
    assert (target.read_text(), os.listdir(target.parent)) == ("kept", ["file"])


def test_a_policy_file_cannot_choose_the_log(plain):
    done = plain.run("--policy", plain.write("policy.json", '{"audit": "chosen"}'), "--", "true")
    assert done.returncode == 125
    assert "unknown key 'audit'" in done.stderr
    assert not (plain.workspace / "chosen").exists()


def test_concurrent_runs_share_a_log_whose_last_line_was_torn(plain, http):
    torn = '{"version":1,"ti'
    log = plain.write(plain.root / "audit.jsonl", torn)
    arguments = [*PINS, "--allow", http.host(), "--audit", log, "--", "curl", "-s", http.url("/[1-30]")]
    for run in [plain.start(*arguments) for _ in range(6)]:
        run.communicate(timeout=60)
        assert run.returncode == 0
    first, rest = log.read_text().split("\n", 1)
    assert first == torn
    log.write_text(rest)
    assert totals(log, "connection") == {"api.test": 180}
    assert len({each["run"] for each in events(log) if each["event"] == "end"}) == 6


@pytest.mark.parametrize(("room", "output"), [(0, ""), (600, "ran\n")])
def test_a_log_that_fills_up_refuses_or_stops_the_run(make_cordon, user, http, room, output):
    cordon = make_cordon(user, "native")
    size = 1 << 20
    log = cordon.write(cordon.root / "audit.jsonl", "\n" * size)
    line = f"echo ran; curl -s {http.url('/[1-20]')} >/dev/null; sleep 20; echo survived"
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size + room, size + room))  # noqa: E731
    report = cordon.report("--audit", log, "-c", line, preexec_fn=limit)
    assert (report["outcome"], report["exit_code"], report["stdout"]) == ("failed", 125, output)
    assert "cannot write the audit log" in report["error"]["message"]


def test_a_command_does_not_start_while_another_writer_holds_the_log(plain):
    log = plain.write(plain.root / "audit.jsonl", "")
    with log.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        run = plain.start("--audit", log, "--", "touch", "ran", verb="build")
        with pytest.raises(subprocess.TimeoutExpired):
            run.wait(0.5)
        assert (log.read_text(), (plain.workspace / "ran").exists()) == ("", False)
    run.communicate(timeout=20)
    assert (kinds(log), (plain.workspace / "ran").exists()) == (["start", "end"], True)


def test_a_run_whose_log_is_removed_fails(plain):
    log = plain.root / "audit.jsonl"
    done = plain.run("--audit", log, "--policy", "full-access", "--allow-full-access", "--", "rm", log)
    assert done.returncode == 125
    assert "removed or replaced" in done.stderr


def test_a_flood_is_bounded_and_every_request_is_accounted_for(plain, http):
    log = plain.root / "audit.jsonl"
    line = f"curl -s 'http://same.test/[1-2000]' 'http://n[1-10500].test/' {http.url()} >/dev/null"
    assert plain.run(*PINS, "--allow", http.host(), "--audit", log, "-c", line).returncode == 0
    *_, omitted, _ = events(log)
    denials = totals(log, "denial")
    assert kinds(log).count("denial") == 10000
    assert denials["same.test"] == 2000 > log.read_text().count("same.test")
    assert sum(denials.values()) + omitted["denials"] == 12500
    assert totals(log, "connection") == {"api.test": 1}


@pytest.fixture(scope="session")
def approver(installation):
    program = installation / "bin/approver"
    source = REPOSITORY / "tests/programs/approver.c"
    libraries = [f"-L{installation}/lib", f"-Wl,-rpath,{installation}/lib", "-lcordon"]
    subprocess.run(["cc", "-Wall", "-Werror", f"-I{REPOSITORY}/include", source, "-o", program, *libraries], check=True)
    return program


def said(output, word):
    return [json.loads(line.split(" ", 1)[1]) for line in output.splitlines() if line.startswith(f"{word} ")]


def statuses(output):
    return said(output, "report")[0]["stdout"].split()


def test_answers_hold_for_the_run_and_the_callback_hears_what_the_log_does(cordon, approver, http, https):
    log = cordon.root / "audit.jsonl"
    asks = [f"{STATUS} -d body {http.url()}", f"{TUNNEL} {https.url()}", f"{STATUS} {http.url(name='other.test')}"]
    options = ["--backend", cordon.backend, *PINS, "--audit", log]
    output = cordon.host(approver, 0, "; ".join(asks * 2), *options, input="y\ny\nn\n").stdout
    assert statuses(output) == ["200", "200", "403"] * 2
    assert said(output, "question") == [http.host(), https.host(), http.host("other.test")]
    assert [each["approved"] for each in said(output, "approval")] == [True, True, False]
    assert [line.split(" ", 1)[1] for line in output.splitlines() if '"event"' in line] == log.read_text().splitlines()


def test_a_name_that_the_stub_would_refuse_is_asked_about(cordon, approver):
    names = ["api.test", "other.test", "barred.test"] * 2
    line = "; ".join(f"getent hosts {name} >/dev/null && echo found || echo refused" for name in names)
    options = ["--backend", cordon.backend, "--deny", "barred.test"]
    output = cordon.host(approver, 0, line, *options, input="y\nn\ny\n").stdout
    assert statuses(output) == ["found", "refused", "refused"] * 2
    assert said(output, "question") == ["api.test:0", "other.test:0"]
    assert {(each["host"], each["port"]) for each in said(output, "denial")} == {("other.test", 0), ("barred.test", 0)}


def test_a_look_up_waits_for_approval_too(plain, approver):
    line = "for name in api.test other.test api.test; do getent hosts $name >/dev/null; echo $?; done"
    output = plain.host(approver, 0, line, input="y\nn\n").stdout
    assert statuses(output) == ["0", "2", "0"]
    assert said(output, "question") == ["api.test:0", "other.test:0"]


def test_approval_overrides_neither_a_deny_rule_nor_the_address_check(plain, approver, http):
    urls = [http.url(name=name) for name in ["other.test", "127.0.0.1", "localhost"]]
    line = "; ".join(f"{curl} --noproxy '' {url}" for url in urls for curl in [STATUS, TUNNEL])
    output = plain.host(approver, 0, line, *PINS, "--deny", "other.test", input="y\n" * 6).stdout
    assert statuses(output) == ["403"] * 6
    assert said(output, "question") == [http.host("localhost")]
    assert http.requests == []


def test_other_connections_flow_while_a_question_waits_and_the_wait_ends(plain, approver, http):
    waiting = f"{STATUS} {http.url(name='other.test')} & {TUNNEL} {http.url(name='other.test')} &"
    line = f"{waiting} sleep 0.2; {STATUS} {http.url()}; wait; curl -s {http.url()} >/dev/null"
    argv = [approver, "1500", line, *PINS, "--allow", http.host()]
    with subprocess.Popen(argv, **plain._options(stdin=subprocess.PIPE)) as run:
        wait_until(lambda: len(http.requests) == 2)
        output, _ = run.communicate("n\n", timeout=20)
    assert statuses(output) == ["200", "403", "403"]
    assert said(output, "question") == [http.host("other.test")]
