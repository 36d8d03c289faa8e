"""Commands that run detached in a sandbox, and the log of a named one as it grows."""

import codecs
import ctypes
import json
import time
from collections.abc import AsyncIterator, Callable, Iterator
from datetime import timedelta
from functools import partial
from typing import Any

from cordon._errors import Error
from cordon._handle import Handle
from cordon._library import OutputCallback, checked, encode, lib, take_text
from cordon._request import Chunk, seconds_of
from cordon._result import Result
from cordon._threads import acall

# A wait is made of calls this long, so that Ctrl-C, cancelling and closing are noticed.
WAIT_MS = 100


class _Cursor(ctypes.Structure):
    _fields_ = (("position", ctypes.c_uint64), ("skipped", ctypes.c_uint64), ("has_ended", ctypes.c_bool))


def _deadline(timeout: float | timedelta | None) -> float:
    return float("inf") if timeout is None else time.monotonic() + seconds_of(timeout)


class Process:
    """A command in a sandbox, by its id. Dropping this object leaves it running."""

    def __init__(self, id: int, handle: Handle, sandbox: object) -> None:
        if not isinstance(id, int) or not 0 < id < 1 << 64:
            raise Error(f"{id!r} is not a process id", hint="take one from spawn() or processes()")
        self._id = id
        self._handle = handle
        self._sandbox = sandbox  # which closes when it is collected

    @property
    def id(self) -> int:
        return self._id

    def _call(self, function: Any, *arguments: object) -> None:
        self._handle.use(lambda box: checked(function, box, self._id, *arguments))

    def kill(self, signal: int | None = None) -> None:
        """Ends the command and all that it started, and waits for that. With a signal, it only sends that."""
        if signal is not None and not 0 < signal < 1 << 16:
            raise Error(f"{signal} is not a signal", hint="give one such as signal.SIGTERM")
        self._call(lib.sandbox_kill, signal or 0)

    def _wait_briefly(self, deadline: float) -> Result | None:
        result = ctypes.c_void_p()
        wait_ms = int(max(0, min(WAIT_MS, 1000 * (deadline - time.monotonic()))))
        self._call(lib.sandbox_wait, wait_ms, ctypes.byref(result))
        try:
            return Result(result.value, []) if result.value else None
        finally:
            lib.result_free(result)

    def wait(self, timeout: float | timedelta | None = None) -> Result | None:
        """The result, or None if the command still runs after the timeout. 0 only looks."""
        deadline = _deadline(timeout)
        while (result := self._wait_briefly(deadline)) is None and time.monotonic() < deadline:
            pass
        return result

    def _reader(self, follow: bool) -> Callable[[], tuple[list[Chunk], bool]]:
        """Each call gives the next chunks, and whether those are the last."""
        cursor = _Cursor()
        decoders = {number: codecs.getincrementaldecoder("utf-8")("replace") for number in [1, 2]}

        def read() -> tuple[list[Chunk], bool]:
            pieces: list[tuple[int, bytes]] = []

            def keep(_context: None, stream: int, pointer: int, length: int) -> bool:
                pieces.append((stream, ctypes.string_at(pointer, length)))
                return True

            wait_ms = WAIT_MS if follow else 0
            self._call(lib.sandbox_read_output, ctypes.byref(cursor), 0, wait_ms, OutputCallback(keep), None)
            chunks = [Chunk("stdout" if n == 1 else "stderr", data, decoders[n].decode(data)) for n, data in pieces]
            return chunks, cursor.has_ended or not follow

        return read

    def output(self, *, follow: bool = False) -> Iterator[Chunk]:
        """The last 1 MiB of what it has written; with `follow`, also what it writes until it ends."""
        read, is_over = self._reader(follow), False
        while not is_over:
            chunks, is_over = read()
            yield from chunks


class AsyncProcess:
    """`Process` for asyncio. Cancelling a wait leaves the command running."""

    def __init__(self, process: Process) -> None:
        self._process = process

    @property
    def id(self) -> int:
        return self._process.id

    async def kill(self, signal: int | None = None) -> None:
        await acall(partial(self._process.kill, signal))

    async def wait(self, timeout: float | timedelta | None = None) -> Result | None:
        deadline = _deadline(timeout)
        step = partial(self._process._wait_briefly, deadline)
        while (result := await acall(step)) is None and time.monotonic() < deadline:
            pass
        return result

    async def output(self, *, follow: bool = False) -> AsyncIterator[Chunk]:
        read, is_over = self._process._reader(follow), False
        while not is_over:
            chunks, is_over = await acall(read)
            for chunk in chunks:
                yield chunk


class Follower:
    def __init__(self, name: str) -> None:
        self._handle = Handle("log", checked(lib.follower_new, encode(name), True), lib.follower_free, None)
        self._has_ended = ctypes.c_bool()

    def _read(self) -> list[dict[str, Any]]:
        text = self._handle.use(lambda log: checked(lib.follower_read, log, WAIT_MS, ctypes.byref(self._has_ended)))
        return [json.loads(line) for line in take_text(text).split("\n") if line]

    def __del__(self) -> None:
        if hasattr(self, "_handle"):
            self._handle.close()

    def entries(self) -> Iterator[dict[str, Any]]:
        while not self._has_ended:
            yield from self._read()

    async def async_entries(self) -> AsyncIterator[dict[str, Any]]:
        while not self._has_ended:
            for entry in await acall(self._read):
                yield entry
