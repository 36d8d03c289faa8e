"""An object of the library that threads share."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from cordon._errors import Error

T = TypeVar("T")


class Handle:
    """Counts the calls in progress, so that none of them meets an object that has been freed."""

    def __init__(self, noun: str, pointer: int, free: Callable[[int], object], needs: object) -> None:
        self._noun = noun
        self._pointer = pointer
        self._free = free
        self._needs = needs
        self._process = os.getpid()
        self._changed = threading.Condition()
        self._calls: list[Callable[[], None] | None] = []
        self._closing = threading.RLock()
        self._is_closed = False

    def _check(self) -> None:
        if os.getpid() != self._process:
            raise Error(f"the {self._noun} belongs to the process that opened it", hint="open another after fork")
        if self._is_closed:
            raise Error(f"the {self._noun} is closed")

    @contextmanager
    def hold(self, cancel: Callable[[], None] | None = None) -> Iterator[int]:
        # First without the lock, which a forked child may have inherited locked.
        self._check()
        with self._changed:
            self._check()
            self._calls.append(cancel)
        try:
            yield self._pointer
        finally:
            with self._changed:
                self._calls.remove(cancel)
                self._changed.notify_all()

    def use(self, function: Callable[[int], T], cancel: Callable[[], None] | None = None) -> T:
        with self.hold(cancel) as pointer:
            return function(pointer)

    def _end_calls(self) -> None:
        with self._changed:
            self._is_closed = True
            cancels = [cancel for cancel in self._calls if cancel]
        # Outside the lock: cancelling an exec also finishes it.
        for cancel in cancels:
            cancel()
        with self._changed:
            self._changed.wait_for(lambda: not self._calls)

    def close_with(self, function: Callable[[int], T]) -> T:
        """Ends the calls, makes this last one, and closes. If it raises, the object stays open."""
        self._check()
        with self._closing:
            self._check()
            try:
                self._end_calls()
                value = function(self._pointer)
            except BaseException:
                self._is_closed = False
                raise
            self.close()
            return value

    def close(self) -> None:
        if os.getpid() != self._process:
            return
        with self._closing:
            self._end_calls()
            pointer, self._pointer = self._pointer, 0
            if pointer:
                self._free(pointer)
