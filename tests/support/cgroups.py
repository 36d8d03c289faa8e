"""Version 1 cgroups beneath the test's own, delegated to a user, so that a test sees only what its runs make."""

import os
import secrets
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from support.leftovers import eventually

CONTROLLERS = ["memory", "pids", "cpu", "cpuacct"]


def own_folders():
    found = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, names, path = line.split(":", 2)
        found |= {name: Path(f"/sys/fs/cgroup/{names}{path}") for name in names.split(",") if name in CONTROLLERS}
    return found


class Delegation:
    def __init__(self, cordon, folders):
        self.cordon = cordon
        self.folders = folders

    def enter(self):
        """For preexec_fn."""
        for folder in self.folders.values():
            (folder / "tasks").write_text("0")

    def children(self):
        return sorted({path for folder in self.folders.values() for path in folder.iterdir() if path.is_dir()})

    def is_idle(self):
        try:
            return not any((path / "tasks").read_text() for path in [*self.folders.values(), *self.children()])
        except OSError:  # a run's cgroup is being removed just now
            return False


@contextmanager
def delegated(cordon, controllers=CONTROLLERS):
    own = own_folders()
    if not all(name in own and os.access(own[name], os.W_OK) for name in controllers):
        pytest.skip("no version 1 cgroup can be made here; `make test-cgroup2` covers version 2")
    name = f"cordon-test-{secrets.token_hex(6)}"
    delegation = Delegation(cordon, {controller: own[controller] / name for controller in controllers})
    try:
        for folder in set(delegation.folders.values()):
            folder.mkdir()
            cordon.user.own(folder)
        yield delegation
        assert eventually(delegation.is_idle)
    finally:
        for folder in [*delegation.children(), *delegation.folders.values()]:
            with suppress(OSError):
                folder.rmdir()
