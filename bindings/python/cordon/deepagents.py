"""A sandbox backend for LangChain's deepagents. Needs the extra `deepagents`."""

import errno
import functools
import inspect
import posixpath
import uuid
from collections.abc import Callable
from typing import Any, TypeVar, cast

from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox

from cordon import AsyncSandbox, Error, FileError, Result, Sandbox
from cordon._request import Request
from cordon._threads import call

_FILE_ERRORS: dict[int | None, str] = {
    errno.ENOENT: "file_not_found",
    errno.EACCES: "permission_denied",
    errno.EPERM: "permission_denied",
    errno.EROFS: "permission_denied",
    errno.EISDIR: "is_directory",
    errno.ENOTDIR: "invalid_path",
    errno.ENAMETOOLONG: "invalid_path",
    errno.ELOOP: "invalid_path",
}

# deepagents keeps large results, old messages and images in these folders of /, which is read-only in a sandbox.
_ARTIFACT_FOLDERS = ("large_tool_results", "conversation_history", "blobs")
_ARTIFACT_ROOT = "/tmp/deepagents"

_Method = TypeVar("_Method", bound=Callable[..., Any])


def _relocate(path: str) -> str:
    is_artifact = path.startswith("/") and posixpath.normpath(path).split("/")[1] in _ARTIFACT_FOLDERS
    return _ARTIFACT_ROOT + path if is_artifact else path


def _relocating(method: _Method, parameter: str) -> _Method:
    """The method, with the path in that parameter relocated."""
    signature = inspect.signature(method)

    @functools.wraps(method)
    def blocking(*arguments: Any, **keywords: Any) -> Any:
        bound = signature.bind(*arguments, **keywords)
        if path := bound.arguments.get(parameter):
            bound.arguments[parameter] = _relocate(path)
        return method(*bound.args, **bound.kwargs)

    @functools.wraps(method)
    async def awaiting(*arguments: Any, **keywords: Any) -> Any:
        return await blocking(*arguments, **keywords)

    return cast(_Method, awaiting if inspect.iscoroutinefunction(method) else blocking)


def _file_error(error: Error) -> str:
    return _FILE_ERRORS.get(error.errno, str(error)) if isinstance(error, FileError) else str(error)


def _response(result: Result) -> ExecuteResponse:
    """deepagents parses the output of its own commands, so nothing is added to a success."""
    notes = [] if result.ok else list(result.notices)
    if result.error or (not notes and result.outcome != "exited"):
        notes.append(f"the command was stopped: {result.error or result.outcome}")
    output = result.stdout + result.stderr + "".join(f"\ncordon: {note}" for note in notes)
    return ExecuteResponse(output=output, exit_code=result.exit_code, truncated=result.truncated)


class CordonBackend(BaseSandbox):
    """Gives an agent a sandbox that the caller opened, and will close."""

    read = _relocating(BaseSandbox.read, "file_path")
    aread = _relocating(BaseSandbox.aread, "file_path")
    write = _relocating(BaseSandbox.write, "file_path")
    awrite = _relocating(BaseSandbox.awrite, "file_path")
    edit = _relocating(BaseSandbox.edit, "file_path")
    aedit = _relocating(BaseSandbox.aedit, "file_path")
    delete = _relocating(BaseSandbox.delete, "file_path")
    ls = _relocating(BaseSandbox.ls, "path")
    als = _relocating(BaseSandbox.als, "path")
    grep = _relocating(BaseSandbox.grep, "path")
    agrep = _relocating(BaseSandbox.agrep, "path")
    glob = _relocating(BaseSandbox.glob, "path")
    aglob = _relocating(BaseSandbox.aglob, "path")

    def __init__(self, sandbox: Sandbox | AsyncSandbox) -> None:
        self.sandbox = sandbox if isinstance(sandbox, Sandbox) else sandbox.blocking
        self._id = f"cordon-{uuid.uuid4().hex[:12]}"

    @property
    def id(self) -> str:
        return self._id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        request = Request(command, None).shorten_timeout(timeout)
        return _response(call(lambda: self.sandbox._perform(request, None), request.cancel))

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return _response(await self.sandbox._exec(Request(command, None).shorten_timeout(timeout)).run(None))

    def _upload(self, path: str, content: bytes) -> FileUploadResponse:
        try:
            self.sandbox.write_file(_relocate(path), content)
        except Error as error:
            return FileUploadResponse(path=path, error=_file_error(error))
        return FileUploadResponse(path=path)

    def _download(self, path: str) -> FileDownloadResponse:
        try:
            return FileDownloadResponse(path=path, content=self.sandbox.read_file(_relocate(path)))
        except Error as error:
            return FileDownloadResponse(path=path, error=_file_error(error))

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(path, content) for path, content in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]
