"""Runs the project's Makefile, apart from any make that started the tests."""

import fcntl
import os
import subprocess

from support.runner import BUILD, REPOSITORY

BUILD_SECONDS = 900
ADDRESS_SANITIZERS = "address,undefined,fuzzer-no-link"
BUILD_FOLDER = os.path.relpath(BUILD, REPOSITORY)


def make(*arguments):
    env = {name: value for name, value in os.environ.items() if name not in {"MAKEFLAGS", "MFLAGS", "MAKELEVEL"}}
    argv = ["make", "--silent", "--keep-going", "--jobs=2", *arguments]
    done = subprocess.run(argv, cwd=REPOSITORY, env=env, capture_output=True, text=True, timeout=BUILD_SECONDS)
    assert done.returncode == 0, done.stdout + done.stderr


def make_deb():
    make(f"BUILD={BUILD_FOLDER}", "deb")
    return max(BUILD.glob("cordon_*.deb"), key=os.path.getmtime)


def sanitized(sanitizers, *targets):
    """Builds with clang, in a folder that the tests' workers share. A warning is an error."""
    name = sanitizers.partition(",")[0]
    with open(BUILD / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        make(f"BUILD={BUILD_FOLDER}/{name}", "CC=clang", f"SANITIZE={sanitizers}", "CFLAGS=-O0 -g1 -Werror", *targets)
    return BUILD / name
