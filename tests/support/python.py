"""Runs a script that uses the Python package, as one of the tests' users."""

import shutil
import sys
import textwrap

from support.runner import REPOSITORY

PRELUDE = """
import asyncio, contextlib, errno, os, pathlib, pickle, signal, sys, threading, time
import cordon

BACKEND = os.environ["BACKEND"]

@contextlib.contextmanager
def raises(kind):
    caught = []
    try:
        yield caught
    except kind as error:
        caught.append(error)
    assert caught, f"no {kind.__name__} was raised"
"""


def script_options(cordon, source):
    """Writes the script, and gives its path and the variables that it needs."""
    packages = cordon.installation / "python"
    if not packages.exists():
        shutil.copytree(REPOSITORY / "bindings/python/cordon", packages / "cordon")
    env = {
        "PYTHONPATH": packages,
        "CORDON_LIBRARY": cordon.installation / "lib/libcordon.so",
        "BACKEND": cordon.backend,
    }
    return cordon.write(cordon.root / "script.py", PRELUDE + textwrap.dedent(source)), env


def script(cordon, source, *arguments, with_extras=False, env=None, timeout=60, interpreter=None):
    """Returns what it printed. Only the tests' own interpreter has the extras, and only their own user can reach it."""
    path, needed = script_options(cordon, source)
    interpreter = interpreter or (sys.executable if with_extras else "python3")
    done = cordon.host(interpreter, path, *arguments, env=needed | (env or {}), timeout=timeout)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done.stdout
