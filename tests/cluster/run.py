"""Keeps a one-node Kubernetes cluster for as long as it is wanted, and leaves nothing of it behind.

`python3 -m cluster.run COMMAND...` runs a command with CORDON_TEST_CLUSTER naming the cluster's folder.
With no command, it prints that folder once a pod can start, and keeps the cluster until its input closes.
"""

import contextlib
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from cluster.files import CNI_PLUGINS, NODE_ADDRESS, make_files
from cluster.node import Node

PROGRAMS = Path(os.environ.get("CORDON_TEST_KUBERNETES_BIN", Path(__file__).parents[2] / ".venv/kubernetes/bin"))
SEARCH_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
START_SECONDS = 400
CGROUPS = Path("/sys/fs/cgroup")
NAMESPACES = ["--net", "--mount", "--pid", "--uts", "--ipc", "--cgroup"]


def problem():
    """Why this machine cannot have the cluster, or None."""
    if os.geteuid() != 0:
        return "the test cluster needs root"
    if not (PROGRAMS / "kubelet").exists():
        return "Kubernetes is not installed; scripts/install-deps.sh test installs it if micromamba is on PATH"
    needed = ["containerd", "ctr", "runc", "busybox", "ip", "nsenter", str(CNI_PLUGINS / "bridge")]
    if missing := [name for name in needed if not shutil.which(name, path=SEARCH_PATH)]:
        return f"the test cluster needs {', '.join(missing)}"
    if (CGROUPS / "cgroup.controllers").exists():
        return "the test cluster needs cgroup v1: on v2 it cannot have controllers beneath the cgroup of the tests"
    return None


def remove_cgroup(top):
    """Whatever is in it is the cluster's, and is already dying with the node's first process."""
    deadline = time.monotonic() + 60
    while top.exists():
        for folder, _, _ in os.walk(top, topdown=False):
            with contextlib.suppress(OSError):
                if (freezer := Path(folder, "freezer.state")).exists():
                    freezer.write_text("THAWED")
                os.rmdir(folder)
        if top.exists():
            assert time.monotonic() < deadline, f"{top} is still in use"
            time.sleep(0.05)


def make_cgroups(name, cleanup):
    """One in each hierarchy, beneath this process's own, whose limits therefore hold."""
    made = []
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, own = line.split(":", 2)
        hierarchy = CGROUPS / (controllers.removeprefix("name=") or "unified")
        if not hierarchy.exists():
            continue
        cgroup = hierarchy / own.lstrip("/") / name
        cgroup.mkdir()
        cleanup.callback(remove_cgroup, cgroup)
        for setting in ["cpuset.cpus", "cpuset.mems"] if controllers == "cpuset" else []:
            (cgroup / setting).write_text((cgroup.parent / setting).read_text())
        # Otherwise all of the cluster's programs together would weigh as much as one busy test.
        if "cpu" in controllers.split(","):
            (cgroup / "cpu.shares").write_text(str(6 * 1024))
        made.append(cgroup)
    return made


def start_node(folder, cgroups, cleanup):
    """The cgroups are joined first, to become the roots of the new cgroup namespace."""

    def join():
        for cgroup in cgroups:
            (cgroup / "cgroup.procs").write_text("0")

    argv = ["setpriv", "--pdeathsig=KILL", "unshare", *NAMESPACES, "--kill-child", "--mount-proc"]
    argv += [Path(__file__).with_name("node.sh"), NODE_ADDRESS, PROGRAMS.resolve()]
    env = {"PATH": f"{folder}/programs/{PROGRAMS.resolve().name}:{SEARCH_PATH}"}
    with (folder / "node.log").open("w") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        process = subprocess.Popen(argv, cwd=folder, env=env, preexec_fn=join, **streams)
    cleanup.callback(process.wait)
    cleanup.callback(process.kill)
    return process


def is_ready(node):
    state = node.call("GET", f"/api/v1/nodes/{node.name}", check=False)
    if not state or state["spec"].get("taints"):
        return False
    return any((each["type"], each["status"]) == ("Ready", "True") for each in state["status"]["conditions"])


def bring_up(folder, process):
    deadline = time.monotonic() + START_SECONDS

    def wait_for(what, condition):
        while True:
            with contextlib.suppress(OSError):
                if condition():
                    return
            if select.select([sys.stdin], [], [], 0.1)[0]:
                sys.exit()
            if process.poll() is not None or (folder / "ended").exists() or time.monotonic() > deadline:
                logs = [f"{log.name}:\n{log.read_text(errors='replace')[-1500:]}" for log in folder.glob("*.log")]
                sys.exit("\n".join([*logs, f"the test cluster failed while waiting for {what}"]))

    wait_for("its namespaces", (folder / "namespaces-ready").exists)
    (folder / "pid").write_bytes(subprocess.check_output(["pgrep", "--parent", str(process.pid)]))
    node = Node(folder)
    wait_for("containerd", lambda: node.ctr("version", check=False).returncode == 0)
    for image in ["pause", "busybox"]:
        node.ctr("images", "import", folder / f"{image}.tar")
    wait_for("the API server", lambda: node.call("GET", "/readyz", check=False))
    (folder / "api-ready").touch()
    wait_for("the node", lambda: is_ready(node))
    account = "/api/v1/namespaces/default/serviceaccounts/default"
    wait_for("the controllers", lambda: node.call("GET", account, check=False))


def keep():
    for ending in [signal.SIGTERM, signal.SIGHUP]:
        signal.signal(ending, lambda *_: sys.exit())
    os.umask(0o022)
    with contextlib.ExitStack() as cleanup:
        # The node hides /run and /var, where TMPDIR may lie.
        folder = Path(tempfile.mkdtemp(prefix="cordon-cluster-", dir="/tmp"))
        cleanup.callback(shutil.rmtree, folder)
        make_files(folder)
        bring_up(folder, start_node(folder, make_cgroups(folder.name, cleanup), cleanup))
        print(folder, flush=True)
        sys.stdin.read()


@contextlib.contextmanager
def running():
    """Yields the folder. The keeper has a session of its own, so it cleans up however this process ends."""
    argv = [sys.executable, "-m", "cluster.run"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(argv, cwd=Path(__file__).parents[1], text=True, start_new_session=True, **pipes) as keeper:
        first = keeper.stdout.readline()
        if not first.startswith("/tmp/cordon-cluster-"):
            raise RuntimeError(first + keeper.stdout.read())
        yield Path(first.strip())
        complaint, _ = keeper.communicate()
        assert keeper.returncode == 0, complaint


def main(command):
    if reason := problem():
        sys.exit(reason)
    if not command:
        return keep()
    with running() as folder:
        return subprocess.call(command, env=os.environ | {"CORDON_TEST_CLUSTER": str(folder)})


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
