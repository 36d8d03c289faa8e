"""An environment for Harbor, chosen by `--env cordon.harbor:CordonEnvironment`. Needs the extra `harbor`."""

import io
import posixpath
import tarfile
import tempfile
from pathlib import Path
from typing import Any

from harbor.environments.base import BaseEnvironment, ExecResult, transfer_tar_filter
from harbor.environments.capabilities import EnvironmentCapabilities, EnvironmentResourceCapabilities
from harbor.environments.definition import (
    COMPOSE_FILE_NAME,
    DOCKERFILE_NAME,
    require_agent_environment_definition,
    should_use_prebuilt_docker_image,
)
from harbor.models.task.config import NetworkMode, NetworkPolicy
from harbor.models.trial.config import ResourceMode

from cordon import AsyncSandbox, Error, _tasks, explain, options
from cordon._request import Request
from cordon._threads import acall

DOWNLOAD_LIMIT = 4 << 30
ROOT = "0"


def _pack(folder: Path) -> bytes:
    def owned_by_root(member: tarfile.TarInfo) -> tarfile.TarInfo:
        return member.replace(uid=0, gid=0, uname="", gname="")

    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for path in sorted(folder.iterdir()):
            archive.add(path, path.name, filter=owned_by_root)
    return stream.getvalue()


