"""A command's output as it comes, for threads and for asyncio."""

import asyncio
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Literal

from cordon._errors import Error
from cordon._exec import Exec
from cordon._input import Feed
from cordon._request import Chunk, OnOutput, Request
from cordon._result import Result
from cordon._threads import SIGNAL_CHECK_SECONDS, Job, waker

MOST_WAITING_CHUNKS = 16


class Stream:
    """Output as it comes. Use `with` and `for`, or `async with` and `async for`. Leaving early cancels the command."""

    def __init__(
        self, request: Request, perform: Callable[[Request, OnOutput], Result], make_exec: Callable[[Request], Exec]
    ) -> None:
        self._request = request
        self._perform = perform
        self._make_exec = make_exec
        self._resume: Callable[[], None] | None = None
        self._work: Job[Result] | asyncio.Task[Result] | None = None
        self._chunks: deque[Chunk] = deque()
        self._changed = threading.Condition()
        self._wake: Callable[[], None] | None = None
        self._state: Literal["new", "open", "left"] = "new"

    def _is_done(self) -> bool:
        return self._work.is_done if isinstance(self._work, Job) else bool(self._work and self._work.done())

    def _is_full(self) -> bool:
        return len(self._chunks) >= MOST_WAITING_CHUNKS and self._state == "open"

    def _notify(self) -> None:
        with self._changed:
            self._changed.notify_all()
        if self._wake:
            self._wake()

    def _add(self, chunk: Chunk) -> None:
        with self._changed:
            # An exec on the loop is held back between its polls instead.
            self._changed.wait_for(lambda: self._resume or not self._is_full())
            if self._state == "open":
                self._chunks.append(chunk)
        self._notify()

    def _next(self) -> Chunk | Literal["later", "end"]:
        if self._state != "open":
            raise Error("the stream is not open", hint="read it inside `with` or `async with`")
        with self._changed:
            is_done = self._is_done()
            if self._chunks:
                if self._resume and self._is_full():
                    self._resume()
                self._changed.notify_all()
                return self._chunks.popleft()
        if not is_done:
            return "later"
        self._value()
        return "end"

    def _value(self) -> Result:
        if not self._work or not self._is_done():
            raise Error("the command has not ended", hint="read the stream to its end, or leave its `with` block")
        return self._work.value() if isinstance(self._work, Job) else self._work.result()

    def cancel(self) -> None:
        """Ends the command. Safe from any thread."""
        self._request.cancel()

    def signal(self, number: int) -> None:
        self._request.signal(number)

    def resize(self, rows: int, columns: int) -> None:
        self._request.resize(rows, columns)

    def _feed(self) -> Feed:
        if not self._request.feed or not self._request.is_writable:
            raise Error("the command's input cannot be written to", hint="pass input=cordon.PIPE")
        if self._state != "open":
            raise Error("the stream is not open", hint="write to it inside `with` or `async with`")
        return self._request.feed

    def write(self, data: str | bytes) -> None:
        """Waits while the command does not read. BrokenPipeError once it has ended."""
        if isinstance(self._work, asyncio.Task) and self._loop_thread is threading.current_thread():
            raise Error("write would block the loop that runs the command", hint="use `await awrite(...)`")
        self._feed().write(data)

    async def awrite(self, data: str | bytes) -> None:
        await self._feed().awrite(data)

    def close_input(self) -> None:
        self._feed().close()

    @property
    def result(self) -> Result:
        return self._value()

    def _open(self) -> None:
        if self._state != "new":
            raise Error("a stream runs its command only once")
        self._state = "open"

    def __enter__(self) -> "Stream":
        self._open()
        self._work = Job(lambda: self._perform(self._request, self._add), self._notify)
        self._work.start()
        return self

    def _leave(self) -> None:
        self.cancel()
        self._state = "left"
        self._notify()

    def __exit__(self, *_: object) -> None:
        self._leave()
        if isinstance(self._work, Job):
            self._work.wait()

    def __iter__(self) -> Iterator[Chunk]:
        if isinstance(self._work, asyncio.Task) and self._loop_thread is threading.current_thread():
            raise Error("`for` would block the loop that runs the command", hint="use `async for` in `async with`")
        while (chunk := self._next()) != "end":
            if isinstance(chunk, Chunk):
                yield chunk
            else:
                with self._changed:
                    self._changed.wait_for(lambda: self._chunks or self._is_done(), SIGNAL_CHECK_SECONDS)

    async def __aenter__(self) -> "Stream":
        self._open()
        command = self._make_exec(self._request)
        self._resume = command.wake
        self._loop_thread = threading.current_thread()
        self._work = asyncio.create_task(command.run(self._add, self._is_full))
        self._work.add_done_callback(self._ended)
        return self

    def _ended(self, task: "asyncio.Task[Result]") -> None:
        # An error is the reader's to ask for, so asyncio need not log it.
        if not task.cancelled():
            task.exception()
        self._notify()

    async def __aexit__(self, *_: object) -> None:
        self._leave()
        assert isinstance(self._work, asyncio.Task)
        assert self._resume
        self._resume()
        cancellation = None
        while not self._work.done():
            try:
                await asyncio.wait([self._work])
            except asyncio.CancelledError as error:
                cancellation = error
        if cancellation:
            raise cancellation

    async def __aiter__(self) -> AsyncIterator[Chunk]:
        changed = asyncio.Event()
        self._wake = waker(changed)
        while (chunk := self._next()) != "end":
            if isinstance(chunk, Chunk):
                yield chunk
                # A command that never pauses must not keep the loop from its other tasks.
                await asyncio.sleep(0)
            else:
                await changed.wait()
                changed.clear()
