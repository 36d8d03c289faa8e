"""The time of `cordon_execute` of `true` in a fresh sandbox from a pool, against posix_spawn of the same shell line."""

from bench.harness import Bench, Result, interleave

WARM_UP = 3
TARGET = 2.5
# Rounds, and the microseconds of rest before each sample.
BACKENDS = {"native": (201, 20_000), "docker": (61, 200_000)}


def measure_on(bench: Bench, backend: str, rounds: int, rest: int) -> Result:
    output = bench.output(bench.compiled("pooled_command"), backend, str(rounds + WARM_UP), str(rest))
    pairs = [line.split() for line in output.splitlines()]
    inside = (float(pair[0]) for pair in pairs)
    bare = (float(pair[1]) for pair in pairs)
    ours, peer = interleave({"cordon_execute": inside.__next__, "posix_spawn": bare.__next__}, rounds, WARM_UP)
    return Result(f"fresh sandbox from a pool, {backend}", "ms", ours, peer, ratio_target=TARGET)


def measure(bench: Bench) -> list[Result]:
    return [measure_on(bench, backend, *how) for backend, how in BACKENDS.items()]
