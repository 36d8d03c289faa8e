import json
import subprocess
import time

import pytest

from support.named import listed, started
from support.terminal import until

TICKER = "while :; do echo >> ticks; sleep .01; done >/dev/null 2>&1 &"


def begin(cordon, *arguments):
    """An exec that has printed its first line."""
    process = subprocess.Popen([str(cordon.program), "exec", "dev", *arguments], **cordon._options())
    assert process.stdout.readline()
    return process


def stands_still(path):
    size = path.stat().st_size
    time.sleep(0.25)
    return path.stat().st_size == size


def test_nothing_runs_in_a_paused_sandbox_until_it_is_resumed(cordon):
    ticks = cordon.workspace / "ticks"
    subprocess.run(["git", "init", "-q"], **cordon._options(), check=True)
    with started(cordon, "--policy", "workspace-write") as run:
        run("-c", TICKER)
        until(ticks.exists)
        assert [cordon("pause", "dev").returncode for _ in range(2)] == [0, 0]
        assert listed(cordon)[0]["state"] == "paused"
        assert "paused" in cordon("ls").stdout.split()
        refused = run("--", "true")
        assert (refused.returncode, "is paused" in refused.stderr, "cordon resume" in refused.stderr) == (
            125,
            True,
            True,
        )
        # The guard freezes and thaws the sandbox when the host replaces a protected file.
        subprocess.run(["git", "config", "user.name", "someone"], **cordon._options(), check=True)
        assert stands_still(ticks) and stands_still(ticks)

        size = ticks.stat().st_size
        assert [cordon("resume", "dev").returncode for _ in range(2)] == [0, 0]
        until(lambda: ticks.stat().st_size > size)
        assert (listed(cordon)[0]["state"], run("--", "true").returncode) == ("running", 0)


def test_a_pause_counts_for_neither_a_time_out_nor_the_idle_limit(plain):
    with started(plain, "--policy", "workspace-write", "--idle", "1s"):
        waiting = begin(plain, "--timeout", "2s", "-c", "echo; until [ -e go ]; do sleep .01; done")
        endless = begin(plain, "--timeout", "2s", "-c", "echo; sleep 60")
        assert plain("pause", "dev").returncode == 0
        time.sleep(5.2)  # past the time-out, and the 3 s after which the library stops waiting for cordon-init
        assert (waiting.poll(), endless.poll()) == (None, None)
        (plain.workspace / "go").touch()
        assert plain("resume", "dev").returncode == 0
        waiting.communicate(), endless.communicate()
        assert (waiting.returncode, endless.returncode) == (0, 124)

        assert plain("pause", "dev").returncode == 0
        time.sleep(1.3)
        assert plain("resume", "dev").returncode == 0
        until(lambda: not listed(plain))


def test_a_paused_sandbox_stops_without_running_again(plain):
    with started(plain, "--policy", "workspace-write"):
        command = begin(plain, "-c", "echo; until [ -e go ]; do :; done; : > went")
        assert plain("pause", "dev").returncode == 0
        (plain.workspace / "go").touch()
        assert plain("stop", "dev").returncode == 0
        assert "being stopped" in command.communicate()[1]
        assert not (plain.workspace / "went").exists()


def test_the_cpu_limit_does_not_resume_a_paused_sandbox(make_cordon, user):
    cordon = make_cordon(user, "native")
    with started(cordon, "--policy", "workspace-write", "--cpus", "0.05") as run:
        run("-c", "(until [ -e go ]; do :; done; : > went) >/dev/null 2>&1 &")
        # A copy leaves an exec helper, and a sandbox that has one is sampled when it stops.
        assert cordon("cp", cordon.write("file", ""), "dev:/tmp/file").returncode == 0
        time.sleep(0.5)  # until the command owes CPU time
        assert cordon("pause", "dev").returncode == 0
        (cordon.workspace / "go").touch()
        time.sleep(1)  # until it has earned that back
        assert cordon("stop", "dev").returncode == 0
        assert not (cordon.workspace / "went").exists()


@pytest.mark.parametrize("words", [["pause", "dev"], ["snapshot", "dev", "task", "--stop"]])
def test_an_older_keeper_is_named_as_the_cause(plain, words):
    with started(plain) as run:
        record = plain.state / "sandboxes/dev.json"
        record.write_text(json.dumps({k: v for k, v in json.loads(record.read_text()).items() if k != "state"}))
        done = plain(*words)
        assert (done.returncode, "older cordon" in done.stderr) == (125, True)
        assert run("--", "true").returncode == 0


def test_commands_on_the_host_cannot_be_paused(plain):
    with started(plain, "--policy", "full-access", "--allow-full-access") as run:
        done = plain("pause", "dev")
        assert (done.returncode, "full-access" in done.stderr) == (125, True)
        assert run("--", "true").returncode == 0
