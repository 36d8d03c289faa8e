"""Turns a Compose file with one service into a sandbox's options. A setting that cordon cannot honour is refused."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cordon._errors import Error

# These restrict nothing, or ask for what every sandbox has.
WITHOUT_EFFECT = {"init", "tty", "stdin_open", "stop_grace_period", "container_name", "labels", "restart", "expose"}
KEEPS_ALIVE = re.compile(r"((/bin/)?(ba)?sh -c )?['\"]?(tail -f /dev/null|sleep (infinity|\d+[smhd]?))['\"]?")
VARIABLE = re.compile(r"\$(?:(\$)|([A-Za-z_]\w*)|\{(\w+)(?:(:?[-?])([^${}]*))?\}|(\{))")
LIMITS = {"mem_limit": "memory", "cpus": "cpus", "pids_limit": "pids", "cpu_shares": "cpu_shares"}


@dataclass
class Service:
    options: dict[str, Any]
    directory: str | None = None
    build: tuple[Path, Path, list[str]] | None = None  # the arguments of build_image


def _refusal(what: str) -> Error:
    return Error(
        f"cordon cannot honour {what} in a Compose file", "unsupported", "remove it, or run this task in Docker"
    )


def _refuse_rest(settings: Mapping[str, Any], prefix: str = "") -> None:
    for key, value in settings.items():
        if not key.startswith("x-") and value is not False and value not in (None, [], {}):
            raise _refusal(f"`{prefix}{key}`")


def interpolate(value: Any, variables: Mapping[str, str]) -> Any:
    def replace(match: re.Match[str]) -> str:
        dollar, bare, braced, operator, operand, other = match.groups()
        if other:
            raise _refusal(f"the substitution in {match.string!r}")
        found = dollar or variables.get(bare or braced)
        if operator and (found is None or (not found and operator.startswith(":"))):
            if operator.endswith("?"):
                raise Error(f"the Compose file needs the variable {braced}", hint=operand)
            return operand
        return found or ""

    if isinstance(value, dict):
        return {key: interpolate(each, variables) for key, each in value.items()}
    if isinstance(value, list):
        return [interpolate(each, variables) for each in value]
    return VARIABLE.sub(replace, value) if isinstance(value, str) else value


def _assignments(given: Any, variables: Mapping[str, str]) -> dict[str, str]:
    if isinstance(given, list):
        given = {name: value if equals else None for name, equals, value in (each.partition("=") for each in given)}
    pairs = {name: variables.get(name) if value is None else value for name, value in (given or {}).items()}
    return {
        name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in pairs.items()
        if value is not None
    }


def _take_limits(service: dict[str, Any]) -> dict[str, Any]:
    limits = {option: service.pop(key) for key, option in LIMITS.items() if key in service}
    deploy = dict(service.pop("deploy", None) or {})
    resources = dict(deploy.pop("resources", None) or {})
    deployed = dict(resources.pop("limits", None) or {})
    for option in {"memory", "cpus", "pids"} & deployed.keys():
        value = deployed.pop(option)
        if str(limits.setdefault(option, value)) != str(value):
            raise _refusal(f"two different limits on {option}")
    for rest, prefix in [(deploy, ""), (resources, "resources."), (deployed, "resources.limits.")]:
        _refuse_rest(rest, f"deploy.{prefix}")
    # Compose writes "no limit" as 0 or -1. The policy's limit then stays.
    limits = {option: value for option, value in limits.items() if value not in (None, 0, -1, "0", "-1")}
    if str(limits.get("memory")).isdigit():
        limits["memory"] = f"{limits['memory']}B"
    return limits


def _take_network(service: dict[str, Any], networks: Mapping[str, Any]) -> dict[str, Any]:
    mode = service.pop("network_mode", None)
    if mode not in (None, "none", "bridge"):
        raise _refusal(f"`network_mode: {mode}`")
    names = service.pop("networks", None) or ["default"]
    if isinstance(names, dict):
        _refuse_rest(names, "networks.")
    joined = [dict(networks.get(name) or {}) for name in names]
    are_internal = [each.pop("internal", False) for each in joined]
    for each in joined:
        _refuse_rest({key: value for key, value in each.items() if (key, value) != ("driver", "bridge")}, "networks.")
    return {"no_network": True} if mode == "none" or all(are_internal) else {}


def _take_build(given: Any, folder: Path, variables: Mapping[str, str]) -> tuple[Path, Path, list[str]]:
    build = {"context": given} if isinstance(given, str) else dict(given)
    context = folder / build.pop("context", ".")
    dockerfile = context / build.pop("dockerfile", "Dockerfile")
    flags = [f"--build-arg={name}={value}" for name, value in _assignments(build.pop("args", None), variables).items()]
    flags += [f"--{key}={build.pop(key)}" for key in ["target", "network"] if key in build]
    _refuse_rest(build, "build.")
    return dockerfile, context, flags


def read_service(document: Any, folder: Path, variables: Mapping[str, str]) -> Service:
    services = document.get("services") if isinstance(document, dict) else None
    if not isinstance(services, dict) or not all(isinstance(each, dict) for each in services.values()):
        raise Error("the Compose file has no valid `services`")
    if len(services) != 1:
        raise _refusal(f"{len(services)} services")
    _refuse_rest(
        {key: each for key, each in document.items() if key not in ("services", "networks", "version", "name")}
    )
    [service] = [{key: each for key, each in one.items() if key not in WITHOUT_EFFECT} for one in services.values()]

    options = _take_limits(service) | _take_network(service, document.get("networks") or {})
    options |= {key: service.pop(key) for key in ["image", "user", "runtime"] if key in service}
    options["env"] = _assignments(service.pop("environment", None), variables)
    if service.pop("read_only", False):
        options["writable_root"] = False
    for key in ["entrypoint", "command"]:
        words = service.pop(key, None)
        if words and not KEEPS_ALIVE.fullmatch(words if isinstance(words, str) else " ".join(map(str, words))):
            raise _refusal(f"a `{key}` that does more than wait")
    build = _take_build(service.pop("build"), folder, variables) if service.get("build") else None
    directory = service.pop("working_dir", None)
    _refuse_rest(service)
    if not build and not options.get("image"):
        raise Error("the Compose file's service has neither `image` nor `build`")
    return Service(options, directory, build)
