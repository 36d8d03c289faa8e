"""The real Claude Code and Codex, from their makers' PyPI packages, and a network with no way out to run them in.

with agent_with_model(cordon, CLAUDE) as model:
    model.script("echo hello")
    cordon("agent", "claude", "--", "-p", "go", "--allowedTools", "Bash")
    assert model.results == ["hello"]

By itself, Codex takes its address only from `-c openai_base_url=URL`, and `codex exec` its key from CODEX_API_KEY.
"""

import contextlib
import ctypes
import importlib.util
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from support.mock_model import Model, ModelHandler
from support.runner import SYSTEM_PATH, unavailable
from support.servers import Handler, serving

CLONE_NEWNET = 0x40000000


@dataclass(frozen=True)
class Agent:
    name: str  # of the profile, and of the program
    package: str
    folder: str  # what the program needs of its package
    program: str  # within that folder
    key_variable: str
    key: str
    url_variable: str
    url_path: str


CLAUDE = Agent(
    "claude", "claude_agent_sdk", "_bundled", "claude",
    "ANTHROPIC_API_KEY", "sk-ant-api03-made-up-for-the-tests-0123456789", "ANTHROPIC_BASE_URL", "",
)  # fmt: skip
CODEX = Agent(
    "codex", "codex_cli_bin", ".", "bin/codex",
    "OPENAI_API_KEY", "sk-proj-made-up-for-the-tests-0123456789", "OPENAI_BASE_URL", "/v1",
)  # fmt: skip
AGENTS = [CLAUDE, CODEX]


def link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def install(cordon, agent):
    """Puts the package's program first on the user's PATH, from a folder that an ordinary user can reach."""
    spec = importlib.util.find_spec(agent.package) or unavailable(f"{agent.package} is not installed")
    folder = cordon.installation / "agents" / agent.name
    if not folder.exists():
        source = Path(spec.origin).parent / agent.folder
        shutil.copytree(source, folder, copy_function=link_or_copy, ignore=shutil.ignore_patterns("__pycache__"))
    program = folder / agent.program
    cordon.env["PATH"] = f"{program.parent}:{cordon.env.get('PATH', SYSTEM_PATH)}"
    return program


class Network:
    """A network namespace that has only loopback."""

    def __init__(self, path, stack):
        self.path = path
        self.stack = stack

    def call(self, function):
        """Calls the function in a thread that has joined the namespace, so that its sockets belong there."""

        def joined():
            with open(self.path) as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), CLONE_NEWNET) == 0
            return function()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(joined).result()

    def serve(self, authority=None, handler=Handler, port=0):
        """Like servers.serving. The server ends with the namespace."""
        return self.call(lambda: self.stack.enter_context(serving(authority, handler, ("127.0.0.1", port))))

    def model(self, authority=None, port=0):
        server = self.serve(authority, ModelHandler, port)
        server.model = Model()
        server.model.port = server.port
        return server.model


@contextlib.contextmanager
def no_way_out(cordon):
    """Gives the Network in which all that cordon's user starts now runs. The engine's socket is still in reach."""
    if os.geteuid() != 0:
        unavailable("a network namespace for the agent needs root")
    hold = ["unshare", "--net", "sh", "-ec", "ip link set lo up; echo ready; exec cat"]
    with contextlib.ExitStack() as stack:
        holder = stack.enter_context(subprocess.Popen(hold, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        assert holder.stdout.readline() == b"ready\n"
        network = Network(f"/proc/{holder.pid}/ns/net", stack)
        user, before = cordon.user, cordon.launcher
        groups = ",".join(map(str, user.credentials.get("extra_groups", [])))
        become = [shutil.which("setpriv"), f"--reuid={user.uid}", f"--regid={user.gid}"]
        become.append(f"--groups={groups}" if groups else "--clear-groups")
        cordon.launcher = [shutil.which("nsenter"), f"--net={network.path}", *(before or become)]
        stack.callback(setattr, cordon, "launcher", before)
        yield network


@contextlib.contextmanager
def agent_with_model(cordon, agent):
    """Installs the agent and gives the Model that its variables name, whose `network` has no way out."""
    install(cordon, agent)
    with no_way_out(cordon) as network:
        model = network.model()
        model.network = network
        cordon.env[agent.key_variable] = agent.key
        cordon.env[agent.url_variable] = f"http://127.0.0.1:{model.port}{agent.url_path}"
        try:
            yield model
        finally:
            if model.failure:
                raise model.failure
