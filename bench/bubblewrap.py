"""bubblewrap's command line: the short one that people write, and one with the mounts that cordon plans."""

import json
import secrets
from pathlib import Path

from bench.harness import Bench

KERNEL_MOUNTS = ["--proc", "/proc", "--dev", "/dev", "--ro-bind", "/sys/devices/system", "/sys/devices/system"]


def with_few_mounts(bench: Bench) -> list[str]:
    argv = ["bwrap", "--unshare-all", "--ro-bind", "/usr", "/usr", "--ro-bind", "/etc", "/etc"]
    for link in filter(Path.is_symlink, map(Path, ["/bin", "/lib", "/lib64"])):
        argv += ["--symlink", str(link.readlink()), str(link)]
    workspace = str(bench.workspace)
    return [*argv, "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--bind", workspace, workspace]


def with_same_mounts(bench: Bench, *options: str) -> list[str]:
    plan = json.loads(bench.output(bench.cordon, "explain", "--backend", "native", "--json", *options))
    argv = ["bwrap", "--unshare-all", *KERNEL_MOUNTS]
    for mount in plan["mounts"]:
        target = mount["target"]
        if mount["kind"] == "bind":
            argv += ["--bind" if mount["writable"] else "--ro-bind", mount["source"], target]
        elif mount["kind"] == "link":
            argv += ["--symlink", mount["source"], target]
        elif mount["kind"] in {"scratch", "empty"}:
            argv += ["--tmpfs", target]
        else:
            stand_in = bench.scratch / secrets.token_hex(6)
            stand_in.touch()
            argv += ["--ro-bind", str(stand_in), target]
    return argv
