"""Runs functions of the tests with one release of E2B's SDK, each in a fork, so that the SDK is imported only once.

It reads one JSON line for each, and answers with one. See server.py.
"""

import asyncio
import contextlib
import ctypes
import inspect
import json
import linecache
import os
import signal
import sys
import tempfile
import time
import traceback

import e2b
import e2b_code_interpreter

CLONE_NEWNET, CLONE_NEWNS = 0x40000000, 0x20000
MS_BIND, MS_REC, MS_PRIVATE = 0x1000, 0x4000, 0x40000


@contextlib.contextmanager
def raises(kind, text=""):
    try:
        yield
    except kind as error:
        assert text in str(error), error
    else:
        raise AssertionError(f"no {kind} was raised")


def eventually(condition, seconds=30):
    end = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < end, "the condition never held"
        time.sleep(0.02)
    return value


def use_resolver(path):
    """For this process alone."""
    libc = ctypes.CDLL(None)
    assert libc.unshare(CLONE_NEWNS) == 0
    assert libc.mount(None, b"/", None, MS_REC | MS_PRIVATE, None) == 0
    assert libc.mount(path.encode(), b"/etc/resolv.conf", None, MS_BIND, None) == 0


def call(job):
    if job["resolver"]:
        use_resolver(job["resolver"])
    with open(job["network"]) as namespace:
        assert ctypes.CDLL(None).setns(namespace.fileno(), CLONE_NEWNET) == 0
    os.environ.update(job["env"])
    os.chdir(job["directory"])
    linecache.cache["<test>"] = (0, None, job["source"].splitlines(True), "<test>")
    names = {"e2b": e2b, "e2b_code_interpreter": e2b_code_interpreter, "raises": raises, "eventually": eventually}
    exec(compile(job["source"], "<test>", "exec"), names)
    result = names[job["name"]](*job["arguments"])
    return asyncio.run(result) if inspect.iscoroutine(result) else result


def run_child(job, output, result):
    signal.alarm(job["timeout"])
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(output.fileno(), 1)
    os.dup2(output.fileno(), 2)
    try:
        json.dump(call(job), result)
        result.flush()
        return 0
    except BaseException as error:
        print("".join(traceback.TracebackException.from_exception(error).format()))
        return 1
    finally:
        sys.stdout.flush()


for line in sys.stdin:
    with tempfile.TemporaryFile("w+", errors="replace") as output, tempfile.TemporaryFile("w+") as result:
        if (child := os.fork()) == 0:
            os._exit(run_child(json.loads(line), output, result))
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        output.seek(0)
        result.seek(0)
        print(json.dumps({"status": status, "output": output.read(), "result": result.read()}), flush=True)
