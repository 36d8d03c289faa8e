"""Finds a test's own processes and containers among those of everything else on the machine."""

import contextlib
import http.client
import json
import os
import secrets
import socket
import time
from pathlib import Path
from urllib.parse import quote

from support.runner import ENGINE_SOCKET


def unique_seconds():
    """An argument for sleep that tells this process from all others, and ends it in time if a test does not."""
    return f"100.{secrets.randbelow(10**12):012}"


def processes_with(word):
    """The ids of the living processes that have this word as one of their arguments."""
    found = []
    for path in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if word.encode() in (path / "cmdline").read_bytes().split(b"\0"):
                found.append(int(path.name))
    return found


def start_of(process):
    """In seconds since the boot, rounded up to the kernel's next tick."""
    ticks = int((process / "stat").read_text().rpartition(")")[2].split()[19])
    return (ticks + 1) / os.sysconf("SC_CLK_TCK")


def helpers_of(cordon):
    """The ids of the processes that have run a program of this installation since the test made its Cordon."""
    found = []
    for path in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (path / "exe").readlink().is_relative_to(cordon.installation) and start_of(path) >= cordon.made_at:
                found.append(int(path.name))
    return found


def containers_of(cordon):
    """cordon's containers, running or not, that mount this test's workspace; or the pods that have not ended."""
    if cordon.backend == "kubernetes":
        return [pod for pod in cordon.namespace.pods() if pod["status"]["phase"] not in {"Succeeded", "Failed"}]
    if cordon.backend != "docker":
        return []
    with contextlib.closing(http.client.HTTPConnection("engine")) as engine:
        engine.sock = socket.socket(socket.AF_UNIX)
        engine.sock.connect(str(ENGINE_SOCKET))
        engine.request("GET", "/containers/json?all=1&filters=" + quote('{"label": ["cordon.id"]}'))
        containers = json.load(engine.getresponse())
    side = "Destination" if cordon.is_remote else "Source"
    return [each for each in containers if any(mount[side] == str(cordon.workspace) for mount in each["Mounts"])]


def eventually(condition, seconds=20):
    """Returns the condition's first true value, and fails the test if none comes in time."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still {result!r} after {seconds} s"
        time.sleep(0.02)
    return result
