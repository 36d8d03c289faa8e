"""A command that asyncio's loop drives through the exec's descriptor, so that no thread waits for it."""

import asyncio
import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import Any, TypeVar

from cordon._config import collecting_notices
from cordon._errors import Error
from cordon._library import checked, lib
from cordon._request import OnOutput, Request
from cordon._result import Result
from cordon._threads import Job, Pool, waker

T = TypeVar("T")
# Each has threads of its own, so that slow starts do not keep ended commands from finishing.
_starts, _finishes, _callbacks = Pool(), Pool(), Pool()
# The caller's callbacks may block, even on each other. One that has waited this long for the pool gets a thread.
CALLBACK_QUEUE_SECONDS = 1


class Exec:
    """`hold` keeps the manager or sandbox alive, and is given `abort` for whoever has to close it meanwhile."""

    def __init__(
        self,
        request: Request,
        start: Any,
        hold: Callable[[Callable[[], None]], AbstractContextManager[int]],
        has_callbacks: bool = False,
    ) -> None:
        self._request = request
        self._start_function = start
        self._hold = hold
        self._has_callbacks = has_callbacks
        self._lock = threading.Lock()
        self._held = ExitStack()
        self._pointer = 0
        self._fd = -1
        self._notices: list[str] = []
        self._outcome: Result | BaseException | None = None
        self._changed = asyncio.Event()
        self.wake = waker(self._changed)
        self._cancellation: asyncio.CancelledError | None = None

    def _start(self) -> None:
        with self._lock, collecting_notices(self._notices):
            runner = self._held.enter_context(self._hold(self.abort))
            self._pointer = checked(self._start_function, runner, self._request.handle)
            try:
                # The loop watches a copy, since another thread may finish the exec and so close the original.
                self._fd = os.dup(checked(lib.exec_fd, self._pointer, failed=-1))
            except OSError as error:
                message = f"cannot watch the command: {error.strerror}"
                raise Error(message, "system", "raise `ulimit -n`, or run fewer at once", retryable=True) from error

    def _poll(self) -> bool:
        # Only a thread that is finishing the exec can hold the lock.
        if not self._lock.acquire(blocking=False):
            return True
        try:
            with collecting_notices(self._notices):
                return not self._pointer or bool(lib.exec_poll(self._pointer))
        finally:
            self._lock.release()

    def _finish(self) -> None:
        with self._lock, self._held, collecting_notices(self._notices):
            pointer, self._pointer = self._pointer, 0
            if pointer:
                try:
                    self._outcome = self._request.result(checked(lib.exec_finish, pointer), self._notices)
                except BaseException as error:
                    self._outcome = error

    def abort(self) -> None:
        """Cancels and finishes on the calling thread, with no help from the loop, which may be the one waiting."""
        self._request.cancel()
        self._finish()
        self.wake()

    async def _wait(self) -> None:
        """A cancelled task cancels the command, and goes on until the exec is finished."""
        try:
            await self._changed.wait()
        except asyncio.CancelledError as cancellation:
            self._cancellation = cancellation
            self._request.cancel()
        self._changed.clear()

    async def _call(self, pool: Pool, function: Callable[[], T]) -> T:
        job = Job(function, self.wake)
        pool.submit(job)
        loop = asyncio.get_running_loop()
        timer = loop.call_later(CALLBACK_QUEUE_SECONDS, pool.start_now, job) if pool is _callbacks else None
        while not job.is_done:
            await self._wait()
        if timer:
            timer.cancel()
        return job.value()

    async def _drive(self, is_held_back: Callable[[], bool]) -> None:
        loop = asyncio.get_running_loop()
        while not (await self._call(_callbacks, self._poll) if self._has_callbacks else self._poll()):
            while is_held_back() and self._pointer and not self._cancellation:
                await self._wait()
            if self._pointer:
                loop.add_reader(self._fd, self._changed.set)
                try:
                    await self._wait()
                finally:
                    loop.remove_reader(self._fd)

    async def run(self, on_output: OnOutput | None, is_held_back: Callable[[], bool] | None = None) -> Result:
        """With `is_held_back`, `on_output` must not block, and `wake` must follow a change of the answer."""
        with self._request.feeding(is_on_loop=True):
            return await self._run(on_output, is_held_back)

    async def _run(self, on_output: OnOutput | None, is_held_back: Callable[[], bool] | None) -> Result:
        self._has_callbacks |= bool(on_output and not is_held_back)
        self._request.set_output(on_output)
        try:
            try:
                await self._call(_starts, self._start)
                await self._drive(is_held_back or bool)
            except Exception as error:
                self._request.cancel()
                await self._call(_finishes, self._finish)
                self._outcome = error
            else:
                await self._call(_finishes, self._finish)
        except BaseException:
            # The coroutine is being destroyed or interrupted, and cannot wait.
            self.abort()
            raise
        finally:
            if self._fd >= 0:
                os.close(self._fd)
        outcome = self._cancellation or self._outcome
        self._cancellation = self._outcome = None
        if isinstance(outcome, BaseException):
            raise outcome
        assert outcome
        return outcome