class CordonEnvironment(BaseEnvironment):
    """One long-lived sandbox for each trial. Each `--ek` that is a keyword of cordon.Sandbox goes to the sandbox."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        self._given = {name: keywords.pop(name) for name in options() if name in keywords}
        self.sandbox = AsyncSandbox()
        self._has_no_network = False
        super().__init__(*arguments, **keywords)

    @staticmethod
    def type() -> str:
        return "cordon"

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        # No addresses or ranges: with those, a task could open the host's own networks to itself.
        return EnvironmentCapabilities(
            disable_internet=True,
            dynamic_network_policy=True,
            network_allowlist=True,
            network_allowlist_hostnames=True,
            network_allowlist_wildcard_hostnames=True,
        )

    @classmethod
    def resource_capabilities(cls) -> EnvironmentResourceCapabilities:
        return EnvironmentResourceCapabilities(cpu_limit=True, memory_limit=True, fractional_cpus=True)

    def _validate_definition(self) -> None:
        if (compose := self.environment_dir / COMPOSE_FILE_NAME).exists():
            raise Error(f"cordon cannot honour {compose}", "unsupported", "run this task in Docker")
        if self._host_mounts:
            raise Error("cordon cannot honour Harbor's mounts", "unsupported", "pass --ek read=PATH or --ek write=PATH")
        image = self._given.get("image") or self.task_env_config.docker_image
        require_agent_environment_definition(self.environment_dir, docker_image=image)

    def _task_limits(self) -> dict[str, Any]:
        memory = self._resource_limit_value("memory", auto_mode=ResourceMode.LIMIT)
        storage = self._effective_storage_mb
        limits = {
            "cpus": self._resource_limit_value("cpu", auto_mode=ResourceMode.LIMIT),
            "memory": memory and f"{memory}M",
            "disk": storage and f"{storage}M",
        }
        return {name: value for name, value in limits.items() if value}

    async def _image(self, force_build: bool) -> str:
        named = self.task_env_config.docker_image
        if should_use_prebuilt_docker_image(self.environment_dir, docker_image=named, force_build=force_build):
            return str(named)
        dockerfile, seconds = self.environment_dir / DOCKERFILE_NAME, self.task_env_config.build_timeout_sec
        return await acall(lambda: _tasks.build_image(dockerfile, self.environment_dir, seconds=seconds))

    def _network(self, chosen: dict[str, Any]) -> dict[str, Any]:
        modes = {policy.network_mode for policy in [self.network_policy, *self._phase_network_policies]}
        if modes == {NetworkMode.NO_NETWORK}:
            return {"no_network": True}
        if chosen.get("allow") and NetworkMode.PUBLIC not in modes:
            raise Error("the task lists its own hosts", "unsupported", "give further hosts to Harbor, not to `allow`")
        mode = explain(**chosen)["network"]["mode"]
        if mode == "host" and modes != {NetworkMode.PUBLIC}:
            raise Error("the task restricts its network, and the policy has the host's", "unsupported")
        return {"no_network": True} if mode == "none" else {}

    async def _apply_network_policy(self, network_policy: NetworkPolicy) -> None:
        if self._has_no_network:
            return
        if network_policy.network_mode == NetworkMode.PUBLIC:
            await self.sandbox.set_rules()
            return
        is_listed = network_policy.network_mode == NetworkMode.ALLOWLIST
        for note in await self.sandbox.set_rules(allow=network_policy.allowed_hosts if is_listed else (), deny="*"):
            self.logger.warning("cordon: %s", note)

    async def start(self, force_build: bool) -> None:
        # Harbor times each phase itself, and an agent is one long command.
        chosen = self._task_limits() | _tasks.task_options(self._given, timeout=0, max_output=_tasks.MAX_OUTPUT)
        chosen["image"] = chosen.get("image") or await self._image(force_build)
        chosen |= await acall(lambda: self._network(chosen))
        self._has_no_network = bool(chosen.get("no_network"))
        self.sandbox = await AsyncSandbox(**chosen).open()
        if self.network_policy.network_mode != NetworkMode.PUBLIC:
            await self._apply_network_policy(self.network_policy)
        if self.task_env_config.workdir:
            await _tasks.make_directory(self.sandbox, self.task_env_config.workdir)
        made = await self.ensure_dirs(self._mount_targets(writable_only=True))
        if made and made.return_code:
            raise Error(f"the folders for Harbor's logs could not be made: {made.stderr}")
        await self._upload_environment_dir_after_start()

    async def stop(self, delete: bool) -> None:
        await self.sandbox.close()

    def _absolute(self, path: str) -> str:
        return posixpath.join(self.sandbox.directory, self.task_env_config.workdir or "", path)

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        directory, variables = posixpath.normpath(self._absolute(cwd or "")), self._merge_env(env)
        try:
            request = Request(["bash", "-c", command], None, directory, variables, user=self._resolve_user(user))
            result = await self.sandbox.blocking._exec(request.shorten_timeout(timeout_sec)).run(None)
        except Error as error:
            if error.code in _tasks.SANDBOX_LOST:
                raise
            return ExecResult(stdout="", stderr=f"cordon: {error}\n", return_code=125)
        if result.error:
            raise result.error
        if result.outcome == "timeout":
            # The class that Harbor's own Docker environment raises. A TimeoutError would pass for the whole phase's.
            raise RuntimeError(f"the command timed out after {result.report['duration_ms'] / 1000:.0f} seconds")
        outputs = {"stdout": result.stdout, "stderr": _tasks.stderr_with_notices(result)}
        for stream, text in outputs.items():
            if text and (callback := self._output_callback()):
                await callback(text, stream)
        return ExecResult(**outputs, return_code=result.exit_code)

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        source = Path(source_path)
        line = f'mkdir -p "$(dirname "$1")" && cat > "$1" && chmod {source.stat().st_mode & 0o777:o} "$1"'
        await _tasks.send(self.sandbox, line, self._absolute(target_path), await acall(source.read_bytes), ROOT)

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        archive = await acall(lambda: _pack(Path(source_dir)))
        await _tasks.send(self.sandbox, 'mkdir -p "$1" && tar -xf - -C "$1"', self._absolute(target_dir), archive, ROOT)

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        target = Path(target_path)
        target.parent.mkdir(parents=True, exist_ok=True)
        # Through a new file, so that a failure leaves nothing, and a link from an earlier download is not followed.
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            with (partial := Path(folder, "file")).open("wb") as sink:
                await _tasks.read_as(self.sandbox, self._absolute(source_path), sink, DOWNLOAD_LIMIT, ROOT)
            partial.replace(target)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        # GNU tar exits with 1 if a file changed while it was read, as logs do.
        line = 'ls -d "$1/." > /dev/null && cd "$1" && { tar -cf - . || [ $? = 1 ]; }'
        with tempfile.TemporaryFile() as stream:
            await _tasks.receive(self.sandbox, line, self._absolute(source_dir), stream, DOWNLOAD_LIMIT, ROOT)
            stream.seek(0)
            Path(target_dir).mkdir(parents=True, exist_ok=True)
            with tarfile.open(fileobj=stream, mode="r:") as archive:
                await acall(lambda: archive.extractall(target_dir, filter=self._safe_member))

    def _safe_member(self, member: tarfile.TarInfo, target: str) -> tarfile.TarInfo | None:
        """The sandbox wrote the archive. A sparse member could unpack to more than the limit on downloads."""
        try:
            if member.issparse():
                raise tarfile.FilterError(f"{member.name!r} is sparse")
            safe: tarfile.TarInfo | None = transfer_tar_filter(member, target)
        except tarfile.FilterError as error:
            self.logger.warning("cordon left a file out of a download: %s", error)
            return None
        return safe
