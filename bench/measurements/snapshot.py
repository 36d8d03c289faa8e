"""A snapshot of a running sandbox and 100 starts from it, against `docker commit` and 100 `docker run`."""

import secrets
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from bench.containers import IMAGE, Namespace, cordon_options, root_folder
from bench.harness import Bench, Result, interleave

ROUNDS = 3
STARTS = 100
TARGET = 0.05
# The task's set-up writes 10 MB in 100 files, and each start fails unless it finds the last.
SET_UP = ["/bin/busybox", "cp", "-r", "/data/0", "/task"]
CHECK = ["/bin/busybox", "test", "-s", "/task/99"]


def fresh_name() -> str:
    return f"cordon-bench-{secrets.token_hex(6)}"


def with_cordon(space: Namespace, cordon: str) -> float:
    name = fresh_name()
    with ExitStack() as cleanup:
        space.output(cordon, "start", name, *cordon_options(IMAGE))
        cleanup.callback(space.output, cordon, "stop", name)
        space.output(cordon, "exec", name, "--", *SET_UP)
        snapshot = space.milliseconds([cordon, "snapshot", name, name])
        run = [cordon, "run", *cordon_options(name), "--", *CHECK]
        return snapshot + sum(space.milliseconds(run) for _ in range(STARTS))


def with_docker(bench: Bench, image: str) -> float:
    name = fresh_name()
    with ExitStack() as cleanup:
        bench.output("docker", "run", "-di", "--network", "none", "--name", name, image, "/bin/busybox", "cat")
        cleanup.callback(bench.output, "docker", "rm", "--force", name)
        bench.output("docker", "exec", name, *SET_UP)
        commit = bench.milliseconds(["docker", "commit", name, name])
        cleanup.callback(bench.output, "docker", "rmi", name)
        return commit + sum(bench.milliseconds(bench.docker_run(name, *CHECK)) for _ in range(STARTS))


def import_into_docker(bench: Bench, root: Path) -> str:
    archive, image = str(bench.scratch / "root.tar"), fresh_name()
    bench.output("tar", "-cf", archive, "-C", str(root), ".")
    bench.output("docker", "import", archive, image)
    bench.cleanup.callback(bench.output, "docker", "rmi", image)
    return image


def measure(bench: Bench) -> list[Result]:
    root = root_folder(bench.scratch / "root", 50)
    contenders: dict[str, Callable[[], float]] = {}
    for who, each in bench.users.items():
        space = Namespace(bench, each)
        space.output(each.cordon, "image", "import", str(root), IMAGE)
        contenders[who] = partial(with_cordon, space, each.cordon)
    contenders["docker commit and run"] = partial(with_docker, bench, import_into_docker(bench, root))
    *ours, peer = interleave(contenders, ROUNDS)
    return [
        Result(f"snapshot and {STARTS} starts, {each.name}", "ms", each, peer, ratio_target=TARGET) for each in ours
    ]
