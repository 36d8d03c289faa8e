"""Programs that call tools. The program runs in a sandbox, and the tools stay in this process or behind it."""

import asyncio
import contextlib
import dataclasses
import weakref
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Literal, TypedDict

from cordon import _tools
from cordon._config import Config, OnEvent, OptionValue, collecting_notices, logger
from cordon._errors import Error
from cordon._handle import Handle
from cordon._library import Text, checked, encode, lib
from cordon._result import Result
from cordon._threads import Job, acall, call
from cordon._tools import Handlers, Tool

Language = Literal["js", "python"]
ToolLike = Tool | Callable[..., object]
Tools = Mapping[str, Iterable[ToolLike] | Mapping[str, ToolLike]]
Resources = Mapping[str, Callable[[str], object]]
Groups = Mapping[str, Iterable[str]]

_UNUSED_OPTIONS = {
    "cpu_time": 'use limits={"timeout_ms": ...}',
    "max_output": 'use limits={"max_output_size": ...}',
    "idle": 'use limits={"pool_idle_ms": ...}',
    "hide": "a worker sees only the system's folders; use image= to choose those",
}


class CodeLimits(TypedDict, total=False):
    """Sizes are bytes, or text such as "64M"."""

    timeout_ms: int
    max_heap_size: int | str
    max_tool_calls: int
    max_parallel: int
    max_code_size: int | str
    max_tool_call_args_size: int | str
    max_output_size: int | str
    max_resource_size: int | str
    max_ipc_message_size: int | str
    pool_min: int
    pool_max: int
    pool_idle_ms: int
    stash: bool


class CodeResult(Result):
    """What became of a program. One that threw, or met a limit, is a result too."""

    @property
    def value(self) -> Any:
        """What the program returned, or None if it failed."""
        return self.report["code"]["result"]

    @property
    def failure(self) -> str | None:
        """Why the program failed, with its line numbers."""
        return self.report["code"]["error"] or None

    @property
    def error_kind(self) -> Literal["timeout", "heap_limit", "js_error", "execution"] | None:
        return self.report["code"]["error_kind"] or None

    @property
    def logs(self) -> list[str]:
        return list(self.report["code"]["logs"])

    @property
    def tool_calls(self) -> int:
        return int(self.report["code"]["tool_calls"])

    def check(self) -> "CodeResult":
        super().check()
        return self


class _Program:
    handle: int | None = None

    def __init__(self, source: str, language: Language, search: bool) -> None:
        self._free = lib.program_free
        if "\0" in source:
            raise Error("the program holds a NUL character", hint="write it as an escape")
        self.handle = checked(lib.program_new, encode(language), source.encode(errors="backslashreplace"))
        lib.program_set_search(self.handle, search)

    def __del__(self) -> None:
        if self.handle:
            self._free(self.handle)

    def cancel(self) -> None:
        lib.program_cancel(self.handle)

    def perform(self, code: int) -> CodeResult:
        with collecting_notices() as notices:
            handle = checked(lib.code_run, code, self.handle)
        try:
            return CodeResult(handle, notices)
        finally:
            lib.result_free(handle)


def _each(value: Any) -> Any:
    return [value] if isinstance(value, str | bytes | Tool) or not isinstance(value, Iterable) else value


def _add_tools(code: int, handlers: Handlers, tools: Tools) -> None:
    for server, members in tools.items():
        named = members.items() if isinstance(members, Mapping) else [(None, each) for each in _each(members)]
        for key, member in named:
            tool = member if isinstance(member, Tool) else Tool(member)
            *texts, invoke = _tools.describe(dataclasses.replace(tool, name=key or tool.name))
            checked(lib.code_add_tool, code, *map(encode, [server, *texts]), _tools.callback, handlers.add(invoke))


def _free(handlers: Handlers, config: Config, code: int) -> None:
    if handlers.close():
        lib.code_free(code)
        return
    # The library waits for a function that hangs, which must not keep Python from going on, or from exiting.
    logger.warning("a tool is still running, so the servers stay up until it returns")
    with contextlib.suppress(RuntimeError):
        Job(lambda: (lib.code_free(code), config)).start()


