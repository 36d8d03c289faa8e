"""Calls that need no long-lived sandbox: one command in a sandbox of its own, and questions."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from cordon._config import Approve, Config, OnEvent, OptionValue
from cordon._exec import Exec
from cordon._input import Input, Pipe, unattended
from cordon._library import Text, checked, encode, lib
from cordon._request import Command, OnOutput, Request, Terminal
from cordon._result import Result
from cordon._stream import Stream
from cordon._threads import call


@contextmanager
def _manager(config: Config) -> Iterator[int]:
    manager = checked(lib.manager_new, config.handle)
    try:
        yield manager
    finally:
        lib.manager_free(manager)


def _perform(config: Config, request: Request, on_output: OnOutput | None) -> Result:
    with _manager(config) as manager:
        return request.perform(lib.run, manager, on_output)


def _exec(config: Config, request: Request) -> Exec:
    return Exec(request, lib.run_start, lambda _abort: _manager(config), config.has_callbacks)


def run(
    command: Command,
    *,
    input: Input = None,
    terminal: Terminal = False,
    on_output: OnOutput | None = None,
    on_event: OnEvent | None = None,
    approve: Approve | None = None,
    **options: OptionValue,
) -> Result:
    """Runs a shell line, or a list of arguments with no shell. The options are the command line's flags."""
    request = Request(command, unattended(input), terminal=terminal)
    return call(partial(_perform, Config(options, on_event, approve), request, on_output), request.cancel)


async def arun(
    command: Command,
    *,
    input: Input = None,
    terminal: Terminal = False,
    on_output: OnOutput | None = None,
    on_event: OnEvent | None = None,
    approve: Approve | None = None,
    **options: OptionValue,
) -> Result:
    """`run` for asyncio. Cancelling the task cancels the command."""
    request = Request(command, unattended(input), terminal=terminal)
    return await _exec(Config(options, on_event, approve), request).run(on_output)


def stream(
    command: Command,
    *,
    input: Input | Pipe = None,
    terminal: Terminal = False,
    on_event: OnEvent | None = None,
    approve: Approve | None = None,
    **options: OptionValue,
) -> Stream:
    """`run`, with the output as it comes. The command starts when the stream is entered."""
    config = Config(options, on_event, approve)
    return Stream(Request(command, input, terminal=terminal), partial(_perform, config), partial(_exec, config))


def _ask(config: Config, function: Any, *arguments: bytes | int | None) -> dict[str, Any]:
    with _manager(config) as manager:
        answer = checked(function, manager, *arguments)
    try:
        return dict(json.loads(lib.answer_json(answer)))
    finally:
        lib.answer_free(answer)


def explain(path: Text | None = None, **options: OptionValue) -> dict[str, Any]:
    """The plan that a run would follow; or whether it could read or write a path of the host."""
    if path is None:
        return _ask(Config(options), lib.explain, None)
    return _ask(Config(options), lib.explain_path, None, encode(path))


def doctor(**options: OptionValue) -> dict[str, Any]:
    """What works on this machine, and how to mend the rest."""
    return _ask(Config(options), lib.doctor)
