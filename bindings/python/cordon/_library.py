"""libcordon through ctypes: where it lies, its signatures, and how text and errors cross."""

import ctypes
import os
from collections.abc import Iterable
from ctypes import CFUNCTYPE, POINTER, c_bool, c_char_p, c_double, c_int, c_size_t, c_uint16, c_uint32, c_void_p
from pathlib import Path
from typing import Any

from cordon._errors import Error, file_error

Text = str | bytes | os.PathLike[str]

LogCallback = CFUNCTYPE(None, c_void_p, c_int, c_char_p)
EventCallback = CFUNCTYPE(None, c_void_p, c_char_p, c_char_p)
ApprovalCallback = CFUNCTYPE(c_bool, c_void_p, c_char_p, c_uint16)
OutputCallback = CFUNCTYPE(c_bool, c_void_p, c_int, c_void_p, c_size_t)
CallCallback = CFUNCTYPE(None, c_void_p, c_void_p)


class OptionEntry(ctypes.Structure):
    _fields_ = tuple((name, c_char_p) for name in ["name", "argument", "section", "help"])


_HANDLE = _OUT = c_void_p
# The result, then the arguments.
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "version": (c_char_p,),
    "error_message": (c_char_p, _HANDLE),
    "error_code": (c_char_p, _HANDLE),
    "error_hint": (c_char_p, _HANDLE),
    "error_retryable": (c_bool, _HANDLE),
    "error_errno": (c_int, _HANDLE),
    "error_free": (None, _HANDLE),
    "option_at": (POINTER(OptionEntry), c_size_t),
    "config_new": (_HANDLE,),
    "config_set": (c_bool, _HANDLE, c_char_p, c_char_p, _OUT),
    "config_read_environment": (c_bool, _HANDLE, _OUT),
    "config_set_log": (None, _HANDLE, LogCallback, c_void_p),
    "config_set_event_callback": (None, _HANDLE, EventCallback, c_void_p),
    "config_set_approval_callback": (None, _HANDLE, ApprovalCallback, c_void_p, c_uint32),
    "config_free": (None, _HANDLE),
    "manager_new": (_HANDLE, _HANDLE, _OUT),
    "manager_initialize": (c_bool, _HANDLE, _OUT),
    "manager_free": (None, _HANDLE),
    "request_new": (_HANDLE, POINTER(c_char_p), _OUT),
    "request_new_shell": (_HANDLE, c_char_p, _OUT),
    "request_new_wasm": (_HANDLE, POINTER(c_char_p), ctypes.c_uint64, _OUT),
    "request_set_directory": (None, _HANDLE, c_char_p),
    "request_set_user": (None, _HANDLE, c_char_p),
    "request_set_timeout": (None, _HANDLE, c_double),
    "request_shorten_timeout": (None, _HANDLE, c_double),
    "request_add_env": (None, _HANDLE, c_char_p),
    "request_set_stdin": (None, _HANDLE, c_char_p, c_size_t),
    "request_set_stdin_fd": (None, _HANDLE, c_int),
    "request_set_terminal": (None, _HANDLE, c_uint16, c_uint16),
    "request_resize": (None, _HANDLE, c_uint16, c_uint16),
    "request_signal": (None, _HANDLE, c_int),
    "request_set_output_callback": (None, _HANDLE, OutputCallback, c_void_p),
    "request_configure": (c_bool, _HANDLE, _HANDLE, _OUT),
    "request_cancel": (None, _HANDLE),
    "request_free": (None, _HANDLE),
    "run": (_HANDLE, _HANDLE, _HANDLE, _OUT),
    "run_start": (_HANDLE, _HANDLE, _HANDLE, _OUT),
    "exec_fd": (c_int, _HANDLE, _OUT),
    "exec_poll": (c_bool, _HANDLE),
    "exec_finish": (_HANDLE, _HANDLE, _OUT),
    "result_exit_code": (c_int, _HANDLE),
    "result_outcome": (c_char_p, _HANDLE),
    "result_stdout": (c_void_p, _HANDLE, _OUT),
    "result_stderr": (c_void_p, _HANDLE, _OUT),
    "result_json": (c_char_p, _HANDLE),
    "result_free": (None, _HANDLE),
    "explain": (_HANDLE, _HANDLE, c_char_p, _OUT),
    "explain_path": (_HANDLE, _HANDLE, c_char_p, c_char_p, _OUT),
    "explain_wasm": (_HANDLE, _HANDLE, c_char_p, ctypes.c_uint64, _OUT),
    "doctor": (_HANDLE, _HANDLE, _OUT),
    "answer_json": (c_char_p, _HANDLE),
    "answer_free": (None, _HANDLE),
    "sandbox_open": (_HANDLE, _HANDLE, _OUT),
    "sandbox_attach": (_HANDLE, c_char_p, _OUT),
    "sandbox_start": (c_bool, c_char_p, _HANDLE, _OUT),
    "sandbox_stop_with_result": (_HANDLE, c_char_p, _HANDLE, _OUT),
    "sandbox_logs": (c_void_p, c_char_p, c_bool, _OUT),
    "sandbox_list": (c_void_p, _OUT),
    "sandbox_run": (_HANDLE, _HANDLE, _HANDLE, _OUT),
    "sandbox_write_file": (c_bool, _HANDLE, c_char_p, c_char_p, c_size_t, _OUT),
    "sandbox_read_file": (c_void_p, _HANDLE, c_char_p, c_size_t, _OUT, _OUT),
    "sandbox_copy_in": (c_bool, _HANDLE, c_char_p, c_char_p, _OUT),
    "sandbox_copy_out": (c_bool, _HANDLE, c_char_p, c_char_p, _OUT),
    "sandbox_directory": (c_char_p, _HANDLE),
    "sandbox_exec": (_HANDLE, _HANDLE, _HANDLE, _OUT),
    "sandbox_check": (c_bool, _HANDLE, _OUT),
    "sandbox_shutdown": (_HANDLE, _HANDLE, _OUT),
    "sandbox_allow": (c_bool, _HANDLE, POINTER(c_char_p), _OUT, _OUT),
    "sandbox_deny": (c_bool, _HANDLE, POINTER(c_char_p), _OUT, _OUT),
    "sandbox_set_rules": (c_bool, _HANDLE, POINTER(c_char_p), POINTER(c_char_p), _OUT, _OUT),
    "sandbox_publish": (c_uint16, _HANDLE, c_char_p, _OUT),
    "sandbox_pause": (c_bool, _HANDLE, _OUT),
    "sandbox_resume": (c_bool, _HANDLE, _OUT),
    "sandbox_snapshot": (c_bool, _HANDLE, c_char_p, _OUT),
    "sandbox_shutdown_to_image": (_HANDLE, _HANDLE, c_char_p, _OUT),
    "sandbox_stop_to_image": (_HANDLE, c_char_p, c_char_p, _HANDLE, _OUT),
    "sandbox_spawn": (ctypes.c_uint64, _HANDLE, _HANDLE, _OUT),
    "sandbox_usage": (c_void_p, _HANDLE, _OUT),
    "sandbox_processes": (c_void_p, _HANDLE, _OUT),
    "sandbox_kill": (c_bool, _HANDLE, ctypes.c_uint64, c_int, _OUT),
    "sandbox_wait": (c_bool, _HANDLE, ctypes.c_uint64, c_uint32, _OUT, _OUT),
    "sandbox_read_output": (c_bool, _HANDLE, ctypes.c_uint64, _OUT, c_size_t, c_uint32, OutputCallback, c_void_p, _OUT),
    "follower_new": (_HANDLE, c_char_p, c_bool, _OUT),
    "follower_read": (c_void_p, _HANDLE, c_uint32, _OUT, _OUT),
    "follower_free": (None, _HANDLE),
    "sandbox_close": (None, _HANDLE),
    "image_pull": (c_bool, _HANDLE, c_char_p, _OUT),
    "image_import": (c_bool, _HANDLE, c_char_p, c_char_p, _OUT),
    "image_save": (c_bool, _HANDLE, c_char_p, c_char_p, _OUT),
    "image_list": (c_void_p, _HANDLE, _OUT),
    "home_list": (c_void_p, _HANDLE, _OUT),
    "home_remove": (c_bool, _HANDLE, c_char_p, _OUT),
    "image_remove": (c_bool, _HANDLE, c_char_p, _OUT),
    "code_new": (_HANDLE, _HANDLE, _OUT),
    "code_set": (c_bool, _HANDLE, c_char_p, c_char_p, _OUT),
    "code_add_tool": (c_bool, _HANDLE, c_char_p, c_char_p, c_char_p, c_char_p, CallCallback, c_void_p, _OUT),
    "code_add_resources": (c_bool, _HANDLE, c_char_p, CallCallback, c_void_p, _OUT),
    "code_add_servers": (c_bool, _HANDLE, c_char_p, _OUT),
    "code_set_group": (c_bool, _HANDLE, c_char_p, c_char_p, c_bool, _OUT),
    "code_run": (_HANDLE, _HANDLE, _HANDLE, _OUT),
    "code_free": (None, _HANDLE),
    "program_new": (_HANDLE, c_char_p, c_char_p, _OUT),
    "program_set_search": (None, _HANDLE, c_bool),
    "program_cancel": (None, _HANDLE),
    "program_free": (None, _HANDLE),
    "call_name": (c_char_p, _HANDLE),
    "call_arguments": (c_char_p, _HANDLE),
    "call_is_abandoned": (c_bool, _HANDLE),
    "call_answer": (None, _HANDLE, c_char_p),
    "call_fail": (None, _HANDLE, c_char_p, c_char_p),
    "stage_diff_with": (c_void_p, _HANDLE, c_char_p, c_int, POINTER(c_char_p), c_int, _OUT, _OUT),
    "stage_apply_with": (c_bool, _HANDLE, c_char_p, POINTER(c_char_p), c_int, _OUT),
    "stage_discard": (c_bool, _HANDLE, c_char_p, _OUT),
}


