"""`cordon cp` of many small files into and out of a named sandbox, against `cp -r` on the same file system.

That is a tmpfs, where `cp -r` is fastest. A disk that discards freed blocks can take minutes to remove the copies.
"""

import os
import random
import shutil
import tempfile
from functools import partial
from pathlib import Path

from bench.harness import Bench, BenchError, Result, interleave

FOLDERS = 500
FILES_IN_EACH = 100
LARGEST = 2000
ROUNDS = 3
TARGET = 2.0
BACKENDS = {"native": "native", "docker": "Docker"}

Contents = dict[str, bytes]


def write_tree(top: Path) -> Contents:
    chance = random.Random(0)
    contents: Contents = {}
    for number in range(FOLDERS):
        folder = f"{number // 20}/{number % 20}"
        (top / folder).mkdir(parents=True)
        for name in (f"{folder}/{index}.c" for index in range(FILES_IN_EACH)):
            contents[name] = chance.randbytes(chance.randrange(LARGEST))
            (top / name).write_bytes(contents[name])
    return contents


def read_tree(top: Path) -> Contents:
    contents: Contents = {}
    start = len(str(top)) + 1
    for folder, _, names, fd in os.fwalk(top):
        for name in names:
            file = os.open(name, os.O_RDONLY, dir_fd=fd)
            contents[f"{folder[start:]}/{name}"] = os.read(file, LARGEST)
            os.close(file)
    return contents


def timed_copy(bench: Bench, wanted: Contents, argv: list[str], prefix: str = "") -> float:
    copy = bench.workspace / "copy"
    milliseconds = bench.milliseconds([*argv, f"{prefix}{copy}"])
    if read_tree(copy) != wanted:
        raise BenchError(f"{' '.join(argv)} made a wrong copy")
    shutil.rmtree(copy)
    return milliseconds


def measure(bench: Bench) -> list[Result]:
    memory = Path(bench.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="cordon-bench-", dir="/dev/shm")))
    bench.workspace = memory / "workspace"
    bench.env["XDG_STATE_HOME"] = str(memory / "state")
    source = bench.workspace / "source"
    copy = partial(timed_copy, bench, write_tree(source))
    contenders = {"cp -r": partial(copy, ["cp", "-r", str(source)])}
    for backend, shown in BACKENDS.items():
        bench.output(bench.cordon, "start", backend, "--backend", backend, "--policy", "workspace-write")
        bench.cleanup.callback(bench.output, bench.cordon, "stop", backend)
        contenders[f"in, {shown}"] = partial(copy, [bench.cordon, "cp", str(source)], f"{backend}:")
        contenders[f"out, {shown}"] = partial(copy, [bench.cordon, "cp", f"{backend}:{source}"])
    peer, *ours = interleave(contenders, ROUNDS)
    files = FOLDERS * FILES_IN_EACH
    return [Result(f"cp of {files:,} files {each.name}", "ms", each, peer, ratio_target=TARGET) for each in ours]
