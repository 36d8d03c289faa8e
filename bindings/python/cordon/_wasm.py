"""WebAssembly modules, each in a sandbox of its own."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from cordon._config import Config, OnEvent, OptionValue
from cordon._errors import Error
from cordon._library import Text, lib
from cordon._once import _ask, _exec, _perform
from cordon._request import OnOutput, Request
from cordon._result import Result
from cordon._threads import call


def _fuel(fuel: int) -> int:
    """ctypes would wrap a number that does not fit."""
    if type(fuel) is not int or not 0 <= fuel < 2**63:
        raise Error(f"{fuel!r} is not an amount of fuel", hint="give a whole number below 2**63, or 0 for no limit")
    return fuel


def _request(module: Text, arguments: Sequence[Text], input: str | bytes | None, fuel: int) -> Request:
    if isinstance(arguments, str | bytes):
        raise Error("a module's arguments are a list, not one text", hint="no shell splits them")
    return Request([module, *arguments], input, wasm_fuel=_fuel(fuel))


def wasm(
    module: Text,
    arguments: Sequence[Text] = (),
    *,
    fuel: int = 0,
    input: str | bytes | None = None,
    on_output: OnOutput | None = None,
    on_event: OnEvent | None = None,
    **options: OptionValue,
) -> Result:
    """Runs the WASI preview 1 module at this path. The options are the command line's flags."""
    request = _request(module, arguments, input, fuel)
    return call(partial(_perform, Config(options, on_event), request, on_output), request.cancel)


async def awasm(
    module: Text,
    arguments: Sequence[Text] = (),
    *,
    fuel: int = 0,
    input: str | bytes | None = None,
    on_output: OnOutput | None = None,
    on_event: OnEvent | None = None,
    **options: OptionValue,
) -> Result:
    """`wasm` for asyncio. Cancelling the task cancels the module."""
    request = _request(module, arguments, input, fuel)
    return await _exec(Config(options, on_event), request).run(on_output)


def explain_wasm(*, fuel: int = 0, **options: OptionValue) -> dict[str, Any]:
    """The plan that `wasm` would follow."""
    return _ask(Config(options), lib.explain_wasm, None, _fuel(fuel))
