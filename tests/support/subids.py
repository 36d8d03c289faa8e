"""Gives a test's ordinary user an account and subordinate ids, in a mount namespace that only its programs enter."""

import os
import shutil
import subprocess
from pathlib import Path

from support.runner import unavailable

FIRST_SUBORDINATE_ID = 1_500_000_000
ACCOUNT = "cordon-test"

# /etc is covered whole, because the tables may not exist on this machine.
SCRIPT = 'mount -t overlay -o "lowerdir=$0:/etc" overlay /etc && exec "$@"'


def with_subordinate_ids(cordon, count=65536):
    """From now on, all that cordon's user runs sees a range of this many ids. 0 gives an account but no range."""
    if os.geteuid() != 0 or not shutil.which("newuidmap"):
        unavailable("a private /etc/subuid needs root, and newuidmap from the package uidmap")
    user = cordon.user
    tables = cordon.root / "etc-of-test"
    tables.mkdir(exist_ok=True)
    entry = f"{ACCOUNT}:x:{user.uid}:{user.gid}::{cordon.home}:/bin/sh\n"
    (tables / "passwd").write_text(Path("/etc/passwd").read_text() + entry)
    for name in ["subuid", "subgid"]:
        (tables / name).write_text(f"{ACCOUNT}:{FIRST_SUBORDINATE_ID}:{count}\n" if count else "")
    groups = ",".join(map(str, user.credentials.get("extra_groups", [])))
    become = [f"--reuid={user.uid}", f"--regid={user.gid}", f"--groups={groups}" if groups else "--clear-groups"]
    cordon.launcher = [shutil.which("unshare"), "-m", "/bin/sh", "-c", SCRIPT, tables, shutil.which("setpriv"), *become]
    return cordon


def owners_on_host(folder):
    """The uids that own anything in a folder."""
    found = subprocess.run(["find", folder, "-printf", "%U\n"], capture_output=True, text=True, check=True)
    return set(map(int, found.stdout.split()))
