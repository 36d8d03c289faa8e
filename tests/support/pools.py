"""Runs a Python script that can tell when a pool is ready, and whether a run came from it."""

import textwrap

from support.python import script

PRELUDE = """
import json, logging, subprocess
from concurrent.futures import ThreadPoolExecutor

lines = []

class Keep(logging.Handler):
    def emit(self, record):
        lines.append(record.getMessage())

logging.getLogger("cordon").addHandler(Keep())
logging.getLogger("cordon").setLevel(logging.DEBUG)
runs = 0

def eventually(condition):
    deadline = time.monotonic() + 50
    while not condition():
        assert time.monotonic() < deadline, lines
        time.sleep(0.005)

def await_ready(count):
    "Until that many have been made in all."
    eventually(lambda: sum("waits in the pool" in line for line in lines) >= count)

def was_ready(result):
    return any(f"sandbox {result.report['id']} was ready" in line for line in lines)

def run_when_ready(manager, command, change):
    global runs
    runs += 1
    await_ready(runs)
    change()
    return manager.run(command)

def from_pool(manager, command):
    result = run_when_ready(manager, command, lambda: None)
    assert was_ready(result), lines
    return result

def after(change, manager, command):
    "With a pool of one: makes the change while a sandbox waits, which the run then must not get."
    result = run_when_ready(manager, command, change)
    assert not was_ready(result), lines
    return result

def helpers():
    "The living processes below this one."
    found = [os.getpid()]
    for pid in found:
        with contextlib.suppress(OSError):
            for task in pathlib.Path(f"/proc/{pid}/task").iterdir():
                found += map(int, (task / "children").read_text().split())
    return [pid for pid in found[1:] if is_running(pid)]

def is_running(pid):
    with contextlib.suppress(OSError):
        return pathlib.Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
"""


def pooled(cordon, source, *arguments, **options):
    return script(cordon, PRELUDE + textwrap.dedent(source), *arguments, **options)
