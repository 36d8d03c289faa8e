"""The sandbox environment "cordon" for Inspect AI, which finds it through an entry point. Needs the extra `inspect`."""

import errno
import io
import os
import posixpath
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

import yaml
from inspect_ai.util import (
    ComposeConfig,
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentLimits,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    is_compose_yaml,
    is_dockerfile,
    sandboxenv,
)
from pydantic import BaseModel, ConfigDict

from cordon import AsyncSandbox, Error, FileError, _tasks, explain
from cordon._compose import Service, interpolate, read_service
from cordon._request import Request
from cordon._threads import acall

NOT_EXECUTABLE = 126
BUILT_IN_MAX_OUTPUT = 64 << 10


class CordonConfig(BaseModel):
    """The keywords of cordon.Sandbox, and `compose`: the path of a Compose file or a Dockerfile."""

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
    plan = None if options["policy"] in ("workspace-write", "container") else explain(**options)
    added: dict[str, Any] = {}
    if options.get("max_output") is None and (not plan or plan["limits"]["max_output_bytes"] == BUILT_IN_MAX_OUTPUT):
        # max_output is for both streams together.
        added["max_output"] = 2 * SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
    if scratch and plan and not _chooses_access(plan["policy"]):
        given = options.get("write") or []
        added["write"] = [scratch, *([given] if isinstance(given, str | os.PathLike) else given)]
    return options | added


def _service(source: str | ComposeConfig, metadata: dict[str, str]) -> Service:
    if not isinstance(source, str):
        return read_service(source.model_dump(by_alias=True, exclude_none=True), Path(), os.environ)
    path = Path(source)
    if is_dockerfile(source):
        # Inspect gives a task with a bare Dockerfile no network.
        return Service({"no_network": True}, build=(path, path.parent, []))
    variables = {f"SAMPLE_METADATA_{key.replace(' ', '_').upper()}": str(value) for key, value in metadata.items()}
    variables = dict(os.environ) | variables
    return read_service(interpolate(yaml.safe_load(path.read_bytes()), variables), path.parent, variables)


def _resolve(config: BaseModel | str | None, metadata: dict[str, str]) -> Service:
    """The sandbox's options. Those of a CordonConfig rank above those of its Compose file."""
    given: dict[str, Any]
    if isinstance(config, ComposeConfig) or is_compose_yaml(config) or is_dockerfile(config):
        given = {"compose": config}
    else:
        given = config.model_dump() if isinstance(config, BaseModel) else {"policy": config} if config else {}
    if not (source := given.pop("compose", None)):
        return Service({"policy": os.environ.get("SANDBOX_POLICY", "").strip() or "workspace-write"} | given)
    service = _service(source if isinstance(source, ComposeConfig) else os.fspath(source), metadata)
    if service.build and not given.get("image"):
        service.options["image"] = _tasks.build_image(*service.build)
    env = given.pop("env", None) or []
    env = [env] if isinstance(env, str) else env
    if isinstance(env, dict):
        env = [name if value is None else f"{name}={value}" for name, value in env.items()]
    env = [*(f"{name}={value}" for name, value in service.options.get("env", {}).items()), *env]
    return Service(service.options | _tasks.task_options(given) | {"env": env}, service.directory)


def _needs_scratch(options: dict[str, Any]) -> bool:
    if options.get("workspace") or options.get("directory") or options["policy"] == "container":
        return False
    return not (options.get("image") and os.path.isabs(options["policy"]) and explain(**options)["workspace"] is None)


@sandboxenv(name="cordon")
class CordonEnvironment(SandboxEnvironment):
    """One long-lived sandbox for each sample, on the task's image or in an empty workspace."""

    def __init__(self, sandbox: AsyncSandbox, scratch: str | None = None) -> None:
        super().__init__()
        self.sandbox = sandbox
        self._scratch = scratch
        self._user_names: list[str] = []
        self._directory = ""

    @classmethod
    def config_files(cls) -> list[str]:
        return ["compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml", "Dockerfile"]

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        return ComposeConfig(**config) if "services" in config else CordonConfig(**config)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: BaseModel | str | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        service = await acall(lambda: _resolve(config, metadata))
        options, scratch = service.options, None
        if await acall(lambda: _needs_scratch(options)):
            scratch = tempfile.mkdtemp(prefix="cordon-inspect-")
            # Caches belong to a workspace, and this one is never seen again.
            options = {"no_cache": True} | options | {"workspace": scratch}
        environment = cls(AsyncSandbox(**options), scratch)
        try:
            environment.sandbox = AsyncSandbox(**await acall(lambda: _with_defaults(options, scratch)))
            await environment.sandbox.open()
            if service.directory:
                await _tasks.make_directory(environment.sandbox, service.directory)
                environment._directory = service.directory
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

    async def _other_user(self, user: str | None) -> str | None:
        """None for the sandbox's own user. Only an image has other accounts, and commands can add to them."""
        if user is None:
            return None
        if not self._user_names:
            self._user_names = (await self.sandbox.run("PATH=/usr/bin:/bin; id -u; id -un")).stdout.split()
        if user in self._user_names:
            return None
        try:
            (await self.sandbox.run(":", cwd="/", user=user)).check()
        except Error as error:
            kind = SandboxUnavailableError if error.code in _tasks.SANDBOX_LOST else SandboxUserUnsupportedError
            raise kind(f"cordon cannot run a command as {user!r}: {error}") from error
        return user

    def _absolute(self, path: str) -> str:
        return posixpath.join(self.sandbox.directory, self._directory, path)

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
        user = await self._other_user(user)
        directory = self._absolute(cwd or "") if cwd or self._directory else None
        try:
            request = Request(cmd, input, directory, env, user=user).shorten_timeout(timeout)
            result = await self.sandbox.blocking._exec(request).run(None)
        except Error as error:
            if error.code in _tasks.SANDBOX_LOST:
                raise SandboxUnavailableError(str(error)) from error
            # A bad argument is the model's to mend, and should not end the sample.
            return ExecResult(success=False, returncode=125, stdout="", stderr=f"cordon: {error}\n")
        if result.outcome == "timeout":
            raise TimeoutError(f"the command ran out of time after {result.report['duration_ms'] / 1000:.0f} s")
        if result.outcome == "failed":
            raise SandboxUnavailableError(str(result.error))
        if result.exit_code == NOT_EXECUTABLE and "permission denied" in " ".join(result.notices).lower():
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), cmd[0])
        stderr = _tasks.stderr_with_notices(result)
        return ExecResult(success=result.ok, returncode=result.exit_code, stdout=result.stdout, stderr=stderr)

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        path = posixpath.join(self._directory, file)
        if user := await self._other_user(user):
            data = contents.encode() if isinstance(contents, str) else contents
            await _tasks.write_as(self.sandbox, self._absolute(file), data, user)
        else:
            await self.sandbox.write_file(path, contents)

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> Any:
        limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        try:
            if user := await self._other_user(user):
                await _tasks.read_as(self.sandbox, self._absolute(file), sink := io.BytesIO(), limit, user)
                content = sink.getvalue()
            else:
                content = await self.sandbox.read_file(posixpath.join(self._directory, file), limit=limit)
        except FileError as error:
            if error.errno == errno.EFBIG:
                raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None) from error
            raise
        return content.decode() if text else content
