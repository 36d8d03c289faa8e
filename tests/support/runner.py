"""Runs the built cordon as a user would: with a home, a workspace and an environment of the test's own."""

import functools
import json
import os
import socket
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("CORDON_BUILD", REPOSITORY / "build")).resolve()
ENGINE_SOCKET = Path(os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock").removeprefix("unix://"))
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
ORDINARY_UID = 61987


def unavailable(reason):
    """Skips the test, except in CI, where everything that the backends need must be there."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


@functools.cache
def engine_problem():
    """Why no Docker engine answers, or None if one does."""
    with socket.socket(socket.AF_UNIX) as engine:
        engine.settimeout(30)
        try:
            engine.connect(str(ENGINE_SOCKET))
            engine.sendall(b"GET /_ping HTTP/1.0\r\n\r\n")
            cause = None if b" 200 " in engine.recv(64) else "its reply to a ping is not 200"
        except OSError as error:
            cause = error.strerror or str(error)
    return cause and f"no Docker engine answers at {ENGINE_SOCKET}: {cause}"


def require_engine():
    if problem := engine_problem():
        unavailable(problem)


@dataclass
class User:
    uid: int
    gid: int

    @property
    def credentials(self):
        """Arguments for subprocess that make this user."""
        if self.uid == os.geteuid():
            return {}
        groups = [ENGINE_SOCKET.stat().st_gid] if ENGINE_SOCKET.exists() else []
        return {"user": self.uid, "group": self.gid, "extra_groups": groups}

    def own(self, path):
        for each in [path, *path.rglob("*")]:
            os.lchown(each, self.uid, self.gid)
        return path


class Cordon:
    """One user's view of the product. `root` holds `home`, `workspace` and anything else that the test makes."""

    is_long_lived = False
    has_root_inside = False
    slowness = 1  # multiplies the time that a program may take
    launcher = ()  # a command that starts each program, and becomes the user itself

    def __init__(self, installation, root, user, backend):
        self.made_at = time.clock_gettime(time.CLOCK_BOOTTIME)
        self.installation = installation
        self.program = installation / "bin/cordon"
        self.root = root
        self.user = user
        self.backend = backend
        self.is_remote = False
        self.home = self.folder(root / "home")
        self.workspace = self.folder(root / "workspace")
        self.state = self.home / ".local/state/cordon"
        self.env = {"PATH": SYSTEM_PATH, "HOME": str(self.home), "LANG": "C.UTF-8"}
        self.env |= {name: os.environ[name] for name in ["DOCKER_HOST"] if name in os.environ}

    def folder(self, path):
        """Makes a folder, and those above it, for the user. A relative path starts at the workspace."""
        path = Path(path) if Path(path).is_absolute() else self.workspace / path
        for each in [*reversed(path.parents), path]:
            if not each.exists():
                each.mkdir()
                self.user.own(each)
        return path

    def write(self, path, content, mode=0o644):
        """Makes a file for the user. A relative path starts at the workspace."""
        path = self.workspace / path
        self.folder(path.parent)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        self.user.own(path).chmod(mode)
        return path

    def _options(self, env=None, cwd=None, text=True, **options):
        env = {name: str(value) for name, value in (self.env | (env or {})).items() if value is not None}
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        credentials = {} if self.launcher else self.user.credentials
        return streams | {"env": env, "cwd": cwd or self.workspace, "text": text} | credentials | options

    def host(self, *argv, timeout=60, check=False, **options):
        """Runs a program outside the sandbox, as the user. A variable set to None is unset."""
        argv = [str(word) for word in [*self.launcher, *argv]]
        done = subprocess.run(argv, timeout=timeout * self.slowness, check=False, **self._options(**options))
        assert not check or done.returncode == 0, (done.returncode, done.stdout, done.stderr)
        return done

    def argv(self, *arguments):
        return [self.program, *arguments]

    def owner_of(self, run):
        """The id of the process that owns the sandbox of this Popen."""
        return run.pid

    def __call__(self, *arguments, **options):
        return self.host(*self.argv(*arguments), **options)

    def run(self, *arguments, **options):
        return self("run", "--backend", self.backend, *arguments, **options)

    def build(self, *arguments, **options):
        return self("build", "--backend", self.backend, *arguments, **options)

    def report(self, *arguments, verb="run", **options):
        return json.loads(self(verb, "--backend", self.backend, "--json", *arguments, **options).stdout)

    def start(self, *arguments, verb="run", **options):
        """Like run, but returns the Popen at once."""
        return self.spawn(*self.argv(verb, "--backend", self.backend, *arguments), **options)

    def spawn(self, *argv, **options):
        """Like host, but returns the Popen at once."""
        return subprocess.Popen([str(word) for word in [*self.launcher, *argv]], **self._options(**options))
