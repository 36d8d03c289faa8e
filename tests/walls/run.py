"""Builds a copy of cordon with each wall removed in turn, and runs the threat model's tests: run.py BUILD [WALL...]

With walls named, only the tests that their removals name are run. Each failure is printed with its cause, since a
removal that merely breaks the sandbox proves nothing.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import cluster.run
from support.runner import REPOSITORY
from support.threat_model import WALL_TESTS, address_of
from walls.removals import REMOVALS


def first_failure(copy, names):
    env = os.environ | {"CORDON_BUILD": str(copy / "build"), "CI": "true"}
    workers = 2 if len(names) > 50 else 0
    chosen = "not (remote- or -remote or kubernetes-ordinary)"
    options = ["--quiet", "--exitfirst", f"--numprocesses={workers}", "-k", chosen]
    argv = ["pytest", *options, *map(address_of, names)]
    done = subprocess.run(argv, cwd=REPOSITORY, env=env, capture_output=True, text=True, check=False)
    failed = re.search(r"^FAILED \S+?::(.{1,300})", done.stdout, re.MULTILINE)
    if done.returncode and not failed:
        sys.exit(done.stdout + done.stderr)
    return failed and failed[1]


def build(copy):
    env = {name: value for name, value in os.environ.items() if not name.startswith(("MAKE", "MFLAGS"))}
    subprocess.run(["make", "--silent", f"--jobs={os.cpu_count()}", "CFLAGS=-O0 -w"], cwd=copy, env=env, check=True)


def likely_tests(removals):
    return [name for name in WALL_TESTS if any(removal.likely in name for removal in removals)]


def noticed_by(copy, removal, others):
    originals = {copy / path: (copy / path).read_text() for path, _, _ in removal.edits}
    try:
        for path, old, new in removal.edits:
            (copy / path).write_text((copy / path).read_text().replace(old, new))
        build(copy)
        return first_failure(copy, likely_tests([removal])) or (others and first_failure(copy, others))
    finally:
        for path, text in originals.items():
            path.write_text(text)


def main():
    chosen = {name: REMOVALS[name] for name in sys.argv[2:] or REMOVALS}
    # Some tests of pods run only on a cluster that is given, and one cluster for all saves many starts.
    if "CORDON_TEST_CLUSTER" not in os.environ and any(name.startswith("pod-") for name in chosen):
        sys.exit(cluster.run.main([sys.executable, "-m", "walls.run", *sys.argv[1:]]))
    others = [] if sys.argv[2:] else WALL_TESTS
    copy = Path(sys.argv[1]).resolve() / "walls"
    shutil.rmtree(copy, ignore_errors=True)
    for folder in ["include", "policies", "proxy", "scripts", "src"]:
        shutil.copytree(REPOSITORY / folder, copy / folder)
    shutil.copy(REPOSITORY / "Makefile", copy)
    build(copy)
    if failure := first_failure(copy, others or likely_tests(chosen.values())):
        sys.exit(f"{failure} fails with every wall in place")

    unnoticed = []
    for name, removal in chosen.items():
        test = noticed_by(copy, removal, others)
        print(f"{name}: {test or 'NOT NOTICED'}", flush=True)
        unnoticed += [] if test else [name]
    shutil.rmtree(copy)
    print(f"removals that no test noticed: {' '.join(unnoticed) or 'none'}")
    return int(bool(unnoticed))


if __name__ == "__main__":
    sys.exit(main())