def _load() -> ctypes.CDLL:
    """The wheel's copy; else the checkout's, when this package lies in one; else the system's."""
    name = "libcordon.so.0"
    package = Path(__file__).resolve().parent
    places = [package / "lib" / name]
    # The manylinux wheel puts it under the installation's prefix, or under pip's --target.
    if package.parent.name in ("site-packages", "dist-packages") and len(package.parents) > 3:
        places.append(package.parents[3] / "lib/cordon" / name)
    places.append(package.parent / "lib/cordon" / name)
    if package.parts[-3:-1] == ("bindings", "python"):
        places.append(package.parents[2] / "build/lib" / name)
    path = os.environ.get("CORDON_LIBRARY") or next((str(place) for place in places if place.exists()), name)
    try:
        return ctypes.CDLL(path)
    except OSError as error:
        raise ImportError(f"cannot load libcordon: {error}; reinstall cordon, or set CORDON_LIBRARY") from error


class _Functions:
    """cordon_NAME as the attribute NAME, bound at its first use."""

    def __init__(self) -> None:
        self._library = _load()

    def __getattr__(self, name: str) -> Any:
        if name not in SIGNATURES:
            raise AttributeError(name)
        function = self._library[f"cordon_{name}"]
        function.restype, *arguments = SIGNATURES[name]
        function.argtypes = arguments
        setattr(self, name, function)
        return function


