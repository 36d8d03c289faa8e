"""A named sandbox says all that a one-shot run would, however it ends."""

import json
import os
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from support.daemons import free_port
from support.engine import docker_cli
from support.leftovers import eventually
from support.named import listed, started
from support.runner import unavailable

WRITABLE = ["--policy", "workspace-write"]
DENIED = "curl -s -m 20 http://denied.test/"


def has_ended(cordon):
    eventually(lambda: listed(cordon) == [])


def log_of(cordon):
    return [json.loads(line) for line in cordon("logs", "dev", "--json", check=True).stdout.splitlines()]


@contextmanager
def in_background(cordon, *arguments, **options):
    with subprocess.Popen([str(cordon.program), "exec", "dev", *arguments], **cordon._options(**options)) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_planted_file_is_named_at_its_exec_at_stop_and_in_the_log(cordon):
    with started(cordon, *WRITABLE) as run:
        cordon.write(".vscode/tasks.json", "the host's own")
        time.sleep(0.02)  # files are stamped by a coarse clock
        report = json.loads(run("--json", "-c", "echo x > .envrc").stdout)
        assert [file["path"] for file in report["planted"]["files"]] == [".envrc"]
        assert report["planted"]["complete"] and "wrote .envrc" in report["notices"][-1]
        assert run("--", "true").stderr == ""
        stopped = cordon("stop", "dev", "--json")
    assert stopped.returncode == 0 and "wrote .envrc" in stopped.stderr
    assert [file["path"] for file in json.loads(stopped.stdout)["planted"]["files"]] == [".envrc"]
    assert "warning: this run wrote .envrc" in cordon("logs", "dev").stdout
    assert log_of(cordon)[-1]["reason"] == "stopped"


def test_what_a_background_process_or_a_copy_plants_is_named_later(plain):
    with started(plain, *WRITABLE) as run:
        run("-c", "(until [ -e go ]; do sleep 0.02; done; echo x > .envrc; touch done) >/dev/null 2>&1 &", check=True)
        plain.write("go", "")
        eventually((plain.workspace / "done").exists)
        assert "wrote .envrc" in run("--", "true").stderr
        plain("cp", "go", "dev:.mcp.json", check=True)
        assert "wrote .mcp.json" in plain("stop", "dev").stderr


def test_a_denial_between_commands_is_logged_at_once_and_said_at_the_next(cordon):
    with started(cordon, *WRITABLE) as run:
        run("-c", f"(until [ -e go ]; do sleep 0.02; done; {DENIED}) >/dev/null 2>&1 &", check=True)
        cordon.write("go", "")
        eventually(lambda: "denied denied.test:80" in cordon("logs", "dev").stdout)
        assert run("--", "true").stderr.count("denied denied.test:80") == 1
        assert run("--", "true").stderr == ""


def test_exec_gives_the_true_cause_of_an_end(plain):
    def cause():
        has_ended(plain)
        done = plain("exec", "dev", "--", "true")
        assert done.returncode == 125
        return done.stderr

    with started(plain, "--idle", "100ms"):
        assert "idle" in cause()
    for number, words in [(signal.SIGTERM, "got a signal"), (signal.SIGKILL, "keeper was killed")]:
        with started(plain):
            os.kill(listed(plain)[0]["pid"], number)
            assert words in cause()
    with started(plain, *WRITABLE, "--protect", ".envrc") as run:
        run("-c", "for i in $(seq 500); do echo x > .envrc; sleep 0.01; done")
        assert "kept creating the protected path" in cause()
    assert "kept creating" in plain("start", "dev", check=True).stderr
    plain("stop", "dev", check=True)
    assert "was stopped" in cause() and "idle" not in cause()
    assert "there is no log" in plain("logs", "other").stderr


def test_a_sandbox_whose_first_process_ran_out_of_memory_says_so(make_cordon, plain):
    cordon = make_cordon(plain.user, "native")
    with started(cordon, "--memory", "32M", "--tmp-size", "512M") as run:
        report = json.loads(run("--json", "-c", "head -c 200M /dev/zero | tail").stdout)
        if [each["level"] for each in report["guarantees"] if each["name"] == "memory"] != ["enforced"]:
            unavailable("without a cgroup, the first process is never killed for memory")
        assert report["outcome"] == "out_of_memory"
        # The kernel takes PID 1 only as a last resort, so the test puts it first in line.
        pid = listed(cordon)[0]["pid"]
        for _ in ["the monitor", "PID 1"]:
            pid = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()[0]
        line = "echo 0 >/proc/self/oom_score_adj; echo; read go; head -c 99M /dev/zero >/tmp/fill"
        with in_background(cordon, "-c", line, stdin=subprocess.PIPE) as process:
            process.stdout.readline()
            for helper in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
                Path(f"/proc/{helper}/oom_score_adj").write_text("0")
            Path(f"/proc/{pid}/oom_score_adj").write_text("1000")
            assert "the sandbox has ended: it ran out of memory" in process.communicate("\n", 60)[1]
        has_ended(cordon)
        assert "ran out of memory" in run("--", "true").stderr


def test_an_earlier_memory_kill_is_not_why_a_container_ended(make_cordon, plain):
    cordon = make_cordon(plain.user, "docker")
    with started(cordon, "--memory", "32M") as run:
        assert run("-c", "head -c 200M /dev/zero | tail").returncode == 137
        time.sleep(2.5)
        docker_cli("kill", f"cordon-{listed(cordon)[0]['id']}")
        has_ended(cordon)
        assert "its first process was killed" in run("--", "true").stderr


