"""Runs libFuzzer targets: run.py BUILD CPU_SECONDS [TARGET...]. Corpora and findings are kept in BUILD/corpus."""

import functools
import math
import os
import re
import resource
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from fuzz.seeds import SEEDS


def fuzz(build, target, corpus, *options):
    """Gives the exit status and what it printed."""
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(SEEDS[target]):
        (corpus / f"seed-{number}").write_bytes(seed)
    with tempfile.TemporaryDirectory(prefix="cordon-fuzz-", dir="/dev/shm") as scratch:
        env = {"CORDON_FUZZ_SCRATCH": scratch, "HOME": scratch, "PATH": os.defpath}
        argv = [build / f"fuzz/fuzz_{target}", corpus, "-max_len=4096", "-timeout=25", "-print_final_stats=1"]
        argv += [f"-artifact_prefix={corpus}-", *options]
        done = subprocess.run(argv, cwd=scratch, env=env, capture_output=True, errors="replace", check=False)
    return done.returncode, done.stderr


def cpu_seconds_of_children():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def passes(build, seconds, target):
    """libFuzzer counts by the clock, so on a busy machine it gets more turns. One process runs one target at a time."""
    start, inputs, edges = cpu_seconds_of_children(), 0, 0
    while (spent := cpu_seconds_of_children() - start) < seconds:
        status, log = fuzz(build, target, build / "corpus" / target, f"-max_total_time={math.ceil(seconds - spent)}")
        if status != 0:
            print(log[-5000:], flush=True)
            return False
        count, edges = re.search(r"#(\d+)\s+DONE\s+cov: (\d+)", log).groups()
        inputs += int(count)
    print(f"{target}: {inputs} inputs, {edges} edges, {spent:.0f} CPU seconds", flush=True)
    return True


def main():
    build, seconds, targets = Path(sys.argv[1]).resolve(), int(sys.argv[2]), sys.argv[3:] or list(SEEDS)
    with ProcessPoolExecutor(int(os.environ.get("FUZZ_JOBS", len(os.sched_getaffinity(0))))) as pool:
        return int(not all(list(pool.map(functools.partial(passes, build, seconds), targets))))


if __name__ == "__main__":
    sys.exit(main())
