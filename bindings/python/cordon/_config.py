"""Keywords become a configuration. The names come from the library's own table, so none is repeated here."""

import difflib
import functools
import itertools
import json
import logging
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from cordon._errors import Error
from cordon._library import ApprovalCallback, EventCallback, LogCallback, checked, decode, encode, lib

Scalar = str | int | float | timedelta | os.PathLike[str]
OptionValue = Scalar | Iterable[Scalar] | Mapping[str, Scalar | None] | None
OnEvent = Callable[[dict[str, Any]], object]
Approve = Callable[[str, int], bool]

logger = logging.getLogger("cordon")
_LEVELS = [logging.WARNING, logging.INFO, logging.DEBUG]
_thread = threading.local()
MOST_NOTICES = 100


@dataclass(frozen=True)
class Option:
    flag: str
    argument: str | None
    """Such as "SIZE"; None for a switch."""
    help: str


@functools.cache
def options() -> Mapping[str, Option]:
    """Every option, by its keyword."""
    entries = (each.contents for each in itertools.takewhile(bool, map(lib.option_at, itertools.count())))
    found = (Option(decode(each.name), each.argument and decode(each.argument), decode(each.help)) for each in entries)
    return {option.flag.replace("-", "_"): option for option in found}


def assignment(name: str, value: str) -> str:
    if not name or "=" in name:
        raise Error(f"{name!r} cannot be a name: it is empty or holds '='")
    return f"{name}={value}"


def _word(keyword: str, value: object) -> str:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, str | os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{keyword} takes text, a number or a path, not {type(value).__name__}")
    return f"{value:.9f}".rstrip("0").rstrip(".") if isinstance(value, float) else str(value)


def _words(keyword: str, option: Option, value: OptionValue) -> list[str]:
    if value is None:
        return []
    if option.argument is None:
        if not isinstance(value, bool):
            raise TypeError(f"{keyword} takes True or False, not {type(value).__name__}")
        return ["true" if value else "false"]
    if isinstance(value, Mapping):
        return [name if each is None else assignment(name, _word(keyword, each)) for name, each in value.items()]
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return [_word(keyword, each) for each in value]
    return [_word(keyword, value)]


@contextmanager
def collecting_notices(notices: list[str] | None = None) -> Iterator[list[str]]:
    """The library logs on the thread that called it, so what this thread hears is about this command."""
    outer = getattr(_thread, "notices", None)
    _thread.notices = [] if notices is None else notices
    try:
        yield _thread.notices
    finally:
        _thread.notices = outer


def _log(_context: None, level: int, message: bytes) -> None:
    notices = getattr(_thread, "notices", None)
    if _LEVELS[level] == logging.INFO and notices is not None and len(notices) < MOST_NOTICES:
        notices.append(decode(message))
    logger.log(_LEVELS[level], "%s", decode(message))


_log_callback = LogCallback(_log)


def _event_callback(on_event: OnEvent) -> Any:
    def deliver(_context: None, _kind: bytes, line: bytes) -> None:
        try:
            on_event(json.loads(line))
        except BaseException:
            logger.exception("on_event raised an exception")

    return EventCallback(deliver)


def _approval_callback(approve: Approve) -> Any:
    # Only True approves: a coroutine that nobody awaited, or the text "no", is truthy too.
    def ask(_context: None, host: bytes, port: int) -> bool:
        try:
            return approve(decode(host), port) is True
        except BaseException:
            logger.exception("approve raised an exception, so the host is denied")
            return False

    return ApprovalCallback(ask)


@functools.cache
def log_only_config() -> int:
    """For calls on a named sandbox, whose options are already set. It lasts as long as the process."""
    handle: int = lib.config_new()
    if not handle:
        raise MemoryError
    lib.config_set_log(handle, _log_callback, None)
    return handle


class Config:
    """Must outlive whatever the library makes from it, because it holds the callbacks."""

    def __init__(
        self,
        keywords: Mapping[str, OptionValue],
        on_event: OnEvent | None = None,
        approve: Approve | None = None,
        *,
        takes_pool: bool = False,
    ) -> None:
        if keywords.get("pool") and not takes_pool:
            raise Error("pool keeps sandboxes ready for later calls", hint="use cordon.Manager(pool=N) and its run")
        self.has_callbacks = bool(on_event or approve)
        self.handle: int = lib.config_new()
        if not self.handle:
            raise MemoryError
        weakref.finalize(self, lib.config_free, self.handle).atexit = False
        lib.config_set_log(self.handle, _log_callback, None)
        checked(lib.config_read_environment, self.handle)
        for keyword, value in keywords.items():
            self._set(keyword, value)
        if on_event:
            self._on_event = _event_callback(on_event)
            lib.config_set_event_callback(self.handle, self._on_event, None)
        if approve:
            self._approve = _approval_callback(approve)
            lib.config_set_approval_callback(self.handle, self._approve, None, 0)

    def _set(self, keyword: str, value: OptionValue) -> None:
        option = options().get(keyword)
        if not option:
            nearest = difflib.get_close_matches(keyword, options(), n=1)
            hint = f"did you mean {nearest[0]}?" if nearest else "cordon.options() lists them"
            raise Error(f"unknown option {keyword!r}", hint=hint)
        for word in _words(keyword, option, value):
            checked(lib.config_set, self.handle, option.flag.encode(), encode(word))
