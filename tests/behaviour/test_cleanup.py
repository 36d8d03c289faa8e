"""However a run ends, no container, process or file of it remains."""

import signal
import subprocess

import pytest

from support.leftovers import containers_of, eventually, helpers_of, processes_with, unique_seconds


class Run:
    """A run that has been seen alive, with a background process. The command ends with the status that it reads."""

    def __init__(self, cordon, *options):
        self.cordon = cordon
        self.seconds = unique_seconds()
        cordon.env["TMPDIR"] = str(cordon.folder(cordon.root / "tmp"))
        # The first run may make what is meant to last, such as the state folder.
        cordon.build("--", "true", check=True)
        self.files_before = set(cordon.root.rglob("*"))

        line = f"setsid sleep {self.seconds} & echo ready; read status; exit $status"
        self.process = cordon.start(*options, "-c", line, verb="build", stdin=subprocess.PIPE)
        assert self.process.stdout.readline() == "ready\n"
        assert eventually(lambda: processes_with(self.seconds))
        assert helpers_of(cordon)
        assert len(containers_of(cordon)) == (0 if cordon.backend == "native" else 1)

    def alive(self):
        """A pod's status follows its processes at the node's own pace."""
        containers = [] if self.cordon.backend == "kubernetes" else containers_of(self.cordon)
        return processes_with(self.seconds) + helpers_of(self.cordon) + containers

    def new_files(self):
        return set(self.cordon.root.rglob("*")) - self.files_before

    def assert_ends_cleanly(self, status):
        with self.process:
            assert self.process.wait(timeout=30) == status
        assert processes_with(self.seconds) == []
        eventually(lambda: not self.alive() and not containers_of(self.cordon), seconds=5)
        assert self.new_files() == set()


@pytest.mark.parametrize("status", [0, 1])
def test_nothing_remains_after_success_or_failure(cordon, status):
    run = Run(cordon)
    print(status, file=run.process.stdin, flush=True)
    run.assert_ends_cleanly(status)


def test_nothing_remains_after_a_time_out(cordon):
    Run(cordon, "--timeout", "3s").assert_ends_cleanly(124)


def test_nothing_remains_after_an_interrupt(cordon):
    run = Run(cordon)
    run.process.send_signal(signal.SIGINT)
    run.assert_ends_cleanly(128 + signal.SIGINT)


def test_a_killed_callers_sandbox_is_gone_within_five_seconds_and_gc_takes_its_files(cordon):
    cordon("gc", check=True)
    run = Run(cordon)
    with run.process:
        run.process.kill()
        eventually(lambda: not run.alive(), seconds=5)
    eventually(lambda: not containers_of(cordon), seconds=90)
    assert list(cordon.workspace.iterdir()) == []

    cordon("gc", check=True)
    assert run.new_files() == set()


def test_interrupting_one_run_leaves_another_alone(cordon):
    line = "echo ready; read word; echo $word"
    with (
        cordon.start("-c", line, stdin=subprocess.PIPE) as interrupted,
        cordon.start("-c", line, stdin=subprocess.PIPE) as spared,
    ):
        assert interrupted.stdout.readline() == spared.stdout.readline() == "ready\n"
        interrupted.send_signal(signal.SIGINT)
        assert interrupted.wait(timeout=30) == 128 + signal.SIGINT
        assert spared.communicate("alive\n", timeout=30) == ("alive\n", "")
    assert eventually(lambda: not containers_of(cordon), seconds=5)
