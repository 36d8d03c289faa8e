"""Images, snapshots, pools and the server hold no more after many rounds than after a few, and leave nothing."""

import contextlib
import functools
import json
import os
import re
import struct
import subprocess
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support import images
from support.cgroups import delegated
from support.engine import busybox_image, docker_cli
from support.leftovers import eventually, helpers_of
from support.ports import APP_PORT, App
from support.python import script_options
from support.server import served

IS_FULL = bool(os.environ.get("CORDON_SOAK"))
BACKENDS = ["native", "docker"] if IS_FULL else ["native"]
# Idle threads are kept, so they are held to their caps. The server's cap includes the event loop's.
POOL_THREADS, LOOP_THREADS, SERVER_THREADS = 4, 12, 32
# Under Docker, a pool's heap at rest goes up and down by about 300K.
HEAP_SLACK = {"native": 128 << 10, "docker": 512 << 10}

pytestmark = pytest.mark.timeout(1800)


def status_of(task, name):
    return re.search(rf"^{name}:\s+(\S+)", Path(f"/proc/{task}/status").read_text(), re.MULTILINE)[1]


def containers(cordon):
    """Every container mounts something from the state folder."""
    listing = ["ps", "--all", "--no-trunc", "--filter=label=cordon.id", "--format={{.Mounts}}"]
    lines = docker_cli(*listing, text=True).splitlines() if cordon.backend == "docker" else []
    return [line for line in lines if str(cordon.root) in line]


def holdings(cordon, cgroups, pid):
    """What the process and its sandboxes hold, or None while one of their tasks is at work."""
    with contextlib.suppress(OSError):
        folders = [*cgroups.folders.values(), *cgroups.children()]
        tasks = {task for folder in folders for task in (folder / "tasks").read_text().split()}
        if any(status_of(task, "State") in "RD" for task in tasks):
            return None
        return {
            "descriptors": len(os.listdir(f"/proc/{pid}/fd")),
            "processes": len({status_of(task, "Tgid") for task in tasks}),
            "mounts": Path(f"/proc/{pid}/mounts").read_text().count(str(cordon.root)),
            "cgroups": len(cgroups.children()),
            "containers": len(containers(cordon)),
            "files": sum(len(folders + files) for _, folders, files in os.walk(cordon.state)),
        }