class Code:
    """Tools, a stash and a pool of warm workers. Threads may share it."""

    _loop: asyncio.AbstractEventLoop | None = None

    def __init__(
        self,
        tools: Tools | None = None,
        *,
        resources: Resources | None = None,
        servers: Text | Iterable[Text] = (),
        groups: Groups | None = None,
        open_groups: Groups | None = None,
        limits: CodeLimits | None = None,
        on_event: OnEvent | None = None,
        **options: OptionValue,
    ) -> None:
        for keyword, hint in _UNUSED_OPTIONS.items():
            if options.get(keyword):
                raise Error(f"{keyword} does not apply to programs", hint=hint)
        config = Config(options, on_event)
        handlers = Handlers(self._loop)
        code = checked(lib.code_new, config.handle)
        self._handle = Handle("code runner", code, partial(_free, handlers, config), config)
        weakref.finalize(self, self._handle.close)
        try:
            for name, value in (limits or {}).items():
                word = str(value).lower() if isinstance(value, bool) else str(value)
                checked(lib.code_set, code, encode(name), encode(word))
            _add_tools(code, handlers, tools or {})
            for server, read in (resources or {}).items():
                key = handlers.add(_tools.reader(read))
                checked(lib.code_add_resources, code, encode(server), _tools.callback, key)
            for path in _each(servers):
                checked(lib.code_add_servers, code, encode(path))
            for is_strict, table in [(False, open_groups), (True, groups)]:
                for group, members in (table or {}).items():
                    for server in _each(members):
                        checked(lib.code_set_group, code, encode(server), encode(group), is_strict)
        except BaseException:
            self.close()
            raise

    def _perform(self, program: _Program) -> CodeResult:
        return self._handle.use(program.perform, program.cancel)

    def run(self, source: str, language: Language = "js", *, search: bool = False) -> CodeResult:
        """Runs one program in a worker of its own. A search program gets only the manifest."""
        program = _Program(source, language, search)
        return call(partial(self._perform, program), program.cancel)

    def close(self) -> None:
        """Cancels the programs that run, and ends the workers and servers."""
        self._handle.close()

    def __enter__(self) -> "Code":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncCode:
    """`Code` for asyncio. It opens at `async with` or `await open()`, and async tools run on that loop."""

    def __init__(
        self,
        tools: Tools | None = None,
        *,
        resources: Resources | None = None,
        servers: Text | Iterable[Text] = (),
        groups: Groups | None = None,
        open_groups: Groups | None = None,
        limits: CodeLimits | None = None,
        on_event: OnEvent | None = None,
        **options: OptionValue,
    ) -> None:
        self._keywords: dict[str, Any] = dict(options, tools=tools, resources=resources, servers=servers)
        self._keywords.update(groups=groups, open_groups=open_groups, limits=limits, on_event=on_event)
        self._code: Code | None = None

    def _open(self, loop: asyncio.AbstractEventLoop) -> None:
        if not self._code:
            code = Code.__new__(Code)
            code._loop = loop
            Code.__init__(code, **self._keywords)
            self._code = code

    async def open(self) -> "AsyncCode":
        try:
            await acall(partial(self._open, asyncio.get_running_loop()))
        except BaseException:
            await self.close()
            raise
        return self

    async def run(self, source: str, language: Language = "js", *, search: bool = False) -> CodeResult:
        """Cancelling the task cancels the program, and the async tools that it waits for."""
        if not self._code:
            raise Error("the code runner is not open", hint="use `async with`, or await its open()")
        program = _Program(source, language, search)
        return await acall(partial(self._code._perform, program), program.cancel)

    async def close(self) -> None:
        if self._code:
            await acall(self._code.close)

    async def __aenter__(self) -> "AsyncCode":
        return await self.open()

    async def __aexit__(self, *_: object) -> None:
        await self.close()
