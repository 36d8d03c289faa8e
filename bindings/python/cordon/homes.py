"""The homes that `home=` keeps, as `cordon home` has them. Each function has a twin for asyncio."""

import builtins
import json
from functools import partial
from typing import Any

from cordon._config import Config
from cordon._library import checked, encode, lib, take_text
from cordon._threads import acall

__all__ = ["alist", "aremove", "list", "remove"]


def list() -> builtins.list[dict[str, Any]]:
    """The name, path and time of last use of each home, and whether it is in use, sorted by name."""
    config = Config({})
    return [*json.loads(take_text(checked(lib.home_list, config.handle)))]


def remove(name: str) -> None:
    """Raises an error while a sandbox uses the home."""
    config = Config({})
    checked(lib.home_remove, config.handle, encode(name))


async def alist() -> builtins.list[dict[str, Any]]:
    return await acall(list)


async def aremove(name: str) -> None:
    await acall(partial(remove, name))
