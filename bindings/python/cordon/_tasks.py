"""What the adapters for evaluation harnesses share: a task's options, its Dockerfile, and files as a chosen user."""

import errno
import hashlib
import os
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from cordon import AsyncSandbox, Error, Result, images
from cordon._errors import file_error
from cordon._request import Chunk, Request

BUILD_SECONDS = 3600
ENGINE_SECONDS = 60
MAX_OUTPUT = "20M"
FILE_ERRORS = [errno.ENOENT, errno.EACCES, errno.EPERM, errno.EROFS, errno.EISDIR, errno.ENOTDIR, errno.ENOSPC]
# Errors with these codes are about the sandbox. Any other is about one command, and is the model's to mend.
SANDBOX_LOST = ("unavailable", "protocol", "engine")

_build_locks: dict[str, threading.Lock] = {}


def task_options(given: Mapping[str, Any], **defaults: Any) -> dict[str, Any]:
    """The defaults apply only where the user chose neither a policy nor that option."""
    policy = given.get("policy") or os.environ.get("SANDBOX_POLICY", "").strip() or "container"
    if os.environ.get("SANDBOX_TIMEOUT_SECS", "").strip():
        defaults.pop("timeout", None)
    return (defaults if policy == "container" else {}) | dict(given) | {"policy": policy}


def stderr_with_notices(result: Result) -> str:
    return result.stderr if result.ok else result.stderr + "".join(f"cordon: {each}\n" for each in result.notices)


def _run_engine(argv: Sequence[str | Path], seconds: float) -> str | None:
    """Returns why it failed, or None."""
    try:
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds, check=False)
    except subprocess.TimeoutExpired:
        return f"it did not finish in {seconds:g} s"
    said = (done.stdout + done.stderr).decode(errors="replace").strip()[-2000:]
    return said or f"status {done.returncode}" if done.returncode else None


def _find_engine(dockerfile: Path) -> str:
    for name in ["docker", "podman"]:
        if shutil.which(name) and not _run_engine([name, "info"], ENGINE_SECONDS):
            return name
    hint = "build it on another machine, bring it here with `cordon image import`, and name that image in the task"
    raise Error(f"{dockerfile} must be built, and neither Docker nor Podman answers", "unsupported", hint)


def build_image(dockerfile: Path, context: Path, flags: Sequence[str] = (), seconds: float = BUILD_SECONDS) -> str:
    """Builds with an engine, copies the result into the store unless it is there, and returns its name."""
    engine = _find_engine(dockerfile)
    recipe = repr([dockerfile.resolve(), context.resolve(), *flags])
    tag = f"cordon-task-{hashlib.sha256(recipe.encode()).hexdigest()[:16]}"
    with _build_locks.setdefault(tag, threading.Lock()), tempfile.TemporaryDirectory(prefix="cordon-build-") as folder:
        id_file, archive = Path(folder, "id"), Path(folder, "image.tar")
        where = ["--file", str(dockerfile.resolve()), str(context.resolve())]
        if cause := _run_engine([engine, "build", "--tag", tag, "--iidfile", id_file, *flags, *where], seconds):
            raise Error(f"{engine} could not build {dockerfile}: {cause}")
        image_id = id_file.read_text().strip()
        name = f"{tag}:{image_id.removeprefix('sha256:')[:16]}"
        if not any(each["name"].endswith(name) for each in images.list()):
            if cause := _run_engine([engine, "save", "--output", archive, image_id], BUILD_SECONDS):
                raise Error(f"{engine} could not save the image of {dockerfile}: {cause}", "engine")
            images.import_(archive, name)
        return name


def _check_transfer(result: Result, path: str) -> None:
    if result.error:
        raise result.error
    if not result.ok:
        cause = stderr_with_notices(result).strip()[-500:] or result.outcome
        named = (each for line in cause.splitlines() for each in FILE_ERRORS if line.endswith(os.strerror(each)))
        raise file_error(Error(f"{path}: {cause}"), next(named, errno.EIO), path)


def _transfer(line: str, path: str, content: bytes | None, user: str) -> Request:
    # Only the C locale gives messages that _check_transfer can match.
    return Request(["sh", "-c", line, "sh", path], content, env={"LC_ALL": "C"}, user=user)


async def send(sandbox: AsyncSandbox, line: str, path: str, content: bytes, user: str) -> None:
    """Gives the content to a shell line, which finds the path in $1."""
    _check_transfer(await sandbox.blocking._exec(_transfer(line, path, content, user)).run(None), path)


async def receive(sandbox: AsyncSandbox, line: str, path: str, sink: BinaryIO, limit: int, user: str) -> None:
    """Writes what a shell line prints into the sink. More than the limit is a FileError with EFBIG."""
    size, complaints = 0, bytearray()

    def keep(chunk: Chunk) -> None:
        nonlocal size
        if chunk.stream == "stderr":
            complaints.extend(chunk.data[: 4096 - len(complaints)])
            return
        size += len(chunk.data)
        if size > limit:
            raise file_error(Error(f"{path} is larger than {limit} bytes"), errno.EFBIG, path)
        sink.write(chunk.data)

    result = await sandbox.blocking._exec(_transfer(line, path, None, user)).run(keep)
    result.raw_stderr = bytes(complaints)
    _check_transfer(result, path)


async def write_as(sandbox: AsyncSandbox, path: str, content: bytes, user: str) -> None:
    await send(sandbox, 'mkdir -p -- "$(dirname -- "$1")" && cat > "$1"', path, content, user)


async def read_as(sandbox: AsyncSandbox, path: str, sink: BinaryIO, limit: int, user: str) -> None:
    await receive(sandbox, 'exec cat -- "$1"', path, sink, limit, user)


async def make_directory(sandbox: AsyncSandbox, path: str) -> None:
    """A task's working directory is made if the image lacks it, as an engine would."""
    if not (await sandbox.run(["sh", "-c", 'test -d "$1"', "sh", path])).ok:
        (await sandbox.run(["mkdir", "-p", "--", path], user="0")).check()