lib = _Functions()
_free = ctypes.CDLL(None).free
_free.argtypes, _free.restype = [c_void_p], None


def version() -> str:
    return decode(lib.version())


def encode(text: Text) -> bytes:
    """C would stop at a NUL, and so act on something other than what was asked."""
    encoded = os.fsencode(text)
    if b"\0" in encoded:
        raise Error("an argument, path, variable or option holds a NUL character", hint="pass such data as input")
    return encoded


def decode(raw: bytes) -> str:
    return raw.decode(errors="replace")


def vector(texts: Iterable[Text]) -> Any:
    words = [encode(text) for text in texts]
    return (c_char_p * (len(words) + 1))(*words, None)


def take(pointer: int, length: c_size_t) -> bytes:
    """Copies what the library allocated, and frees it."""
    try:
        return bytes((ctypes.c_char * length.value).from_address(pointer))
    finally:
        _free(pointer)


def take_text(pointer: int) -> str:
    return decode(take(pointer, c_size_t(len(ctypes.string_at(pointer)))))


def checked(function: Any, *arguments: object, path: Text | None = None, failed: int | None = None) -> Any:
    """Calls a function whose last parameter is the error. With a path, an error that has an errno is a FileError."""
    failure = c_void_p()
    value = function(*arguments, ctypes.byref(failure))
    if value if failed is None else value != failed:
        return value
    if not failure:
        raise MemoryError
    try:
        message, code, hint = (decode(part(failure)) for part in [lib.error_message, lib.error_code, lib.error_hint])
        error = Error(message, code, hint, lib.error_retryable(failure))
        if path is not None and (number := lib.error_errno(failure)):
            raise file_error(error, number, os.fsdecode(path))
        raise error
    finally:
        lib.error_free(failure)
