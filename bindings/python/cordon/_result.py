"""What became of a command."""

import ctypes
import json
from functools import cached_property
from typing import Any, Literal

from cordon._errors import Error
from cordon._library import decode, lib

Outcome = Literal[
    "exited",
    "signaled",
    "timeout",
    "out_of_memory",
    "out_of_disk",
    "cpu_time",
    "cancelled",
    "failed",
    "out_of_fuel",
    "trapped",
]


def _captured(function: Any, handle: int) -> bytes:
    length = ctypes.c_size_t()
    pointer = function(handle, ctypes.byref(length))
    return ctypes.string_at(pointer, length.value) if length.value else b""


class Result:
    """A command that ran and failed, or was killed, is a result too. In text, bytes that are not UTF-8 are U+FFFD."""

    def __init__(self, handle: int, notices: list[str]) -> None:
        self.notices = notices
        self.exit_code: int = lib.result_exit_code(handle)
        self.outcome: Outcome = lib.result_outcome(handle).decode()
        self.raw_stdout = _captured(lib.result_stdout, handle)
        self.raw_stderr = _captured(lib.result_stderr, handle)
        self._json: bytes = lib.result_json(handle)

    @cached_property
    def report(self) -> dict[str, Any]:
        """What `cordon run --json` prints."""
        return dict(json.loads(self._json))

    @cached_property
    def stdout(self) -> str:
        return decode(self.raw_stdout)

    @cached_property
    def stderr(self) -> str:
        return decode(self.raw_stderr)

    @property
    def output(self) -> str:
        """Both streams, with a line between them if both have text."""
        return str(self.report["output"])

    @property
    def truncated(self) -> bool:
        return bool(self.report["truncated"])

    @property
    def denied(self) -> list[dict[str, Any]]:
        """The connections that were refused, each with the hint that would allow it."""
        return list((self.report.get("network") or {}).get("denied", []))

    @property
    def error(self) -> Error | None:
        """Why cordon had to stop the command, if the outcome is "failed" or "trapped"."""
        found = self.report["error"]
        return Error(found["message"], found["code"], found["hint"] or "", found["retryable"]) if found else None

    @property
    def ok(self) -> bool:
        return self.outcome == "exited" and self.exit_code == 0

    def check(self) -> "Result":
        """Returns itself if the command exited with 0, and raises CommandError otherwise."""
        if not self.ok:
            raise CommandError(self)
        return self

    def __repr__(self) -> str:
        return (
            f"<cordon.Result {self.outcome} {self.exit_code} stdout={self.stdout!r:.200} stderr={self.stderr!r:.200}>"
        )


class CommandError(Error):
    """The command did not exit with 0. `code` is the outcome."""

    def __init__(self, result: Result) -> None:
        hints = [result.error.hint] if result.error else result.notices
        message = f"the command ended with status {result.exit_code} ({result.outcome})"
        if detail := result.error.message if result.error else result.stderr.strip()[-500:]:
            message += f": {detail}"
        super().__init__(message, result.outcome, "; ".join(hints))
        self.result = result

    def __reduce__(self) -> tuple[Any, ...]:
        return CommandError, (self.result,)