def test_stop_works_while_every_call_is_in_use(plain):
    with started(plain, "--pids", "1000"), ExitStack() as stack:
        running = [stack.enter_context(in_background(plain, "-c", "echo; exec sleep 600")) for _ in range(128)]
        assert all(process.stdout.readline() == "\n" for process in running)
        assert "128 calls already" in plain("exec", "dev", "--", "true").stderr
        plain("stop", "dev", check=True)
        assert {process.wait(30) for process in running} == {130}


def test_exec_ends_when_its_keeper_is_suspended(plain):
    with started(plain), in_background(plain, "-c", "echo; exec sleep 600") as signalled:
        signalled.stdout.readline()
        keeper = listed(plain)[0]["pid"]
        os.kill(keeper, signal.SIGSTOP)
        try:
            signalled.terminate()
            timed = plain("exec", "dev", "--timeout", "1", "--", "true")
            assert (timed.returncode, signalled.wait(30)) == (125, 125) and "does not answer" in timed.stderr
        finally:
            os.kill(keeper, signal.SIGCONT)


def test_a_command_may_take_long_over_a_signal(plain):
    with started(plain), in_background(plain, "-c", "trap 'sleep 7; exit 3' TERM; echo; sleep 600 & wait") as process:
        process.stdout.readline()
        process.terminate()
        assert process.wait(60) == 3


def test_traffic_to_a_published_port_is_activity(plain):
    port = free_port()
    with started(plain, "--idle", "4", "--publish", f"{port}:8000") as run:
        run("-c", "python3 -m http.server -b 127.0.0.1 8000 >/dev/null 2>&1 &", check=True)
        for _ in range(24):
            socket.create_connection(("127.0.0.1", port)).close()
            time.sleep(0.25)
        assert listed(plain)
        has_ended(plain)


def test_a_log_keeps_its_newer_half(plain):
    with started(plain) as run:
        path = plain.state / "logs/dev.jsonl"
        line = {"version": 1, "time": "t", "level": "notice"}
        with path.open("a") as log:
            log.writelines(json.dumps(line | {"message": f"{i:0100}"}) + "\n" for i in range(8000))
        run("--", "absent-program")
        assert path.stat().st_size < 1 << 20
        assert [entry["message"] for entry in log_of(plain)[-2:]] == [f"{7999:0100}", "absent-program: not found"]
    os.utime(path, (0, 0))
    with started(plain, name="alive"):
        os.utime(path.with_stem("alive"), (0, 0))
        plain("gc", check=True)
        assert os.listdir(path.parent) == ["alive.jsonl"]


@pytest.mark.xdist_group("remote")
@pytest.mark.parametrize("ending", ["stop", "idle"])
def test_a_remote_conflict_is_said_however_the_sandbox_ends(remote, ending):
    remote.write("a", "old\n")
    with started(remote, *WRITABLE, "--idle", "2" if ending == "idle" else "0") as run:
        remote.write("a", "the host's\n")
        run("-c", "echo x > a; echo y > b", check=True)
        if ending == "idle":
            has_ended(remote)
        stopped = remote("stop", "dev")
    [saved] = (remote.state / "returned").rglob("b")
    assert stopped.returncode == 125 and "returned" in stopped.stderr and saved.read_text() == "y\n"
    assert (remote.workspace / "a").read_text() == "the host's\n"
    assert log_of(remote)[-1]["level"] == "error"


@pytest.mark.xdist_group("remote")
def test_a_remote_sandbox_stays_up_while_its_changes_cannot_be_saved(remote):
    limit = ["prlimit", "--pid"]
    with started(remote, *WRITABLE) as run:
        run("-c", "head -c 3M /dev/urandom > large", check=True)
        keeper = listed(remote)[0]["pid"]
        remote.host(*limit, keeper, "--fsize=1000000:", check=True)
        refused = remote("stop", "dev")
        assert refused.returncode == 125 and "stays up" in refused.stderr
        run("--", "test", "-s", "large", check=True)
        remote.host(*limit, keeper, "--fsize=unlimited:", check=True)
        remote("stop", "dev", check=True)
    assert Path(remote.workspace / "large").stat().st_size == 3 << 20


def test_a_command_that_a_stop_cancels_is_told_so(plain):
    with started(plain), in_background(plain, "-c", "echo ready; sleep 60") as command:
        assert command.stdout.readline() == "ready\n"
        plain("stop", "dev", check=True)
        assert "because the sandbox is being stopped" in command.communicate()[1]
        assert command.returncode == 130


def test_a_refused_start_is_logged_as_a_failure(plain):
    assert plain("start", "dev", "--atomic", *WRITABLE).returncode == 125
    assert log_of(plain)[-1]["reason"] == "failed"


@pytest.mark.parametrize("is_interrupted", [True, False])
def test_the_next_start_repeats_what_an_interrupted_stop_did_not_hear(plain, is_interrupted):
    with started(plain, *WRITABLE) as run:
        run("-c", "echo x > .envrc", check=True)
        if is_interrupted:
            keeper = listed(plain)[0]["pid"]
            os.kill(keeper, signal.SIGSTOP)
            with subprocess.Popen([str(plain.program), "stop", "dev"], **plain._options()) as stop:
                try:
                    eventually(lambda: "poll" in Path(f"/proc/{stop.pid}/wchan").read_text())
                finally:
                    # It is not reaped yet, since the keeper refuses a caller that it cannot identify.
                    os.kill(stop.pid, signal.SIGKILL)
                    os.waitid(os.P_PID, stop.pid, os.WEXITED | os.WNOWAIT)
                    os.kill(keeper, signal.SIGCONT)
                has_ended(plain)
    said = plain("start", "dev", check=True).stderr
    plain("stop", "dev", check=True)
    assert (".envrc" in said) == is_interrupted
