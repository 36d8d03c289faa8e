"""With no cgroup, limits hold however memory or CPU time is used, and shared memory counts once."""

import json
import os
import subprocess

import pytest

from support.long_lived import SUFFIX
from support.named import started
from support.runner import ORDINARY_UID, REPOSITORY, User, unavailable

HOLD = (REPOSITORY / "tests/programs/hold_memory.py").read_text()
WAYS = ["memfd", "memfd_in_flight", "undumpable_memfd", "segments", "queues", "empty_files", "page_tables"]
WAYS += ["unix_sockets", "closed_senders", "tcp_sockets", "pipes", "mapping", "dropped_pages", "trimmed_mappings"]
WAYS += ["filled_by_ended_children", "filled_by_ignored_children"]
SHARING = ["forked_workers", "memfd_mapped_twice", "mapped_scratch_file", "package_tree", "sparse_mapping"]


@pytest.fixture
def supervised(request, make_cordon):
    if os.geteuid() != 0:
        unavailable("only root can become a user who is known to have no cgroup")
    return make_cordon(User(ORDINARY_UID, ORDINARY_UID), getattr(request, "param", "native"))


def hold(way, megabytes, seconds):
    return ["--", "python3", "-IS", "-c", HOLD, way, str(megabytes), str(seconds)]


@pytest.mark.parametrize(
    ("supervised", "way"),
    [("native", way) for way in WAYS] + [(f"native{SUFFIX}", way) for way in ["memfd_in_flight", "unix_sockets"]],
    indirect=["supervised"],
)
def test_memory_counts_however_it_is_held(supervised, way):
    """It asks for far more than the limit, since shared memory that other tests free lowers the estimate."""
    report = supervised.report("--memory", "32M", *hold(way, 400, 15))
    assert (report["outcome"], report["stdout"]) == ("out_of_memory", ""), report["stderr"]


@pytest.mark.parametrize("way", WAYS)
def test_the_same_memory_can_be_held_under_a_larger_limit(supervised, way):
    done = supervised.run("--memory", "512M", *hold(way, 60, 0.25))
    assert (done.returncode, done.stdout, done.stderr) == (0, "held\n", "")


@pytest.mark.parametrize(("is_dumpable", "limit", "fits"), [(1, "128M", False), (0, "128M", False), (1, "1G", True)])
def test_many_small_processes_are_killed_until_they_fit(supervised, is_dumpable, limit, fits):
    """The children take their memory together. At most 25 of them fit in the smaller limit."""
    crowd = f"""
import ctypes, os, time
ctypes.CDLL(None).prctl(4, {is_dumpable}, 0, 0, 0)
start, go = os.pipe()
filled, filling = os.pipe()
for _ in range(80):
    if os.fork() == 0:
        os.close(go)
        os.read(start, 1)
        block = b"x" * (5 << 20)
        os.close(filling)
        time.sleep(60)
os.close(filling)
os.close(go)
os.read(filled, 1)
for _ in range({0 if fits else 55}):
    os.wait()
time.sleep(0.25)
print("fits")
"""
    done = supervised.run("--memory", limit, "--timeout", "20s", "--", "python3", "-IS", "-c", crowd)
    assert ("--memory" not in done.stderr) == fits
    assert (done.returncode, done.stdout) == (0, "fits\n") or (not fits and done.returncode == 137)


@pytest.mark.parametrize("way", SHARING)
def test_shared_memory_counts_once(supervised, way):
    done = supervised.run("--memory", "128M", *hold(way, 80, 0.5))
    assert (done.returncode, done.stdout, done.stderr) == (0, "held\n", "")


def test_a_large_mapping_is_not_charged_with_what_other_programs_take(supervised):
    busy = """
import mmap, select, time
shared = mmap.mmap(-1, 1 << 30)
shared.write(b"x" * (10 << 20))
print("mapped", flush=True)
while not select.select([0], [], [], 0)[0]:
    pass
time.sleep(0.3)
print("held")
"""
    arguments = ["--memory", "64M", "--", "python3", "-IS", "-c", busy]
    with supervised.start(*arguments, stdin=subprocess.PIPE) as process:
        assert process.stdout.readline() == "mapped\n"
        with open(os.memfd_create("outside"), "wb") as outside:
            os.posix_fallocate(outside.fileno(), 0, 256 << 20)
            assert process.communicate("done", timeout=30) == ("held\n", "")


def test_a_shell_that_meets_the_limit_on_processes_and_ends_at_once_is_told_which_limit(supervised):
    line = "for i in $(seq 12); do sleep 9 & done"
    assert "raise --pids" in supervised.run("--pids", "8", "-c", line).stderr
    assert supervised.run("--pids", "20", "-c", line, check=True).stderr == ""


def test_scratch_space_with_no_size_of_its_own_counts(supervised):
    line = "head -c 60M /dev/zero > /tmp/file; sleep 15"
    assert supervised.report("--memory", "32M", "--tmp-size", "0", "-c", line)["outcome"] == "out_of_memory"


@pytest.mark.parametrize("way", ["segments", "empty_files"])
def test_a_named_sandbox_recovers_from_memory_that_outlasts_its_process(supervised, way):
    with started(supervised, "--backend", "native", "--memory", "32M"):
        assert json.loads(supervised("exec", "dev", "--json", *hold(way, 60, 15)).stdout)["outcome"] == "out_of_memory"
        assert supervised("exec", "dev", "-c", "sleep 0.3; find /tmp -type f -delete").returncode == 0
        assert supervised("exec", "dev", *hold("memfd", 10, 0.3)).stdout == "held\n"


@pytest.mark.parametrize(("limit", "count", "outcome"), [("300ms", 400, "cpu_time"), ("30s", 5, "exited")])
def test_the_cpu_time_of_children_that_nobody_waits_for_counts(supervised, limit, count, outcome):
    forker = f"""
import os, signal, time
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
for _ in range({count}):
    ended, running = os.pipe()
    if os.fork() == 0:
        while time.process_time() < 0.03:
            pass
        os._exit(0)
    os.close(running)
    os.read(ended, 1)
    os.close(ended)
"""
    assert supervised.report("--cpu-time", limit, "--", "python3", "-IS", "-c", forker)["outcome"] == outcome
