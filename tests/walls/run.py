"""Builds a copy of cordon with each wall removed in turn, and runs the threat model's tests: run.py BUILD [WALL...]"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from support.runner import REPOSITORY
from support.threat_model import WALL_TESTS, address_of
from walls.removals import REMOVALS


def first_failure(copy, names):
    env = os.environ | {"CORDON_BUILD": str(copy / "build"), "CI": "true"}
    argv = ["pytest", "--quiet", "--exitfirst", "--numprocesses=2", "-k", "not remote", *map(address_of, names)]
    done = subprocess.run(argv, cwd=REPOSITORY, env=env, capture_output=True, text=True, check=False)
    failed = re.search(r"^FAILED \S+::(\S+)", done.stdout, re.MULTILINE)
    if done.returncode and not failed:
        sys.exit(done.stdout + done.stderr)
    return failed and failed[1]


def build(copy):
    env = {name: value for name, value in os.environ.items() if not name.startswith(("MAKE", "MFLAGS"))}
    subprocess.run(["make", "--silent", f"--jobs={os.cpu_count()}", "CFLAGS=-O0 -w"], cwd=copy, env=env, check=True)


def noticed_by(copy, removal):
    path = copy / removal.path
    original = path.read_text()
    path.write_text(original.replace(removal.old, removal.new))
    try:
        build(copy)
        likely = [name for name in WALL_TESTS if removal.likely in name]
        return first_failure(copy, likely) or first_failure(copy, WALL_TESTS)
    finally:
        path.write_text(original)


def main():
    copy = Path(sys.argv[1]).resolve() / "walls"
    shutil.rmtree(copy, ignore_errors=True)
    for folder in ["include", "policies", "proxy", "scripts", "src"]:
        shutil.copytree(REPOSITORY / folder, copy / folder)
    shutil.copy(REPOSITORY / "Makefile", copy)
    build(copy)
    if failure := first_failure(copy, WALL_TESTS):
        sys.exit(f"{failure} fails with every wall in place")

    unnoticed = []
    for name in sys.argv[2:] or REMOVALS:
        test = noticed_by(copy, REMOVALS[name])
        print(f"{name}: {test or 'NOT NOTICED'}", flush=True)
        unnoticed += [] if test else [name]
    shutil.rmtree(copy)
    print(f"removals that no test noticed: {' '.join(unnoticed) or 'none'}")
    return int(bool(unnoticed))


if __name__ == "__main__":
    sys.exit(main())
