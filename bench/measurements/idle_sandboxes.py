"""The CPU time that 300 idle named sandboxes use together."""

import json
import time
from contextlib import ExitStack
from pathlib import Path

from bench.harness import Bench, Result, Series
from bench.memory import family

COUNT = 300
ROUNDS = 3
SECONDS = 2
TARGET_PERCENT = 2


def percent_of_a_core(pids: list[int]) -> float:
    threads = [path for pid in pids for path in Path(f"/proc/{pid}/task").glob("*/schedstat")]

    def nanoseconds() -> int:
        return sum(int(path.read_text().split()[0]) for path in threads)

    before, start = nanoseconds(), time.monotonic_ns()
    time.sleep(SECONDS)
    return 100 * (nanoseconds() - before) / (time.monotonic_ns() - start)


def idle_cpu(user: str, bench: Bench) -> Result:
    with ExitStack() as cleanup:
        for number in range(COUNT):
            bench.output(bench.cordon, "start", f"idle-{number}", "--backend", "native")
            cleanup.callback(bench.output, bench.cordon, "stop", f"idle-{number}")
            bench.output(bench.cordon, "exec", f"idle-{number}", "--", "true")
        time.sleep(SECONDS)
        sandboxes = json.loads(bench.output(bench.cordon, "ls", "--json"))["sandboxes"]
        time.sleep(SECONDS)
        pids = [pid for entry in sandboxes for pid in family(entry["pid"])]
        ours = Series(f"{COUNT} sandboxes", [percent_of_a_core(pids) for _ in range(ROUNDS)])
    peer = Series("the target", [TARGET_PERCENT] * ROUNDS)
    return Result(f"idle CPU, as {user}", "% of a core", ours, peer, value_target=TARGET_PERCENT)


def measure(bench: Bench) -> list[Result]:
    return [idle_cpu(user, each) for user, each in bench.users.items()]
