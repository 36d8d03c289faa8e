"""A sandbox costs nothing between commands, and its limits hold again as soon as one starts."""

import json
import re
import time
from pathlib import Path

import pytest

from support.leftovers import eventually
from support.named import listed, started

HOG = "python3 -c \"block = b'x' * (160 << 20); import time; time.sleep(15)\""


@pytest.fixture
def native(make_cordon, user):
    return make_cordon(user, "native")


def threads_below(pid):
    for thread in Path(f"/proc/{pid}/task").iterdir():
        yield thread
        for child in (thread / "children").read_text().split():
            yield from threads_below(child)


def wake_ups(keeper):
    try:
        statuses = "".join((thread / "status").read_text() for thread in threads_below(keeper))
    except OSError:
        return None
    return sum(map(int, re.findall(r"ctxt_switches:\s+(\d+)", statuses)))


def stays_asleep(cordon, seconds):
    """Whether no thread of the keeper, the monitor, PID 1 or an exec helper runs in that time."""
    keeper = listed(cordon)[0]["pid"]
    before = wake_ups(keeper)
    time.sleep(seconds)
    return before is not None and wake_ups(keeper) == before


def test_an_idle_sandbox_never_wakes_and_its_limits_hold_afterwards(native):
    with started(native, "--memory", "64M", "--cpus", "1") as execute:
        execute("--", "true", check=True)
        eventually(lambda: stays_asleep(native, 1.2))
        assert json.loads(execute("--json", "-c", HOG).stdout)["outcome"] == "out_of_memory"
        execute("--", "python3", "-c", "block = b'x' * (16 << 20)", check=True)


def test_a_background_process_that_wakes_up_is_still_held_to_the_memory_limit(native):
    with started(native, "--memory", "64M") as execute:
        execute("-c", f"(sleep 1; {HOG}; echo $? >/tmp/status) >/dev/null 2>&1 &", check=True)
        time.sleep(2)  # an exec would wake the supervisor
        assert eventually(lambda: execute("--", "cat", "/tmp/status").stdout) == "137\n"


def test_sleeping_background_processes_are_sampled_ever_less_often(native):
    with started(native, "--memory", "4G", "--cpus", "1") as execute:
        execute("-c", "sleep 60 >/dev/null 2>&1 &", check=True)
        eventually(lambda: stays_asleep(native, 0.15))
