"""Runs a command that nobody has vetted, so that it can do its job and nothing else."""

from cordon import homes, images
from cordon._code import AsyncCode, Code, CodeLimits, CodeResult
from cordon._config import Option, OptionValue, options
from cordon._errors import Error, FileError
from cordon._input import PIPE
from cordon._library import version as _version
from cordon._manager import Manager
from cordon._once import arun, doctor, explain, run, stream
from cordon._process import AsyncProcess, Process
from cordon._request import Chunk, Command
from cordon._result import CommandError, Result
from cordon._sandbox import AsyncSandbox, Sandbox
from cordon._stage import Stage
from cordon._stream import Stream
from cordon._tools import Tool, ToolError
from cordon._wasm import awasm, explain_wasm, wasm

__version__ = _version()
__all__ = [
    "PIPE",
    "AsyncCode",
    "AsyncProcess",
    "AsyncSandbox",
    "Chunk",
    "Code",
    "CodeLimits",
    "CodeResult",
    "Command",
    "CommandError",
    "Error",
    "FileError",
    "Manager",
    "Option",
    "OptionValue",
    "Process",
    "Result",
    "Sandbox",
    "Stage",
    "Stream",
    "Tool",
    "ToolError",
    "arun",
    "awasm",
    "doctor",
    "explain",
    "explain_wasm",
    "homes",
    "images",
    "options",
    "run",
    "stream",
    "wasm",
]
