"""The time of a whole run of `true` in a native sandbox under the default policy."""

from functools import partial

from bench.bubblewrap import with_few_mounts, with_same_mounts
from bench.harness import Bench, Result, interleave

ROUNDS = 301
TARGETS = [0.75, 0.5]
FIREJAIL = ["firejail", "--quiet", "--noprofile", "--net=none", "--private", "--seccomp", "--caps.drop=all", "true"]


def measure_as(bench: Bench, who: str) -> list[Result]:
    lines = {
        "cordon run": [bench.cordon, "run", "--backend", "native", "--", "true"],
        "bwrap, short line": [*with_few_mounts(bench), "true"],
        "bwrap, same mounts": [*with_same_mounts(bench), "true"],
    }
    contenders = {name: partial(bench.milliseconds, argv) for name, argv in lines.items()}
    ours, *peers = interleave(contenders, ROUNDS, warm_up=10)
    return [
        Result(f"native start, {who}", "ms", ours, peer, ratio_target=target, is_charted=True)
        for peer, target in zip(peers, TARGETS, strict=True)
    ]


def beside_firejail(bench: Bench) -> Result:
    """By itself, because the kernel's work after firejail would slow whatever came next."""
    cordon = [bench.cordon, "run", "--backend", "native", "--", "true"]
    contenders = {"cordon run": lambda: bench.milliseconds(cordon), "firejail": lambda: bench.milliseconds(FIREJAIL)}
    ours, peer = interleave(contenders, 41, warm_up=2)
    return Result("native start", "ms", ours, peer, is_charted=True)


def measure(bench: Bench) -> list[Result]:
    results = [result for who, each in bench.users.items() for result in measure_as(each, who)]
    return [*results, beside_firejail(bench)]
