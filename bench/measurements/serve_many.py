"""`cordon serve` with 1,000 sandboxes: a command's time beside a server with 10, its threads, and its memory."""

from bench.harness import Bench, Result, Series
from bench.served import sample

MANY, FEW = 1000, 10
ROUNDS = 101
TIME_TARGET, THREAD_TARGET, MEGABYTE_TARGET = 1.2, 32, 1
SAMPLER = """
from contextlib import ExitStack

def sample(counts, rounds):
    with ExitStack() as stack:
        pids, last = {}, {}
        for count in counts:
            pids[count] = stack.enter_context(served("--state", f"with-{count}", "--max-memory", "1000000G"))
            for _ in range(count):
                last[count] = Sandbox.create(timeout=3600)
                echo(last[count])
        commands = {count: lambda count=count: timed(lambda: echo(last[count])) for count in counts}
        times = [each.samples for each in interleave(commands, rounds, warm_up=5)]
        threads = [[len(os.listdir(f"/proc/{pids[count][1]}/task")) for _ in range(3)] for count in counts]
        memory = [[megabytes(family(pids[count][0])) / count for _ in range(3)] for count in counts]
    return times + threads + memory
"""


def measure(bench: Bench) -> list[Result]:
    samples = sample(bench, SAMPLER, [MANY, FEW], ROUNDS)
    series = [Series(f"{count} sandboxes", each) for count, each in zip([MANY, FEW] * 3, samples, strict=True)]
    return [
        Result("a command through a busy server", "ms", series[0], series[1], ratio_target=TIME_TARGET),
        Result("the server's threads", "threads", series[2], series[3], value_target=THREAD_TARGET),
        Result("the server's memory for each idle sandbox", "MB", series[4], series[5], value_target=MEGABYTE_TARGET),
    ]
