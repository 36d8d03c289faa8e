import json
import os
import signal
import socket
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.named import listed, started
from support.runner import ORDINARY_UID, User, unavailable
from support.terminal import Terminal, until


def begin(cordon, line):
    """An exec that has printed its first line."""
    argv = [str(cordon.program), "exec", "dev", "-c", line]
    process = subprocess.Popen(argv, **cordon._options())
    assert process.stdout.readline()
    return process


def test_commands_share_a_sandbox_and_each_has_its_own_settings(cordon):
    cordon.folder("sub")
    with started(cordon, "-e", "KEPT=1") as run:
        server = run("-c", "echo a > /tmp/a; echo b > ~/b; sleep 60 >/dev/null 2>&1 & echo $!").stdout.strip()
        assert run("--timeout", "100ms", "--", "sleep", "30").returncode == 124
        assert run("-c", f"kill -0 {server} && cat /tmp/a ~/b").stdout == "a\nb\n"

        line = "pwd; echo $KEPT $SET $PASSED; cat; echo e >&2; exit 3"
        done = run("-C", "sub", "-e", "SET=2", "-e", "PASSED", "-c", line, env={"PASSED": "3"}, input="in")
        assert (done.returncode, done.stdout, done.stderr) == (3, f"{cordon.workspace}/sub\n1 2 3\nin", "e\n")
        assert run("-c", "pwd; echo $SET").stdout == f"{cordon.workspace}\n\n"

        report = json.loads(run("--json", "--report", cordon.root / "report", "--", "echo", "hi").stdout)
        assert (report["stdout"], report["backend"]) == ("hi\n", cordon.backend)
        assert json.loads((cordon.root / "report").read_text()) == report
        assert run("--", "no-such-program").returncode == 127
        assert run("-c", "touch file").returncode != 0

        (entry,) = listed(cordon)
        assert (entry["name"], entry["id"], entry["idle_limit_ms"]) == ("dev", report["id"], 1_800_000)
        assert cordon("ls").stdout.splitlines()[1].split()[:3] == ["dev", cordon.backend, "readonly"]

        with Terminal(
            cordon, "exec", "dev", "-c", 'trap "stty size" WINCH; stty size; while sleep .05; do :; done'
        ) as t:
            t.expect("31 97\r\n")
            t.resize(40, 120)
            t.expect("40 120\r\n")
            t.type("\x03")
            assert (t.wait(), t.modes) == (130, t.original)
    assert listed(cordon) == []
    assert list((cordon.state / "sandboxes").iterdir()) == []


def test_signals_reach_the_command_and_a_killed_client_ends_it(plain):
    with started(plain) as run:
        with begin(plain, "trap 'exit 9' TERM; echo; while sleep 0.05; do :; done") as client:
            client.terminate()
            assert client.wait(20) == 9
        with begin(plain, "echo $$ > /tmp/pid; echo; exec sleep 60") as client:
            assert run("-c", "kill -0 $(cat /tmp/pid)").returncode == 0
            client.kill()
        until(lambda: run("-c", "kill -0 $(cat /tmp/pid)").returncode == 1)


def test_stop_cancels_what_runs(plain):
    with started(plain) as run, begin(plain, "echo; exec sleep 60") as client:
        assert plain("stop", "dev").returncode == 0
        assert client.wait(20) == 130
        done = run("--", "true")
        assert (done.returncode, "no sandbox named dev" in done.stderr) == (125, True)


def test_large_streams_pass_whole(plain):
    content = os.urandom(3 << 20)
    with started(plain, "--max-output", "0") as run:
        assert run("--", "cat", input=content, text=False).stdout == content
        assert json.loads(run("--json", "--", "cat", input=content.hex()).stdout)["stdout"] == content.hex()


def test_a_reader_that_takes_small_pieces_gets_the_end_of_the_output(plain):
    """Only a reader that keeps pace with cordon meets the race, so the command runs many times."""
    size, rounds = 3 << 20, 300
    line = f'for _ in $(seq {rounds}); do "$0" exec dev -- head -c {size} /dev/zero | dd bs=4096 of=/dev/null; done'
    with started(plain, "--max-output", "0"):
        done = plain.host("sh", "-c", line, plain.program, check=True)
    assert done.stderr.count(f"\n{size} ") == rounds


def test_a_start_that_fails_gives_the_real_error_and_frees_the_name(plain):
    done = plain("start", "dev", "--read", "/no/such/path")
    assert (done.returncode, done.stderr) == (125, plain("run", "--read", "/no/such/path", "--", "true").stderr)
    assert list((plain.state / "sandboxes").iterdir()) == []


@pytest.mark.parametrize("name", ["", "../x", ".x", "a b", "a:b", "x" * 65])
def test_a_bad_name_is_refused(plain, name):
    done = plain("start", name)
    assert (done.returncode, "cannot name a sandbox" in done.stderr) == (125, True)


def test_one_of_many_starts_gets_the_name(plain):
    name = "x" * 64
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda _: plain("start", name, "--idle", "1m"), range(6)))
    assert plain("stop", name).returncode == 0
    assert (
        sorted((done.returncode, "running already" in done.stderr) for done in results)
        == [(0, False)] + [(125, True)] * 5
    )


