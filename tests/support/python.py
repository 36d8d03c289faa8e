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


def script(cordon, source, *arguments, with_extras=False, env=None, timeout=60, interpreter=None):
    """Returns what it printed. Only the tests' own interpreter has the extras, and only their own user can reach it."""
    packages = cordon.installation / "python"
    if not packages.exists():
        shutil.copytree(REPOSITORY / "bindings/python/cordon", packages / "cordon")
    env = {
        "PYTHONPATH": packages,
        "CORDON_LIBRARY": cordon.installation / "lib/libcordon.so",
        "BACKEND": cordon.backend,
    } | (env or {})
    interpreter = interpreter or (sys.executable if with_extras else "python3")
    path = cordon.write(cordon.root / "script.py", PRELUDE + textwrap.dedent(source))
    done = cordon.host(interpreter, path, *arguments, env=env, timeout=timeout)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done.stdout