def check_flat(cordon, cgroups, pid, work, *, slack, threads):
    """work does a quarter of the rounds, and gives the bytes of memory in use, which may grow by slack."""

    def at_rest():
        before = holdings(cordon, cgroups, pid)
        time.sleep(1 if IS_FULL else 0.02)
        return before == holdings(cordon, cgroups, pid) and before

    rows = []
    for _ in range(4 if IS_FULL else 2):
        memory = work()
        rows.append(eventually(at_rest, 60) | {"memory": memory, "threads": int(status_of(pid, "Threads"))})
        print(rows[-1])
    first, last = rows[len(rows) // 2 - 1], rows[-1]
    most = first | {"memory": first["memory"] + slack, "threads": threads}
    assert [name for name in last if last[name] > most[name]] == [], rows


def check_nothing_is_left(cordon, cgroups):
    eventually(lambda: not helpers_of(cordon) and not containers(cordon) and not cgroups.children(), 60)
    assert str(cordon.root) not in Path("/proc/self/mounts").read_text()
    patterns = ["runs/*", "servers/*/*/*", *(f"images/{name}/*" for name in ["names", "records", "layers", "work"])]
    assert [path for pattern in [*patterns, "images/**/upper"] for path in cordon.state.glob(pattern)] == []


DRIVER = """
import ctypes, gc, itertools
from concurrent.futures import ThreadPoolExecutor

class Heap(ctypes.Structure):
    _fields_ = [("sizes", ctypes.c_size_t * 10)]

measure = ctypes.CDLL(None).mallinfo2
measure.restype = Heap

def drive(one_round, at_once, after=lambda: None):
    numbers = itertools.count()
    for line in sys.stdin:
        with ThreadPoolExecutor(at_once) as threads:
            list(threads.map(one_round, itertools.islice(numbers, int(line))))
        after()
        gc.collect()
        heap = measure()
        print(heap.sizes[4] + heap.sizes[7], flush=True)  # mapped, and in use
"""


def soak_library(cordon, source, rounds, *arguments, threads):
    """The source calls drive."""

    def work():
        print(rounds, file=driver.stdin, flush=True)
        return int(driver.stdout.readline() or pytest.fail(driver.stderr.read()))

    path, env = script_options(cordon, DRIVER + textwrap.dedent(source))
    env["GLIBC_TUNABLES"] = "glibc.malloc.tcache_count=0"  # what a thread's cache holds would count as in use
    with delegated(cordon) as cgroups:
        options = {"env": env, "stdin": subprocess.PIPE, "preexec_fn": cgroups.enter}
        with cordon.spawn("python3", path, *arguments, **options) as driver:
            check_flat(cordon, cgroups, driver.pid, work, slack=HEAP_SLACK[cordon.backend], threads=threads)
            assert driver.communicate(timeout=60) == ("", "") and driver.returncode == 0
        check_nothing_is_left(cordon, cgroups)


def test_images_and_snapshots(make_cordon, user):
    source = """
        def one_round(number):
            base, live, moved = (f"{name}-{number}" for name in ["base", "live", "moved"])
            cordon.images.import_(sys.argv[1], base)
            with cordon.Sandbox(policy="container", backend=BACKEND, image=base) as sandbox:
                sandbox.run(f"echo {number} >/made; rm /bin/vi").check()
                sandbox.snapshot(live)
                sandbox.run("echo later >>/made").check()
                sandbox.snapshot(moved, stop=True)
            cordon.images.remove(base)
            for name, made in [(live, f"{number}\\n"), (moved, f"{number}\\nlater\\n")]:
                seen = cordon.run("cat /made; ls /bin/vi; echo >/made", policy="container", backend=BACKEND, image=name)
                assert seen.stdout == made, seen.report
                cordon.images.remove(name)

        drive(one_round, 4)
    """
    cordon = make_cordon(user, "native")
    soak_library(cordon, source, 40 if IS_FULL else 1, images.busybox_tar(cordon.root / "base.tar"), threads=1)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_pool(make_cordon, user, backend):
    source = """
        import logging
        ready = []

        class Count(logging.Handler):
            def emit(self, record):
                ready[:] = [sum(ready) + ("was ready" in record.getMessage())]

        logging.getLogger("cordon").addHandler(Count())
        logging.getLogger("cordon").setLevel(logging.DEBUG)

        def one_round(number):
            if number % 10 == 9:  # outdates what is ready
                pathlib.Path("hidden").write_text(str(number))
            seen = manager.run(f"ls /tmp/mark; touch /tmp/mark; cat hidden; echo {number}")
            assert seen.stdout == f"{number}\\n", seen.report

        def after():
            time.sleep(0.1 if BACKEND == "native" else 2)
            one_round(0)  # which also lets go of the helpers that have ended

        pathlib.Path("hidden").write_text("hidden")
        with cordon.Manager(pool=4, backend=BACKEND, hide="hidden") as manager:
            drive(one_round, 2, after)
        assert sum(ready) > 0
    """
    rounds = {"native": 500, "docker": 15}[backend] if IS_FULL else 10
    soak_library(make_cordon(user, backend), source, rounds, threads=1 + POOL_THREADS + LOOP_THREADS)


def call(server, method, path, body=None, headers=None):
    status, answer = server.request(method, path, body, headers)
    assert status < 300, (method, path, status, answer)
    return answer


def visit(server, number):
    """A sandbox serves a file on a port, is stored and paused, and comes back twice."""
    app = App(server, start=False)
    line = f"echo {number} >note; exec busybox httpd -f -p {APP_PORT}"
    message = json.dumps({"process": {"cmd": "/bin/sh", "args": ["-c", line]}}).encode()
    frame, kind = struct.pack("!BI", 0, len(message)) + message, {"Content-Type": "application/connect+json"}
    with app.open("POST", "/process.Process/Start", frame, kind, port=49983) as reply:
        assert b"pid" in reply.read(struct.unpack("!BI", reply.read(5))[1])
    eventually(lambda: app.visit(path="/note") == (200, b"%d\n" % number))

    snapshot = call(server, "POST", f"/sandboxes/{app.id}/snapshots", {})["snapshotID"]
    call(server, "POST", f"/sandboxes/{app.id}/pause", {"memory": number % 2 == 0})
    call(server, "POST", f"/sandboxes/{app.id}/connect", {"timeout": 300})
    for each in [app, App(server, start=False, templateID=snapshot)]:
        assert each.visit(path="/files?path=note", port=49983) == (200, b"%d\n" % number)
        each.kill()
    call(server, "DELETE", f"/templates/{snapshot}")


@contextlib.contextmanager
def template_options(cordon, kind):
    """Without an image, the server stores homes. With one, it stores layers."""
    if kind == "home":
        yield []
    elif cordon.backend == "docker":
        with busybox_image() as name:
            yield ["--image", name]
            snapshots = [f"--filter=since={name}", "--filter=label=cordon.id=snapshot"]
            assert docker_cli("images", "--all", "--quiet", *snapshots, text=True) == ""
    else:
        cordon("image", "import", images.busybox_tar(cordon.root / "task.tar"), "task", check=True)
        yield ["--image", "task"]
        cordon("image", "rm", "task", check=True)


@pytest.mark.parametrize("kind", ["home", "image"])
@pytest.mark.parametrize("backend", BACKENDS)
def test_the_server(make_cordon, user, backend, kind):
    def work():
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(functools.partial(visit, server), numbers))
        App(server, start=False).kill()  # so that the pool ends with a sandbox of the base, never of a snapshot
        return int(status_of(helper, "RssAnon")) << 10

    cordon = make_cordon(user, backend)
    numbers = range({"native": 60, "docker": 4}[backend]) if IS_FULL else [1, 2]
    # With an arena for each thread, memory that is free again would look like growth.
    cordon.env["MALLOC_ARENA_MAX"] = "1"
    with delegated(cordon) as cgroups:
        cordon.spawn = functools.partial(cordon.spawn, preexec_fn=cgroups.enter)
        with template_options(cordon, kind) as options, served(cordon, "--pool", "1", *options) as server:
            helper = int(Path(f"/proc/{server.process.pid}/task/{server.process.pid}/children").read_text())
            check_flat(cordon, cgroups, helper, work, slack=1 << 20, threads=SERVER_THREADS + POOL_THREADS)
        expected = ["cordon: warning: the template 'base' has no /bin/bash, which the SDK runs commands with"]
        assert server.log.read_text().splitlines() == (expected if kind == "image" else [])
        check_nothing_is_left(cordon, cgroups)
