"""One command: what to run, where its output goes, and how it becomes a result."""

import codecs
import ctypes
import os
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal

from cordon._config import assignment, collecting_notices
from cordon._errors import Error
from cordon._input import PIPE, Feed, Input, Pipe, descriptor, whole
from cordon._library import OutputCallback, Text, checked, encode, lib, vector
from cordon._result import Result

Command = str | Sequence[Text]
Terminal = bool | tuple[int, int]
DEFAULT_WINDOW = 24, 80


@dataclass(frozen=True)
class Chunk:
    stream: Literal["stdout", "stderr"]
    data: bytes
    text: str
    """The data as UTF-8. A character that is split between chunks comes whole with the later one."""


OnOutput = Callable[[Chunk], object]


def seconds_of(timeout: float | timedelta) -> float:
    seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
    if not isinstance(seconds, int | float) or not 0 <= seconds < float("inf"):
        raise Error(f"{timeout!r} is not a time-out", hint="give a number of seconds, or 0 for none")
    return seconds


def _window(size: object) -> tuple[int, int]:
    match size:
        case (int(rows), int(columns)) if 0 < rows < 1 << 16 and 0 < columns < 1 << 16:
            return rows, columns
    raise Error(f"{size!r} is not the size of a terminal", hint="give rows and columns, each from 1 to 65535")


class Request:
    handle: int | None = None
    feed: Feed | None = None

    def __init__(
        self,
        command: Command,
        input: Input | Pipe,
        cwd: Text | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | timedelta | None = None,
        wasm_fuel: int | None = None,
        user: str | int | None = None,
        terminal: Terminal = False,
    ) -> None:
        self._free = lib.request_free
        self._failures: list[BaseException] = []
        if isinstance(command, str):
            self.handle = checked(lib.request_new_shell, encode(command))
        elif wasm_fuel is not None:
            self.handle = checked(lib.request_new_wasm, vector(command), wasm_fuel)
        else:
            self.handle = checked(lib.request_new, vector(command))
        # Held, so that a file stays open while the library reads its descriptor.
        self._input = input
        self.is_writable = input is PIPE
        if input is not None:
            self._set_input(input)
        self._has_terminal = terminal is not False
        if self._has_terminal:
            lib.request_set_terminal(self.handle, *_window(DEFAULT_WINDOW if terminal is True else terminal))
        if cwd is not None:
            lib.request_set_directory(self.handle, encode(cwd))
        if user is not None:
            lib.request_set_user(self.handle, encode(str(user)))
        for name, value in (env or {}).items():
            lib.request_add_env(self.handle, encode(assignment(name, os.fsdecode(value))))
        if timeout is not None:
            lib.request_set_timeout(self.handle, seconds_of(timeout))

    def __del__(self) -> None:
        if self.handle:
            self._free(self.handle)

    def _set_input(self, source: Any) -> None:
        if (data := whole(source)) is not None:
            lib.request_set_stdin(self.handle, data, len(data))
        elif (fd := descriptor(source)) is not None:
            lib.request_set_stdin_fd(self.handle, fd)
        else:
            self.feed = Feed(source)
            lib.request_set_stdin_fd(self.handle, self.feed.reader.fileno())

    @contextmanager
    def feeding(self, is_on_loop: bool) -> Iterator[None]:
        """Supplies stdin for as long as the command runs. What the source raises cancels the command."""
        if not self.feed:
            yield
            return
        try:
            self.feed.start(self._fail, is_on_loop)
            yield
        finally:
            self.feed.end()

    def _fail(self, error: BaseException) -> None:
        self._failures.append(error)
        self.cancel()

    def resize(self, rows: int, columns: int) -> None:
        if not self._has_terminal:
            raise Error("the command has no terminal", hint="pass terminal=True")
        lib.request_resize(self.handle, *_window((rows, columns)))

    def signal(self, number: int) -> None:
        if not 0 < number < signal.NSIG:
            raise Error(f"{number} is not a signal", hint="give one such as signal.SIGINT")
        lib.request_signal(self.handle, number)

    def shorten_timeout(self, timeout: float | None) -> "Request":
        """For a number that a model may have chosen, which must not lift the policy's limit."""
        if timeout is not None:
            lib.request_shorten_timeout(self.handle, seconds_of(timeout))
        return self

    def cancel(self) -> None:
        lib.request_cancel(self.handle)

    def _output_callback(self, on_output: OnOutput) -> Any:
        decoders = {number: codecs.getincrementaldecoder("utf-8")("replace") for number in [1, 2]}
        # Not self: a cycle would keep the request's descriptor open until the next collection.
        failures, handle = self._failures, self.handle

        def deliver(_context: None, stream: int, pointer: int, length: int) -> bool:
            try:
                if not failures:
                    data = ctypes.string_at(pointer, length)
                    on_output(Chunk("stdout" if stream == 1 else "stderr", data, decoders[stream].decode(data)))
            except BaseException as error:
                failures.append(error)
                lib.request_cancel(handle)
            return True

        return OutputCallback(deliver)

    def set_output(self, on_output: OnOutput | None) -> None:
        if on_output:
            self._callback = self._output_callback(on_output)
            lib.request_set_output_callback(self.handle, self._callback, None)

    def perform(self, function: Any, runner: int, on_output: OnOutput | None) -> Result:
        self.set_output(on_output)
        with self.feeding(is_on_loop=False), collecting_notices() as notices:
            return self.result(checked(function, runner, self.handle), notices)

    def result(self, handle: int, notices: list[str]) -> Result:
        """Frees the library's result, and raises what the output callback or the input raised."""
        # No more output comes, and the callback may refer back to whoever holds this request.
        self._callback = None
        try:
            if self._failures:
                raise self._failures.pop()
            return Result(handle, notices)
        finally:
            lib.result_free(handle)
