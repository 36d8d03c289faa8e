"""The time of a whole run of `true` on an image with a writable root, beside Podman and runc."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench.containers import NO_CGROUPS, Namespace, cordon_run, podman_run, root_folder, runc_run
from bench.harness import Bench, Result, interleave

ROUNDS = 21
ROUNDS_BESIDE_WRITES = 5
PODMAN_TARGET = 0.05
RUNC_TARGET = 0.4
UNWRITTEN_MEGABYTES = 500


def beside_unwritten_data(path: Path, sample: Callable[[], float]) -> float:
    """Unmounting an overlay can flush its whole file system. Each sample gets new data, in case the last one did."""
    with path.open("wb") as file:
        file.writelines([b"x" * 1_000_000] * UNWRITTEN_MEGABYTES)
    try:
        return sample()
    finally:
        path.unlink()


def measure_as(host: Bench, bench: Bench, who: str, root: Path) -> list[Result]:
    ours, theirs = Namespace(host, bench), Namespace(host, bench, NO_CGROUPS)
    quiet: dict[str, Callable[[], float]] = {
        "cordon run": partial(ours.milliseconds, cordon_run(ours, bench, root)),
        "podman run": partial(theirs.milliseconds, podman_run(theirs, bench, root)),
        "runc run": partial(theirs.milliseconds, runc_run(theirs, bench, root)),
    }
    busy = {name: partial(beside_unwritten_data, host.scratch / "unwritten", each) for name, each in quiet.items()}
    results = []
    for name, (cordon, podman, runc) in [
        (f"image start, {who}", interleave(quiet, ROUNDS, warm_up=2)),
        (f"image start beside unwritten data, {who}", interleave(busy, ROUNDS_BESIDE_WRITES)),
    ]:
        results.append(Result(name, "ms", cordon, podman, ratio_target=PODMAN_TARGET))
        results.append(Result(name, "ms", cordon, runc, ratio_target=RUNC_TARGET))
    return results


def measure(bench: Bench) -> list[Result]:
    root = root_folder(bench.scratch / "root", 50)
    return [result for who, each in bench.users.items() for result in measure_as(bench, each, who, root)]
