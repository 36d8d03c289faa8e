"""The sandbox environment "cordon" for Inspect AI, which finds it through an entry point. Needs the extra `inspect`."""

import errno
import os
import posixpath
import re
import shutil
import tempfile
from typing import Any

from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentLimits,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
)
from pydantic import BaseModel, ConfigDict

from cordon import AsyncSandbox, Error, FileError, explain
from cordon._request import Request
from cordon._threads import acall

NOT_EXECUTABLE = 126
BUILT_IN_MAX_OUTPUT = 64 << 10


class CordonConfig(BaseModel):
    """The keywords of cordon.Sandbox."""

    model_config = ConfigDict(extra="allow", frozen=True)

    def __hash__(self) -> int:
        return hash(self.model_dump_json())


def _remove(folder: str) -> None:
    """Also what the command left in folders that it closed to their owner. Links are not followed."""
    os.chmod(folder, 0o700)
    for parent, names, _ in os.walk(folder):
        for path in (os.path.join(parent, name) for name in names):
            if not os.path.islink(path):
                os.chmod(path, 0o700)
    shutil.rmtree(folder)


def _chooses_access(policy: str) -> bool:
    """Whether the policy says if the workspace is writable. A mere mention counts, which errs towards read-only."""
    if not os.path.isabs(policy):
        return True
    with open(policy, "rb") as file:
        # The NULs are those of UTF-16.
        return bool(re.search(rb'"(extends|workspace)"', file.read().replace(b"\0", b"")))


def _with_defaults(options: dict[str, Any], scratch: str | None) -> dict[str, Any]:
    """Adds what Inspect expects, where neither the configuration nor a policy file chose otherwise."""
    plan = None if options["policy"] == "workspace-write" else explain(**options)
    added: dict[str, Any] = {}
    if options.get("max_output") is None and (not plan or plan["limits"]["max_output_bytes"] == BUILT_IN_MAX_OUTPUT):
        # max_output is for both streams together.
        added["max_output"] = 2 * SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
    if scratch and plan and not _chooses_access(plan["policy"]):
        given = options.get("write") or []
        added["write"] = [scratch, *([given] if isinstance(given, str | os.PathLike) else given)]
    return options | added


@sandboxenv(name="cordon")
class CordonEnvironment(SandboxEnvironment):
    """One long-lived sandbox for each sample, in an empty workspace unless the configuration names one."""

    def __init__(self, sandbox: AsyncSandbox, scratch: str | None = None) -> None:
        super().__init__()
        self.sandbox = sandbox
        self._scratch = scratch
        self._user_names: list[str] = []

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        return CordonConfig(**config)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: BaseModel | str | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        usual = os.environ.get("SANDBOX_POLICY", "").strip() or "workspace-write"
        options: dict[str, Any] = {"policy": config if isinstance(config, str) else usual}
        if isinstance(config, BaseModel):
            options |= config.model_dump()
        scratch = None
        if not options.get("workspace") and not options.get("directory"):
            scratch = tempfile.mkdtemp(prefix="cordon-inspect-")
            # Caches belong to a workspace, and this one is never seen again.
            options = {"no_cache": True} | options | {"workspace": scratch}
        environment = cls(AsyncSandbox(**options), scratch)
        try:
            environment.sandbox = AsyncSandbox(**await acall(lambda: _with_defaults(options, scratch)))
            await environment.sandbox.open()
        except BaseException:
            await environment._close()
            raise
        return {"default": environment}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: BaseModel | str | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            await environment.as_type(cls)._close()

    async def _close(self) -> None:
        try:
            await self.sandbox.close()
        finally:
            if scratch := self._scratch:
                self._scratch = None
                await acall(lambda: _remove(scratch))

    async def _check_user(self, user: str | None) -> None:
        if user is None:
            return
        if not self._user_names:
            self._user_names = (await self.sandbox.run("PATH=/usr/bin:/bin; id -u; id -un")).stdout.split()
        if user not in self._user_names:
            raise SandboxUserUnsupportedError(f"a cordon sandbox has one user, and it is not {user!r}")

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        await self._check_user(user)
        directory = posixpath.join(self.sandbox.directory, cwd) if cwd else None
        try:
            request = Request(cmd, input, directory, env).shorten_timeout(timeout)
            result = await self.sandbox.blocking._exec(request).run(None)
        except Error as error:
            if error.code in ("unavailable", "protocol", "engine"):
                raise SandboxUnavailableError(str(error)) from error
            # A bad argument is the model's to mend, and should not end the sample.
            return ExecResult(success=False, returncode=125, stdout="", stderr=f"cordon: {error}\n")
        if result.outcome == "timeout":
            raise TimeoutError(f"the command ran out of time after {result.report['duration_ms'] / 1000:.0f} s")
        if result.outcome == "failed":
            raise SandboxUnavailableError(str(result.error))
        notes = "".join(f"cordon: {notice}\n" for notice in result.notices)
        if result.exit_code == NOT_EXECUTABLE and "permission denied" in notes.lower():
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), cmd[0])
        stderr = result.stderr if result.ok else result.stderr + notes
        return ExecResult(success=result.ok, returncode=result.exit_code, stdout=result.stdout, stderr=stderr)

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        await self._check_user(user)
        await self.sandbox.write_file(file, contents)

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> Any:
        await self._check_user(user)
        try:
            content = await self.sandbox.read_file(file, limit=SandboxEnvironmentLimits.MAX_READ_FILE_SIZE)
        except FileError as error:
            if error.errno == errno.EFBIG:
                raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None) from error
            raise
        return content.decode() if text else content