def test_a_killed_keeper_leaves_a_free_name_which_gc_tidies(plain):
    for tidies in [False, True]:
        with started(plain):
            os.kill(listed(plain)[0]["pid"], signal.SIGKILL)
            until(lambda: listed(plain) == [])
            assert "no sandbox named dev" in plain("exec", "dev", "--", "true").stderr
        if tidies:
            with started(plain, name="alive"):
                assert plain("gc").returncode == 0
                assert sorted(os.listdir(plain.state / "sandboxes")) == ["alive.json", "alive.socket"]


def test_it_stops_when_idle_but_not_while_a_command_runs(plain):
    with started(plain, "--idle", "700ms") as run:
        assert run("--", "sleep", "1").returncode == 0
        until(lambda: listed(plain) == [])


def test_the_keeper_ends_with_its_sandbox(plain):
    with started(plain, "--backend", "native"):
        pid = listed(plain)[0]["pid"]
        while children := Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            pid = int(children[0])
        os.kill(pid, signal.SIGKILL)
        until(lambda: listed(plain) == [])


def test_a_secret_reaches_neither_the_keepers_arguments_nor_a_command(plain):
    env = {"API_TOKEN": "real-value-of-the-token"}
    with started(plain, "--secret", "API_TOKEN=api.example.com", "-e", "OTHER=private", env=env) as run:
        assert Path(f"/proc/{listed(plain)[0]['pid']}/cmdline").read_text().split("\0")[1:] == ["dev", ""]
        assert "API_TOKEN=" in run("--", "env", env=env).stdout
        for passed in ["API_TOKEN", "API_*"]:
            assert env["API_TOKEN"] not in run("-e", passed, "--", "env", env=env).stdout


def test_a_denied_host_is_reported_to_the_client(plain):
    with started(plain, "--allow", "allowed.test") as run:
        assert "cordon allow dev other.test" in run("--", "curl", "-so/dev/null", "http://other.test/").stderr


def test_no_sandbox_reaches_a_keeper(cordon):
    state = cordon.workspace / "state"
    env = {"XDG_STATE_HOME": state}
    if cordon.has_root_inside:
        cordon.link_images_of(cordon, state / "cordon")
        cordon.lend_libraries()
    with started(cordon, "-C", cordon.folder(cordon.root / "other"), env=env) as run:
        assert run("--", "true", env=env).returncode == 0
        line = f"XDG_STATE_HOME={state} {cordon.program} exec dev -- echo reached"
        done = cordon.build("--read", cordon.installation, "-c", line)
        assert (done.returncode, done.stdout) == (125, "")
        if cordon.is_remote:  # sockets are not copied
            assert "no sandbox named dev" in done.stderr
        else:
            assert "from inside a sandbox" in done.stderr or "cannot reach the sandbox" in done.stderr
        # Where Landlock does not stop the call first.
        apart = ["unshare", "--map-current-user", "--pid", "--fork", "sh", "-c", line]
        assert "from inside a sandbox" in cordon.host(*apart).stderr


def call(cordon, version):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(cordon.state / "sandboxes/dev.socket"))
        connection.sendall(struct.pack(">IHHI", 0, 17, 0, version))
        return connection.recv(4096)


def test_another_user_is_refused(make_cordon):
    if os.geteuid() != 0:
        unavailable("the tests are not running as root")
    cordon = make_cordon(User(ORDINARY_UID, ORDINARY_UID), "native")
    with started(cordon), socket.socket(socket.AF_UNIX) as connection:
        assert (cordon.state / "sandboxes").stat().st_mode & 0o777 == 0o700
        connection.connect(str(cordon.state / "sandboxes/dev.socket"))
        assert b"belongs to another user" in connection.recv(4096)


def test_both_ends_check_the_protocol_and_stop_works_regardless(plain):
    with started(plain) as run:
        assert b"and this cordon 999" in call(plain, 999)
        record = plain.state / "sandboxes/dev.json"
        record.write_text(json.dumps(json.loads(record.read_text()) | {"protocol": 999}))
        assert "speaks protocol 999" in run("--", "true").stderr
        assert plain("stop", "dev").returncode == 0


def test_a_named_sandbox_can_hold_its_changes_in_a_stage(cordon):
    with started(cordon, "--stage", "review") as run:
        assert run("-c", "echo new > file").returncode == 0
        assert run("--", "cat", "file").stdout == "new\n"
    assert not (cordon.workspace / "file").exists()
    cordon("apply", "review", check=True)
    assert (cordon.workspace / "file").read_text() == "new\n"


def test_start_prints_its_entry_or_the_report_of_its_refusal_as_json(plain):
    try:
        entry = json.loads(plain("start", "dev", "--json", check=True).stdout)
        assert entry == listed(plain)[0] | {"version": 1}
        again = plain("start", "dev", "--json")
        report = json.loads(again.stdout)
        assert (again.returncode, report["outcome"], report["error"]["code"]) == (125, "refused", "invalid")
    finally:
        plain("stop", "dev")


def test_exec_says_where_a_policy_option_belongs(plain):
    assert "give it to 'cordon start'" in plain("exec", "dev", "--memory", "1G", "true").stderr
    assert "use 'cordon allow NAME" in plain("exec", "dev", "--allow", "example.com", "true").stderr
    assert "unknown option" in plain("exec", "dev", "--alow", "example.com", "true").stderr
