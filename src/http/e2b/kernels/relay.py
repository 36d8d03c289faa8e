"""Stands between the server and one context's kernel, and turns what the kernel prints into E2B's events.

It runs in the sandbox as `python3 -I -S -c SOURCE LANGUAGE KERNEL_SOURCE DIRECTORY`, on Python 3.9 or later. It is a
process of its own so that output is read even while the kernel holds its interpreter's lock, or after it has crashed.

The server sends lines: a cell as a JSON object, or "interrupt". It gets lines: "ready DIRECTORY" once, then for each
cell its events as JSON objects and "done". A kernel reads cells from descriptor 3, and writes "ready", "started",
events and "done STATUS" to descriptor 4.
"""

from __future__ import annotations

import codecs
import contextlib
import fcntl
import json
import os
import select
import shlex
import signal
import sys
import time
from typing import Any

# A pipe holds no more than this, so one read empties it.
PIPE_SIZE = 1 << 20
EXIT_POLL_SECONDS = 1.0
EXIT_BAD_REQUEST = 64


def write_all(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(fd, rest) :]


def send(kind: str, **fields: object) -> None:
    write_all(1, json.dumps({"type": kind, **fields}).encode() + b"\n")


def make_pipe() -> list[int]:
    """Both ends lie above the descriptors that a kernel is given."""
    ends = os.pipe()
    moved = [fcntl.fcntl(end, fcntl.F_DUPFD_CLOEXEC, 10) for end in ends]
    for end in ends:
        os.close(end)
    return moved


class Lines:
    def __init__(self, fd: int) -> None:
        self.fd = fd
        self.partial = bytearray()

    def read(self) -> list[bytes] | None:
        """The lines that one read completes, or None at the end."""
        chunk = os.read(self.fd, PIPE_SIZE)
        self.partial += chunk
        if b"\n" not in chunk:
            return [] if chunk else None
        *lines, rest = bytes(self.partial).split(b"\n")
        self.partial = bytearray(rest)
        return lines


class Relay:
    def __init__(self, language: str, source: str) -> None:
        self.language = language
        self.count = 0
        self.is_ready = self.is_running = self.wants_interrupt = False
        stdout, stderr, cells, events = (make_pipe() for _ in range(4))
        argv = {
            "python": [sys.executable, "-c", source],
            "javascript": ["node", "-e", source],
            "bash": ["bash", "-c", source],
        }[language]
        given = [os.open(os.devnull, os.O_RDONLY), stdout[1], stderr[1], cells[0], events[1]]
        actions = [(os.POSIX_SPAWN_DUP2, fd, number) for number, fd in enumerate(given)]
        self.pid = os.posix_spawnp(argv[0], argv, os.environ, file_actions=actions, setsigdef=[signal.SIGPIPE])
        for fd in given:
            os.close(fd)
        self.cells = cells[1]
        self.events = Lines(events[0])
        decoder = codecs.getincrementaldecoder("utf-8")
        self.outputs = {stdout[0]: ("stdout", decoder("replace")), stderr[0]: ("stderr", decoder("replace"))}

    def pass_output(self) -> None:
        for fd in select.select(list(self.outputs), [], [], 0)[0]:
            kind, decoder = self.outputs[fd]
            chunk = os.read(fd, PIPE_SIZE)
            if not chunk:
                del self.outputs[fd]
            if not self.is_ready:
                write_all(2, chunk)
            elif text := decoder.decode(chunk, not chunk):
                send(kind, text=text, timestamp=time.time_ns())

    def encode_cell(self, cell: dict[str, Any]) -> bytes:
        code, env = cell["code"], cell.get("env_vars") or {}
        if self.language != "bash":
            return json.dumps({"code": code, "env": env}).encode() + b"\n"
        names = [name for name in env if name.isascii() and name.isidentifier()]
        settings = "".join(f"{name}={shlex.quote(env[name])} " for name in names)
        line = f"{settings}. /dev/fd/9 9<<<{shlex.quote(code)}"
        return line.replace("\0", "").encode("utf-8", "replace") + b"\0"

    def take_order(self, line: bytes) -> None:
        self.wants_interrupt = line == b"interrupt"
        if not self.wants_interrupt:
            self.count += 1
            send("number_of_executions", execution_count=self.count)
            with contextlib.suppress(BrokenPipeError):
                write_all(self.cells, self.encode_cell(json.loads(line)))

    def take_event(self, line: bytes) -> None:
        if line == b"started":
            self.is_running = True
            return
        if line == b"ready":
            self.is_ready = True
            line += b" " + os.getcwdb().replace(b"\n", b" ")
        elif line.startswith(b"done "):
            line, status = line.split(b" ", 1)
            self.is_running = False
            if status != b"0":
                send("error", name="ExitStatus", value=status.decode(), traceback="")
        write_all(1, line + b"\n")

    def run(self) -> int:
        """Returns the kernel's wait status. A child of the kernel may keep its pipes open, so that is polled too."""
        orders = Lines(0)
        while True:
            ready = select.select([0, self.events.fd, *self.outputs], [], [], EXIT_POLL_SECONDS)[0]
            events = self.events.read() if self.events.fd in ready else []
            pid, status = (0, 0) if events else os.waitpid(self.pid, 0 if events is None else os.WNOHANG)
            self.pass_output()
            if pid:
                return status
            for line in events or []:
                self.take_event(line)
            lines = orders.read() if 0 in ready else []
            if lines is None:
                os.killpg(0, signal.SIGKILL)
            for line in lines or []:
                self.take_order(line)
            if self.wants_interrupt and self.is_running:
                self.wants_interrupt = False
                os.killpg(0, signal.SIGINT)


def main(language: str, source: str, directory: str) -> int:
    with contextlib.suppress(PermissionError):
        os.setpgid(0, 0)
    signal.signal(signal.SIGINT, lambda *_: None)
    try:
        if directory:
            os.chdir(os.path.expanduser(directory))
            os.environ["PWD"] = os.getcwd()
        relay = Relay(language, source)
    except OSError as error:
        print(f"{error.filename}: {error.strerror}", file=sys.stderr)
        return EXIT_BAD_REQUEST
    code = os.waitstatus_to_exitcode(relay.run())
    return code if code >= 0 else 128 - code


sys.exit(main(*sys.argv[1:]))
