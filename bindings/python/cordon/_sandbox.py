"""A sandbox that stays up between commands."""

import ctypes
import json
import os
import warnings
import weakref
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import timedelta
from functools import partial
from typing import Any

from cordon._config import Approve, Config, OnEvent, OptionValue, collecting_notices, log_only_config
from cordon._errors import Error
from cordon._exec import Exec
from cordon._handle import Handle
from cordon._input import Input, Pipe, unattended
from cordon._library import Text, checked, decode, encode, lib, take, take_text, vector
from cordon._process import AsyncProcess, Follower, Process
from cordon._request import Command, OnOutput, Request, Terminal
from cordon._result import Result
from cordon._stage import Stage
from cordon._stream import Stream
from cordon._threads import acall, call

READ_LIMIT = 100 << 20

Rules = str | Iterable[str]


def _closing_result(function: Any, *arguments: object) -> Result:
    with collecting_notices() as notices:
        handle = checked(function, *arguments)
    try:
        return Result(handle, notices)
    finally:
        lib.result_free(handle)


class Sandbox:
    """Files in /tmp and HOME, and servers in the background, last until it closes. Threads may share it."""

    def __init__(
        self, *, on_event: OnEvent | None = None, approve: Approve | None = None, **options: OptionValue
    ) -> None:
        if options.get("idle"):
            warnings.warn("idle has no effect here: only a sandbox from Sandbox.start stops when idle", stacklevel=2)
        config = Config(options, on_event, approve)
        name = options.get("stage")
        place = {"workspace": options.get("workspace"), "directory": options.get("directory")}
        self._stage = Stage(name, policy=options.get("policy"), **place) if isinstance(name, str) else None
        self._adopt(checked(lib.sandbox_open, config.handle), config, None)

    def _adopt(self, pointer: int, config: Config | None, name: str | None) -> None:
        self._name = name
        self._handle = Handle("sandbox", pointer, lib.sandbox_close, config)
        self._directory = os.fsdecode(lib.sandbox_directory(pointer))
        weakref.finalize(self, self._handle.close)

    @classmethod
    def attach(cls, name: str) -> "Sandbox":
        """Joins a named sandbox. Closing leaves it running."""
        sandbox = cls.__new__(cls)
        sandbox._stage = None
        sandbox._adopt(checked(lib.sandbox_attach, encode(name)), None, name)
        return sandbox

    @classmethod
    def start(cls, name: str, **options: OptionValue) -> "Sandbox":
        """Starts a named sandbox, and joins it. It outlives this process, until it is stopped or has been idle."""
        # A keeper process owns the sandbox, and could not reach them.
        if callbacks := sorted({"on_event", "approve"} & options.keys()):
            raise Error(f"a named sandbox cannot take {callbacks[0]}", hint="open a Sandbox without a name")
        config = Config(options)
        checked(lib.sandbox_start, encode(name), config.handle)
        return cls.attach(name)

    @staticmethod
    def stop(name: str) -> None:
        """Cancels what runs in a named sandbox, and returns when it is gone. Lost work is an Error."""
        if error := Sandbox.stop_with_result(name).error:
            raise error

    @staticmethod
    def stop_with_result(name: str) -> Result:
        """`stop`, with the report of the sandbox itself. Lost work is the result's `error`."""
        return _closing_result(lib.sandbox_stop_with_result, encode(name), log_only_config())

    @staticmethod
    def logs(name: str) -> list[dict[str, Any]]:
        """What a named sandbox has said, also after its end, as in `cordon logs --json`."""
        lines = take_text(checked(lib.sandbox_logs, encode(name), True)).split("\n")
        return [json.loads(line) for line in lines if line]

    @staticmethod
    def follow_logs(name: str) -> Iterator[dict[str, Any]]:
        """`logs`, and then each new entry until the sandbox has ended."""
        return Follower(name).entries()

    @staticmethod
    def list() -> list[dict[str, Any]]:
        """This user's named sandboxes, as in `cordon ls --json`."""
        return [*json.loads(take_text(checked(lib.sandbox_list)))["sandboxes"]]

    @property
    def directory(self) -> str:
        """Where commands and relative paths start, as seen inside."""
        return self._directory

    @property
    def stage(self) -> Stage:
        if not self._stage:
            raise Error("the sandbox was not opened with a stage", hint="pass stage=NAME, or use cordon.Stage")
        return self._stage

    def _route_log(self, request: Request) -> None:
        """An attached sandbox has no configuration here, so each request brings the log callback."""
        if self._name:
            checked(lib.request_configure, request.handle, log_only_config())

    def _exec(self, request: Request) -> Exec:
        self._route_log(request)
        # Through self, so that the sandbox is not collected while the command runs.
        return Exec(request, lib.sandbox_exec, self._hold)

    def _hold(self, abort: Callable[[], None]) -> AbstractContextManager[int]:
        return self._handle.hold(abort)

    def _perform(self, request: Request, on_output: OnOutput | None) -> Result:
        self._route_log(request)
        return self._handle.use(lambda box: request.perform(lib.sandbox_run, box, on_output), request.cancel)

    def run(
        self,
        command: Command,
        *,
        input: Input = None,
        cwd: Text | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | timedelta | None = None,
        user: str | int | None = None,
        terminal: Terminal = False,
        on_output: OnOutput | None = None,
    ) -> Result:
        """Runs a shell line, or a list of arguments with no shell. A timeout of None is the policy's; 0 is none."""
        request = Request(command, unattended(input), cwd, env, timeout, user=user, terminal=terminal)
        return call(partial(self._perform, request, on_output), request.cancel)

    def stream(
        self,
        command: Command,
        *,
        input: Input | Pipe = None,
        cwd: Text | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | timedelta | None = None,
        user: str | int | None = None,
        terminal: Terminal = False,
    ) -> Stream:
        request = Request(command, input, cwd, env, timeout, user=user, terminal=terminal)
        return Stream(request, self._perform, self._exec)

    def spawn(
        self,
        command: Command,
        *,
        input: str | bytes | None = None,
        cwd: Text | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | timedelta | None = 0,
        user: str | int | None = None,
        terminal: Terminal = False,
    ) -> Process:
        """Starts a command that goes on after this call. A timeout of 0 is none; None is the policy's."""
        request = Request(command, input, cwd, env, timeout, user=user, terminal=terminal)
        return self.process(self._handle.use(lambda box: checked(lib.sandbox_spawn, box, request.handle)))

    def process(self, id: int) -> Process:
        """The command with this id, whoever started it."""
        return Process(id, self._handle, self)

    def processes(self) -> Sequence[dict[str, Any]]:
        """The commands that run, and the detached ones that have ended, as in `cordon ps --json`."""
        return [*json.loads(take_text(self._handle.use(partial(checked, lib.sandbox_processes))))["processes"]]

    def usage(self) -> dict[str, Any]:
        """Memory, CPU time and traffic as they are now."""
        return {**json.loads(take_text(self._handle.use(partial(checked, lib.sandbox_usage))))}

    def write_file(self, path: Text, content: str | bytes) -> None:
        """Writes from inside, with a command's rights, and makes the folders above the file."""
        data = content.encode() if isinstance(content, str) else bytes(memoryview(content))
        self._handle.use(lambda box: checked(lib.sandbox_write_file, box, encode(path), data, len(data), path=path))

    def read_file(self, path: Text, *, limit: int = READ_LIMIT) -> bytes:
        """Reads from inside, with a command's rights. A file past the limit is a FileError with EFBIG."""
        if not 0 < limit < 1 << 63:
            raise Error(f"{limit} is not a limit", hint="give a positive number of bytes")
        length = ctypes.c_size_t()
        arguments = encode(path), limit, ctypes.byref(length)
        return take(self._handle.use(lambda box: checked(lib.sandbox_read_file, box, *arguments, path=path)), length)

    def read_text(self, path: Text, *, limit: int = READ_LIMIT) -> str:
        return decode(self.read_file(path, limit=limit))

    def copy_in(self, host_path: Text, path: Text) -> None:
        """Copies a file or folder of the host into the sandbox, as `cp -r` does."""
        self._handle.use(lambda box: checked(lib.sandbox_copy_in, box, encode(host_path), encode(path), path=host_path))

    def copy_out(self, path: Text, host_path: Text) -> None:
        """Copies a file or folder to the host, whole or not at all, and through no link."""
        self._handle.use(lambda box: checked(lib.sandbox_copy_out, box, encode(path), encode(host_path), path=path))

    def ended(self) -> Error | None:
        """Why the sandbox can run no more commands, or None while it can."""
        try:
            self._handle.use(partial(checked, lib.sandbox_check))
        except Error as error:
            return error
        return None

    def _change_rules(self, function: Any, *lists: Rules) -> tuple[str, ...]:
        notes = ctypes.c_void_p()
        vectors = [vector([rules] if isinstance(rules, str) else rules) for rules in lists]
        self._handle.use(lambda box: checked(function, box, *vectors, ctypes.byref(notes)))
        return tuple(take_text(notes.value).splitlines()) if notes.value else ()

    def allow(self, *rules: str) -> tuple[str, ...]:
        """Allows more hosts at once. Returns notes on any part that cannot take effect."""
        return self._change_rules(lib.sandbox_allow, rules)

    def deny(self, *rules: str) -> tuple[str, ...]:
        """Denies hosts, and closes their connections. `deny("*")` goes offline."""
        return self._change_rules(lib.sandbox_deny, rules)

    def set_rules(self, *, allow: Rules = (), deny: Rules = ()) -> tuple[str, ...]:
        """Replaces all that was allowed and denied since the start. With `deny="*"`, exactly `allow` is left."""
        return self._change_rules(lib.sandbox_set_rules, allow, deny)

    def publish(self, port: int, *, host_port: int = 0) -> int:
        """Returns the port on the host's 127.0.0.1 that leads to this one inside. By default it picks a free one."""
        return int(self._handle.use(lambda box: checked(lib.sandbox_publish, box, encode(f"{host_port}:{port}"))))

    def pause(self) -> None:
        """Suspends every process, and the clocks of time-outs. Commands are refused until `resume`."""
        self._handle.use(partial(checked, lib.sandbox_pause))

    def resume(self) -> None:
        self._handle.use(partial(checked, lib.sandbox_resume))

    def snapshot(self, image: str, *, stop: bool = False) -> None:
        """Stores the writable root as an image. `stop` adds `shutdown`, and moves the files instead of copying them."""
        if not stop:
            self._handle.use(lambda pointer: checked(lib.sandbox_snapshot, pointer, encode(image)))
        elif error := self._handle.close_with(partial(self._shut_down_to_image, encode(image))).error:
            raise error

    def _shut_down_to_image(self, image: bytes, pointer: int) -> Result:
        if not self._name:
            return _closing_result(lib.sandbox_shutdown_to_image, pointer, image)
        checked(lib.sandbox_check, pointer)
        return _closing_result(lib.sandbox_stop_to_image, encode(self._name), image, log_only_config())

    def _shut_down(self, pointer: int) -> Result:
        if not self._name:
            return _closing_result(lib.sandbox_shutdown, pointer)
        # Another sandbox may have taken the name.
        checked(lib.sandbox_check, pointer)
        return self.stop_with_result(self._name)

    def shutdown(self) -> Result:
        """Ends the sandbox, even a named one, and returns its own report. If this raises, it is still open."""
        return self._handle.close_with(self._shut_down)

    def close(self) -> None:
        """Cancels what runs, and waits for it. Lost work, and an end that nobody has heard of, are warnings."""
        self._handle.close()

    def __enter__(self) -> "Sandbox":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncSandbox:
    """`Sandbox` for asyncio. It opens at `async with` or `await open()`."""

    def __init__(
        self, *, on_event: OnEvent | None = None, approve: Approve | None = None, **options: OptionValue
    ) -> None:
        self._make: Callable[[], Sandbox] = lambda: Sandbox(on_event=on_event, approve=approve, **options)
        self._sandbox: Sandbox | None = None

    @classmethod
    def wrap(cls, sandbox: Sandbox) -> "AsyncSandbox":
        """The same sandbox, for asyncio."""
        wrapper = cls()
        wrapper._sandbox = sandbox
        return wrapper

    @classmethod
    async def attach(cls, name: str) -> "AsyncSandbox":
        return cls.wrap(await acall(partial(Sandbox.attach, name)))

    @classmethod
    async def start(cls, name: str, **options: OptionValue) -> "AsyncSandbox":
        return cls.wrap(await acall(partial(Sandbox.start, name, **options)))

    @staticmethod
    async def stop(name: str) -> None:
        await acall(partial(Sandbox.stop, name))

    @staticmethod
    async def stop_with_result(name: str) -> Result:
        return await acall(partial(Sandbox.stop_with_result, name))

    @staticmethod
    async def logs(name: str) -> list[dict[str, Any]]:
        return await acall(partial(Sandbox.logs, name))

    @staticmethod
    def follow_logs(name: str) -> AsyncIterator[dict[str, Any]]:
        return Follower(name).async_entries()

    @staticmethod
    async def list() -> list[dict[str, Any]]:
        return await acall(Sandbox.list)

    @property
    def blocking(self) -> Sandbox:
        """The same sandbox, for threads."""
        if not self._sandbox:
            raise Error("the sandbox is not open", hint="use `async with`, or await its open()")
        return self._sandbox

    @property
    def directory(self) -> str:
        return self.blocking.directory

    @property
    def stage(self) -> Stage:
        return self.blocking.stage

    def _open(self) -> None:
        self._sandbox = self._sandbox or self._make()

    async def open(self) -> "AsyncSandbox":
        try:
            await acall(self._open)
        except BaseException:
            await self.close()
            raise
        return self

    async def run(
        self,
        command: Command,
        *,
        input: Input = None,
        cwd: Text | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | timedelta | None = None,
        user: str | int | None = None,
        terminal: Terminal = False,
        on_output: OnOutput | None = None,
    ) -> Result:
        """Cancelling the task cancels the command, and leaves the sandbox usable."""
        request = Request(command, unattended(input), cwd, env, timeout, user=user, terminal=terminal)
        return await self.blocking._exec(request).run(on_output)

    def stream(
        self,
        command: Command,
        *,
        input: Input | Pipe = None,
        cwd: Text | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | timedelta | None = None,
        user: str | int | None = None,
        terminal: Terminal = False,
    ) -> Stream:
        return self.blocking.stream(
            command, input=input, cwd=cwd, env=env, timeout=timeout, user=user, terminal=terminal
        )

    async def spawn(
        self,
        command: Command,
        *,
        input: str | bytes | None = None,
        cwd: Text | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | timedelta | None = 0,
        user: str | int | None = None,
        terminal: Terminal = False,
    ) -> AsyncProcess:
        start = partial(self.blocking.spawn, input=input, cwd=cwd, env=env, timeout=timeout, user=user)
        return AsyncProcess(await acall(partial(start, command, terminal=terminal)))

    def process(self, id: int) -> AsyncProcess:
        return AsyncProcess(self.blocking.process(id))

    async def processes(self) -> Sequence[dict[str, Any]]:
        return await acall(self.blocking.processes)

    async def usage(self) -> dict[str, Any]:
        return await acall(self.blocking.usage)

    async def write_file(self, path: Text, content: str | bytes) -> None:
        await acall(partial(self.blocking.write_file, path, content))

    async def read_file(self, path: Text, *, limit: int = READ_LIMIT) -> bytes:
        return await acall(partial(self.blocking.read_file, path, limit=limit))

    async def read_text(self, path: Text, *, limit: int = READ_LIMIT) -> str:
        return decode(await self.read_file(path, limit=limit))

    async def copy_in(self, host_path: Text, path: Text) -> None:
        await acall(partial(self.blocking.copy_in, host_path, path))

    async def copy_out(self, path: Text, host_path: Text) -> None:
        await acall(partial(self.blocking.copy_out, path, host_path))

    async def ended(self) -> Error | None:
        return await acall(self.blocking.ended)

    async def allow(self, *rules: str) -> tuple[str, ...]:
        return await acall(partial(self.blocking.allow, *rules))

    async def deny(self, *rules: str) -> tuple[str, ...]:
        return await acall(partial(self.blocking.deny, *rules))

    async def set_rules(self, *, allow: Rules = (), deny: Rules = ()) -> tuple[str, ...]:
        return await acall(partial(self.blocking.set_rules, allow=allow, deny=deny))

    async def publish(self, port: int, *, host_port: int = 0) -> int:
        return await acall(partial(self.blocking.publish, port, host_port=host_port))

    async def pause(self) -> None:
        await acall(self.blocking.pause)

    async def resume(self) -> None:
        await acall(self.blocking.resume)

    async def snapshot(self, image: str, *, stop: bool = False) -> None:
        await acall(partial(self.blocking.snapshot, image, stop=stop))

    async def shutdown(self) -> Result:
        return await acall(self.blocking.shutdown)

    async def close(self) -> None:
        if self._sandbox:
            await acall(self._sandbox.close)

    async def __aenter__(self) -> "AsyncSandbox":
        return await self.open()

    async def __aexit__(self, *_: object) -> None:
        await self.close()
