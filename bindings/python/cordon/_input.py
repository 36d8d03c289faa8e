"""A command's stdin, when it comes in pieces. The library reads one end of a socket pair, and this fills the other."""

import asyncio
import contextlib
import enum
import io
import select
import socket
import threading
from collections.abc import AsyncIterable, Callable, Iterable, Iterator
from typing import IO, Any

from cordon._errors import Error

PIECE_SIZE = 64 << 10


class Pipe(enum.Enum):
    PIPE = enum.auto()


PIPE = Pipe.PIPE
Pieces = IO[Any] | Iterable[str | bytes] | AsyncIterable[str | bytes]
Input = str | bytes | Pieces | None


def as_bytes(piece: Any) -> bytes:
    return piece.encode() if isinstance(piece, str) else bytes(memoryview(piece))


def whole(source: object) -> bytes | None:
    """The bytes of text or of a buffer. None for input that comes in pieces."""
    try:
        return as_bytes(source)
    except TypeError:
        if source is PIPE or isinstance(source, Iterable | AsyncIterable) or hasattr(source, "read"):
            return None
        raise


def unattended(source: Input | Pipe) -> Input:
    if isinstance(source, Pipe):
        raise Error("nothing could write to cordon.PIPE here", hint="use stream, or pass an iterable as the input")
    return source


def descriptor(source: object) -> int | None:
    """That of a pipe or terminal. A thread that blocked in its read would take input that is meant for others."""
    buffered = getattr(source, "buffer", source)
    raw = getattr(buffered, "raw", buffered)
    return raw.fileno() if isinstance(raw, io.FileIO) and raw.readable() and not raw.seekable() else None


def _pieces(source: Any) -> Iterator[str | bytes]:
    read = getattr(source, "read1", None) or getattr(source, "read", None)
    if not read:
        yield from source
    while read and (piece := read(PIECE_SIZE)):
        yield piece


class Feed:
    def __init__(self, source: Pieces | Pipe) -> None:
        self._source = source
        self.reader, self._writer = socket.socketpair()
        self._writer.setblocking(False)
        self._lock = threading.Lock()
        self._async_lock = asyncio.Lock()
        self._task: asyncio.Task[None] | None = None
        self._fail: Callable[[BaseException], None] | None = None

    def __del__(self) -> None:
        for end in (getattr(self, "reader", None), getattr(self, "_writer", None)):
            if end:
                end.close()

    def write(self, piece: str | bytes) -> None:
        rest = memoryview(as_bytes(piece))
        with self._lock:
            while rest:
                try:
                    rest = rest[self._writer.send(rest, socket.MSG_NOSIGNAL) :]
                except BlockingIOError:
                    poller = select.poll()
                    poller.register(self._writer, select.POLLOUT)
                    poller.poll()

    async def awrite(self, piece: str | bytes) -> None:
        async with self._async_lock:
            await asyncio.get_running_loop().sock_sendall(self._writer, as_bytes(piece))

    def close(self) -> None:
        """The command reads what was written, and then the end."""
        with contextlib.suppress(OSError):
            self._writer.shutdown(socket.SHUT_WR)

    def _failed(self, error: BaseException) -> None:
        """The input is not closed, or the command would take a part of it for the whole."""
        if fail := self._fail:
            fail(error)

    def _pump(self) -> None:
        try:
            for piece in _pieces(self._source):
                self.write(piece)
            self.close()
        except BaseException as error:
            self._failed(error)

    async def _apump(self, source: AsyncIterable[str | bytes]) -> None:
        try:
            async for piece in source:
                await self.awrite(piece)
                # A source that is always ready must not keep the loop from the command.
                await asyncio.sleep(0)
            self.close()
        except Exception as error:
            self._failed(error)

    def start(self, fail: Callable[[BaseException], None], is_on_loop: bool) -> None:
        """`fail` gets what the source raises while the command runs."""
        self._fail = fail
        source = self._source
        if isinstance(source, AsyncIterable) and is_on_loop:
            self._task = asyncio.create_task(self._apump(source))
        elif isinstance(source, AsyncIterable) and not isinstance(source, Iterable):
            raise Error("an async iterable is input only under asyncio", hint="use arun, AsyncSandbox or `async with`")
        elif source is not PIPE:
            threading.Thread(target=self._pump, name="cordon-input", daemon=True).start()

    def end(self) -> None:
        """The command has ended. A write that waits, and any later one, raises BrokenPipeError."""
        self._fail = None
        self.reader.close()
        if task := self._task:
            self._task = None
            with contextlib.suppress(RuntimeError):
                task.cancel()
