"""Many commands under the same options, each in a fresh sandbox, which a pool can keep ready."""

import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial

from cordon._config import Approve, Config, OnEvent, OptionValue
from cordon._exec import Exec
from cordon._handle import Handle
from cordon._input import Input, Pipe, unattended
from cordon._library import checked, lib
from cordon._request import Command, OnOutput, Request, Terminal
from cordon._result import Result
from cordon._stream import Stream
from cordon._threads import call


class Manager:
    """`cordon.run` with the options given once. With `pool=N`, N sandboxes wait. Threads and tasks may share it."""

    def __init__(
        self, *, on_event: OnEvent | None = None, approve: Approve | None = None, **options: OptionValue
    ) -> None:
        self._config = Config(options, on_event, approve, takes_pool=True)
        self._handle = Handle("manager", checked(lib.manager_new, self._config.handle), lib.manager_free, self._config)
        weakref.finalize(self, self._handle.close)
        self._handle.use(partial(checked, lib.manager_initialize))

    def _perform(self, request: Request, on_output: OnOutput | None) -> Result:
        with self._handle.hold(request.cancel) as manager:
            return request.perform(lib.run, manager, on_output)

    def _hold(self, abort: Callable[[], None]) -> AbstractContextManager[int]:
        return self._handle.hold(abort)

    def _exec(self, request: Request) -> Exec:
        return Exec(request, lib.run_start, self._hold, self._config.has_callbacks)

    def run(
        self, command: Command, *, input: Input = None, terminal: Terminal = False, on_output: OnOutput | None = None
    ) -> Result:
        """Runs a shell line, or a list of arguments with no shell, in a sandbox that nothing else has used."""
        request = Request(command, unattended(input), terminal=terminal)
        return call(partial(self._perform, request, on_output), request.cancel)

    async def arun(
        self, command: Command, *, input: Input = None, terminal: Terminal = False, on_output: OnOutput | None = None
    ) -> Result:
        """`run` for asyncio. Cancelling the task cancels the command."""
        return await self._exec(Request(command, unattended(input), terminal=terminal)).run(on_output)

    def stream(self, command: Command, *, input: Input | Pipe = None, terminal: Terminal = False) -> Stream:
        """`run`, with the output as it comes. The command starts when the stream is entered."""
        return Stream(Request(command, input, terminal=terminal), self._perform, self._exec)

    def close(self) -> None:
        """Cancels what runs, and ends the sandboxes that wait."""
        self._handle.close()

    def __enter__(self) -> "Manager":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
