"""Runs cordon, Podman and runc on one image, with private storage, state and subordinate ids. It needs root."""

import json
import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from bench.harness import Bench, BenchError

IMAGE = "localhost/cordon-bench"
FILE_BYTES = 100_000
PODMAN_CONFIG = """
[containers]
cgroups = "disabled"
default_ulimits = []
[engine]
runtime = "crun"
cgroup_manager = "cgroupfs"
events_logger = "file"
"""
PRIVATE = """
mount -t overlay -o "lowerdir=$0:/etc" overlay /etc
for private in /run /var/lib /var/cache /dev/shm; do mount -t tmpfs tmpfs $private; done
"""
# The peers can make no cgroup, which saves them time. crun refuses a machine that mounts both versions of cgroups.
NO_CGROUPS = """
if mountpoint -q /sys/fs/cgroup/unified; then umount /sys/fs/cgroup/unified; fi
for cgroups in $(findmnt -Rrno TARGET /sys/fs/cgroup); do mount -o remount,bind,ro $cgroups; done
"""


def root_folder(path: Path, megabytes: int) -> Path:
    """Busybox, and files of 100 kB up to that size."""
    busybox = shutil.which("busybox")
    if not busybox:
        raise BenchError("busybox is missing; run scripts/install-deps.sh bench")
    for name in ["bin", "dev", "etc", "proc", "sys", "tmp"]:
        (path / name).mkdir(parents=True)
    shutil.copy(busybox, path / "bin/busybox")
    (path / "bin/true").symlink_to("busybox")
    content = os.urandom(FILE_BYTES)
    for number in range(megabytes * 1_000_000 // FILE_BYTES):
        (folder := path / f"data/{number // 100}").mkdir(parents=True, exist_ok=True)
        (folder / str(number)).write_bytes(content)
    return path


class Namespace:
    """A mount and PID namespace. Its end ends whatever a peer left running, such as Podman's pause process."""

    def __init__(self, host: Bench, bench: Bench, script: str = "") -> None:
        if os.geteuid() != 0:
            raise BenchError("private storage and subordinate ids for the peers need root")
        self.host, self.stopwatch = host, bench.compiled("stopwatch")
        tables = bench.scratch / "etc"
        if not tables.exists():
            tables.mkdir()
            account = f"cordon-bench:x:{bench.uid}:{bench.uid}::{bench.scratch}:/bin/sh\n" if bench.uid else ""
            (tables / "passwd").write_text(Path("/etc/passwd").read_text() + account)
            for name in ["subuid", "subgid"]:
                (tables / name).write_text("cordon-bench:1500000000:65536\n")
        unshare = ["unshare", "--mount", "--pid", "--mount-proc", "--kill-child"]
        script = f"{PRIVATE}{script}echo ready; exec sh -c 'cat; :'"
        holder = host.cleanup.enter_context(host.start([*unshare, "sh", "-ec", script, str(tables)], subprocess.PIPE))
        if not holder.stdout or not holder.stdout.readline():
            host.finish(holder)
        links = f"/proc/{holder.pid}/ns"
        self.prefix = ["nsenter", f"--mount={links}/mnt", f"--pid={links}/pid_for_children"]
        if bench.uid:
            self.prefix += ["setpriv", f"--reuid={bench.uid}", f"--regid={bench.uid}", "--clear-groups"]
        (runtime := bench.scratch / "run").mkdir(mode=0o700, exist_ok=True)
        bench.own(runtime)
        variables = {name: bench.env[name] for name in ["PATH", "XDG_CONFIG_HOME", "XDG_STATE_HOME"]}
        variables |= {"HOME": str(bench.scratch), "XDG_RUNTIME_DIR": str(runtime)}
        variables["CONTAINERS_CONF"] = str(bench.scratch / "containers.conf")
        self.prefix += ["env", "-i", "-C", str(bench.workspace), *(f"{name}={to}" for name, to in variables.items())]

    def output(self, *argv: str) -> str:
        return self.host.output(*self.prefix, *argv)

    def milliseconds(self, argv: Sequence[str]) -> float:
        return float(self.output(self.stopwatch, *argv))


def cordon_options(image: str) -> list[str]:
    return ["--backend", "native", "--policy", "container", "--no-network", "--pull", "never", "--image", image]


def cordon_run(space: Namespace, bench: Bench, root: Path, name: str = IMAGE) -> list[str]:
    space.output(bench.cordon, "image", "import", str(root), name)
    return [bench.cordon, "run", *cordon_options(name), "--", "/bin/true"]


def podman_run(space: Namespace, bench: Bench, root: Path) -> list[str]:
    (bench.scratch / "containers.conf").write_text(PODMAN_CONFIG)
    places = ["--root", f"{bench.scratch}/podman", "--runroot", f"{bench.scratch}/run/podman"]
    podman = ["podman", *places, "--storage-driver", "overlay"]
    space.output("tar", "-cf", archive := f"{bench.scratch}/root.tar", "-C", str(root), ".")
    space.output(*podman, "import", archive, IMAGE)
    return [
        *podman,
        "run",
        "--rm",
        "--network",
        "none",
        "--pull",
        "never",
        "--name",
        "cordon-bench",
        IMAGE,
        "/bin/true",
    ]


def runc_run(space: Namespace, bench: Bench, root: Path) -> list[str]:
    """Its root is a plain writable folder, so it is spared the private copy that the others make."""
    bundle = bench.scratch / "bundle"
    shutil.copytree(root, bundle / "rootfs", symlinks=True)
    bench.own(bundle)
    space.output("runc", "spec", "--bundle", str(bundle), *(["--rootless"] if bench.uid else []))
    spec = json.loads((bundle / "config.json").read_text())
    spec["process"] |= {"terminal": False, "args": ["/bin/true"]}
    spec["root"]["readonly"] = False
    spec["linux"].pop("resources", None)
    if {"type": "network"} not in spec["linux"]["namespaces"]:
        spec["linux"]["namespaces"].append({"type": "network"})
    (bundle / "config.json").write_text(json.dumps(spec))
    runc = ["runc", "--rootless", "true", "--root", f"{bench.scratch}/run/runc"]
    return [*runc, "run", "--bundle", str(bundle), "cordon-bench"]
