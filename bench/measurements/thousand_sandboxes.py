"""The threads and inotify instances of one process with 1,000 guarded sandboxes, 200 of them running a command."""

import json
import sys

from bench.harness import REPOSITORY, Bench, Result, Series

TARGETS = {
    "library": ("the library's threads", 16),
    "asyncio": ("threads with asyncio's", 16),
    "inotify": ("inotify instances", 1),
}


def measure(bench: Bench) -> list[Result]:
    bench.output("git", "init", "-q")
    library = f"CORDON_LIBRARY={bench.build.resolve() / 'lib/libcordon.so'}"
    package = f"PYTHONPATH={REPOSITORY / 'bindings/python'}"
    host = str(REPOSITORY / "bench/thousand_sandboxes.py")
    counts = json.loads(bench.output("env", library, package, sys.executable, host))
    # Quartiles need two samples, and a count is exact.
    return [
        Result(
            f"1,000 sandboxes, {label}",
            "at most",
            Series("cordon", [counts[name]] * 2),
            Series("the target", [target] * 2),
            ratio_target=1,
        )
        for name, (label, target) in TARGETS.items()
    ]
