"""The store of images, as `cordon image` has it. Each function has a twin for asyncio, whose name starts with `a`."""

import builtins
import json
from functools import partial
from typing import Any

from cordon._config import Config
from cordon._library import Text, checked, encode, lib, take_text
from cordon._threads import acall

__all__ = ["aimport", "alist", "apull", "aremove", "asave", "import_", "list", "pull", "remove", "save"]


def _call(function: Any, *arguments: Text) -> Any:
    config = Config({})
    return checked(function, config.handle, *map(encode, arguments))


def pull(reference: str) -> None:
    _call(lib.image_pull, reference)


def import_(source: Text, name: str) -> None:
    """The source is a root file system or an OCI layout (folder or tar), a `docker save` file, or "docker:REF"."""
    _call(lib.image_import, source, name)


def save(name: str, file: Text) -> None:
    """Writes an OCI archive."""
    _call(lib.image_save, name, file)


def list() -> builtins.list[dict[str, Any]]:
    """The name, id, size, layers and time of each image, sorted by name."""
    return [*json.loads(take_text(_call(lib.image_list)))]


def remove(name: str) -> None:
    """Sandboxes that run on the image go on."""
    _call(lib.image_remove, name)


async def apull(reference: str) -> None:
    await acall(partial(pull, reference))


async def aimport(source: Text, name: str) -> None:
    await acall(partial(import_, source, name))


async def asave(name: str, file: Text) -> None:
    await acall(partial(save, name, file))


async def alist() -> builtins.list[dict[str, Any]]:
    return await acall(list)


async def aremove(name: str) -> None:
    await acall(partial(remove, name))
