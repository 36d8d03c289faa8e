"""The time of a whole run of `true` on an image of 2 GB, against one of 50 MB."""

from functools import partial

from bench.containers import Namespace, cordon_run, root_folder
from bench.harness import Bench, Result, interleave

ROUNDS = 51
TARGET = 1.1
MEGABYTES = {"2 GB": 2000, "50 MB": 50}


def measure(bench: Bench) -> list[Result]:
    roots = {name: root_folder(bench.scratch / f"root-{size}", size) for name, size in MEGABYTES.items()}
    results = []
    for who, each in bench.users.items():
        space = Namespace(bench, each)
        runs = {name: cordon_run(space, each, root, f"cordon-bench-{root.name}") for name, root in roots.items()}
        large, small = interleave({name: partial(space.milliseconds, run) for name, run in runs.items()}, ROUNDS, 2)
        results.append(Result(f"start of a large image, {who}", "ms", large, small, ratio_target=TARGET))
    return results
