"""Waiting for the library in a way that can be interrupted.

Python runs no signal handler while the main thread is in C, so a long call is made on a worker. A call that
waits for a command has a worker to itself: in a pool, it could wait forever behind the servers that it talks to.
"""

import asyncio
import contextlib
import contextvars
import os
import threading
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

T = TypeVar("T")
MOST_IDLE = 8
POOL_SIZE = 4
# A signal that the kernel hands to another thread does not end the main thread's wait.
SIGNAL_CHECK_SECONDS = 0.1

_idle: "list[SimpleQueue[Job[Any]]]" = []
os.register_at_fork(after_in_child=_idle.clear)


class Job(Generic[T]):
    def __init__(self, function: Callable[[], T], on_done: Callable[[], object] | None = None) -> None:
        self._function = function
        self._on_done = on_done
        self._context = contextvars.copy_context()
        self._error: BaseException | None = None
        self._running = threading.Lock()
        self._running.acquire()
        self.is_done = False

    def start(self) -> None:
        try:
            inbox = _idle.pop()
        except IndexError:
            inbox = SimpleQueue()
            threading.Thread(target=_work, args=(inbox,), name="cordon", daemon=True).start()
        inbox.put(self)

    def perform(self) -> None:
        try:
            self._value = self._context.run(self._function)
        except BaseException as error:
            self._error = error

    def finish(self) -> None:
        on_done = self._on_done
        # They may refer back to whoever holds this job.
        del self._function, self._on_done
        self.is_done = True
        self._running.release()
        if on_done:
            on_done()

    def wait(self) -> None:
        while not self.is_done:
            self._running.acquire(timeout=SIGNAL_CHECK_SECONDS)

    def value(self) -> T:
        if self._error:
            raise self._error
        return self._value


def _work(inbox: "SimpleQueue[Job[Any]]") -> None:
    stays = True
    while stays:
        job = inbox.get()
        job.perform()
        stays = len(_idle) < MOST_IDLE
        if stays:
            _idle.append(inbox)
        job.finish()
        del job


class Pool:
    """Runs jobs in order, on at most POOL_SIZE workers."""

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._queue: deque[Job[Any]] = deque()
        self._workers = 0

    def submit(self, job: Job[Any]) -> None:
        with self._lock:
            if self._workers < POOL_SIZE:
                Job(self._drain).start()
                self._workers += 1
            self._queue.append(job)

    def start_now(self, job: Job[Any]) -> None:
        """Gives a job that is still queued a worker of its own."""
        with self._lock:
            if job in self._queue:
                job.start()
                self._queue.remove(job)

    def _drain(self) -> None:
        while True:
            with self._lock:
                if not self._queue:
                    self._workers -= 1
                    return
                job = self._queue.popleft()
            job.perform()
            job.finish()


def waker(event: asyncio.Event) -> Callable[[], None]:
    """Sets an event of the running loop from any thread, even once the loop has closed."""
    loop = asyncio.get_running_loop()

    def wake() -> None:
        with contextlib.suppress(RuntimeError):
            loop.call_soon_threadsafe(event.set)

    return wake


def call(function: Callable[[], T], cancel: Callable[[], object]) -> T:
    """An exception from a signal handler cancels the call, and passes on when that has ended or at the next signal."""
    if threading.current_thread() is not threading.main_thread():
        return function()
    job = Job(function)
    is_started = False
    try:
        job.start()
        is_started = True
        job.wait()
    except BaseException:
        cancel()
        if is_started:
            job.wait()
        raise
    return job.value()


async def acall(function: Callable[[], T], cancel: Callable[[], object] | None = None) -> T:
    """A cancelled task ends only when the call has, so that nothing still runs behind it."""
    done = asyncio.Event()
    job = Job(function, waker(done))
    job.start()
    try:
        await done.wait()
    except asyncio.CancelledError:
        if cancel:
            cancel()
        while not job.is_done:
            with contextlib.suppress(asyncio.CancelledError):
                await done.wait()
        raise
    return job.value()
