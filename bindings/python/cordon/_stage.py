"""Changes that wait for review."""

import ctypes
import json
import os
from typing import Any

from cordon._config import Config, OptionValue
from cordon._library import Text, checked, decode, encode, lib, take, vector

_PATCH, _STAT, _JSON = range(3)
_SKIP_IGNORED = 1


def _choice(paths: tuple[Text, ...], skip_ignored: bool) -> tuple[Any, int]:
    return vector(paths) if paths else None, _SKIP_IGNORED if skip_ignored else 0


class Stage:
    """What commands that ran with `stage=name` changed. The options, such as `workspace`, say where."""

    def __init__(self, name: str, **options: OptionValue) -> None:
        self.name = name
        if options.get("workspace") is None and options.get("directory") is None:
            # Fixed now, so that a later chdir cannot turn it into another project's stage.
            options["directory"] = os.getcwd()
        self._config = Config(options)

    def _diff(self, form: int, paths: tuple[Text, ...], skip_ignored: bool) -> bytes:
        length = ctypes.c_size_t()
        choice = _choice(paths, skip_ignored)
        text = checked(lib.stage_diff_with, self._config.handle, encode(self.name), form, *choice, ctypes.byref(length))
        return take(text, length)

    def diff(self, *paths: Text, skip_ignored: bool = False) -> str:
        """A patch that `git apply` accepts. os.fsencode gives its exact bytes."""
        return os.fsdecode(self._diff(_PATCH, paths, skip_ignored))

    def stat(self, *paths: Text, skip_ignored: bool = False) -> str:
        return decode(self._diff(_STAT, paths, skip_ignored))

    def changes(self, *paths: Text, skip_ignored: bool = False) -> Any:
        """What `cordon diff --json` prints."""
        return json.loads(self._diff(_JSON, paths, skip_ignored))

    def apply(self, *paths: Text, skip_ignored: bool = False) -> None:
        """Writes these paths' changes to the workspace; with no path, all of them."""
        checked(lib.stage_apply_with, self._config.handle, encode(self.name), *_choice(paths, skip_ignored))

    def discard(self) -> None:
        checked(lib.stage_discard, self._config.handle, encode(self.name))
