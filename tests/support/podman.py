"""A Podman service of the test's own. It has private storage and no network, and can make no cgroup."""

import shutil
import subprocess
from contextlib import contextmanager

from support.leftovers import eventually
from support.runner import SYSTEM_PATH, unavailable

CONFIG = """
[containers]
cgroups = "disabled"
default_ulimits = []
[engine]
runtime = "crun"
cgroup_manager = "cgroupfs"
events_logger = "file"
"""
# crun refuses a machine that mounts both versions of cgroups, even when it is to use neither.
SCRIPT = """
for private in /run /var/lib /var/cache /dev/shm; do mount -t tmpfs tmpfs $private; done
if mountpoint -q /sys/fs/cgroup/unified; then umount /sys/fs/cgroup/unified; fi
for cgroups in $(findmnt -Rrno TARGET /sys/fs/cgroup); do mount -o remount,bind,ro $cgroups; done
exec podman --storage-driver vfs system service --time 0 unix://$0
"""
NO_LIMITS = ["--memory", "0", "--pids", "0", "--cpus", "0"]


@contextmanager
def podman_service(folder):
    """Yields the variables that reach it. It needs root."""
    if not all(shutil.which(program, path=SYSTEM_PATH) for program in ["podman", "crun"]):
        unavailable("podman and crun are not both installed")
    socket = folder / "podman.sock"
    (folder / "containers.conf").write_text(CONFIG)
    env = {"PATH": SYSTEM_PATH, "HOME": str(folder), "CONTAINERS_CONF": str(folder / "containers.conf")}
    # The end of the PID namespace ends every process that the service started.
    unshare = ["unshare", "--mount", "--net", "--pid", "--mount-proc", "--kill-child"]
    with subprocess.Popen([*unshare, "sh", "-ec", SCRIPT, socket], env=env, stdin=subprocess.DEVNULL) as service:
        try:
            assert eventually(lambda: socket.exists() or service.poll() is not None)
            assert service.poll() is None
            yield {"DOCKER_HOST": f"unix://{socket}"}
        finally:
            service.kill()
