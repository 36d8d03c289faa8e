"""`cordon serve` and E2B's unmodified SDKs, in a network namespace with no way out.

    with served(cordon, "--memory", "1G") as server:
        def echo(word):
            return e2b.Sandbox.create().commands.run(f"echo {word}").stdout
        assert server.sdk(echo, "hello", version=OLD) == "hello\\n"

Such a function, which may be async, runs in another process whose environment has only the E2B variables. It sees its
JSON arguments, what it imports itself, and the four names below, which stand in for the real ones here.
"""

import atexit
import contextlib
import functools
import http.client
import inspect
import json
import shlex
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path
from urllib.parse import urlsplit

from support.agents import no_way_out
from support.runner import unavailable

e2b = e2b_code_interpreter = raises = eventually = None

CURRENT, OLD = VERSIONS = ["2.68", "2.31"]


@functools.cache
def runner(version):
    python = Path(sys.prefix) / f"e2b-{version}/bin/python"
    if not python.exists():
        unavailable(f"E2B's SDK {version} is not installed; run scripts/install-deps.sh test")
    argv = [shutil.which("unshare"), "--net", python, "-I", Path(__file__).with_name("sdk_runner.py")]
    process = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env={})
    atexit.register(process.communicate)
    return process


class Server:
    def __init__(self, cordon, network):
        self.cordon = cordon
        self.network = network
        self.log = cordon.root / "server.log"
        self.process = self.resolver = None
        self.env = {}

    def start(self, *options):
        """Starts it, or starts it again after it has ended."""
        argv = self.cordon.argv("serve", "--backend", self.cordon.backend, "--listen", "127.0.0.1:0", *options)
        with self.log.open("a") as log:
            self.process = self.cordon.spawn(*argv, stderr=log)
        self.env = {}
        for _ in range(3 if "--key-file" in options else 4):
            line = self.process.stdout.readline()
            assert line.startswith("export "), self.log.read_text()
            self.env.update([shlex.split(line)[1].split("=", 1)])
        self.port = urlsplit(self.env["E2B_API_URL"]).port
        self.key = self.env.get("E2B_API_KEY")

    def stop(self):
        """Sends SIGTERM unless it has ended, and gives the exit status."""
        self.process.terminate()
        try:
            self.process.communicate(timeout=90)
        finally:
            self.process.kill()
        return self.process.returncode

    def sdk(self, function, *arguments, version=CURRENT, env=None, timeout=120):
        """What the function returns. A variable set to None is unset."""
        job = {
            "source": textwrap.dedent(inspect.getsource(function)),
            "name": function.__name__,
            "arguments": arguments,
            "env": {name: str(value) for name, value in (self.env | (env or {})).items() if value is not None},
            "network": self.network.path,
            "resolver": self.resolver,
            "directory": str(self.cordon.workspace),
            "timeout": timeout,
        }
        print(json.dumps(job, default=str), file=runner(version).stdin, flush=True)
        answer = json.loads(runner(version).stdout.readline())
        assert answer["status"] == 0, f"status {answer['status']}\n{answer['output']}\n{self.log.read_text()}"
        return json.loads(answer["result"])

    def connect(self):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        self.network.call(connection.connect)
        return connection

    def request(self, method, path, body=None, headers=None):
        """The status and body of one request with the key. JSON is encoded and decoded. A None drops a header."""
        headers = {name: value for name, value in ({"X-API-Key": self.key} | (headers or {})).items() if value}
        with contextlib.closing(self.connect()) as connection:
            connection.request(method, path, json.dumps(body) if isinstance(body, dict | list) else body, headers)
            reply = connection.getresponse()
            content = reply.read()
        return reply.status, json.loads(content) if reply.getheader("Content-Type") == "application/json" else content


@contextlib.contextmanager
def running(server, *options):
    """Starts the Server, which must stop cleanly unless the test has ended it."""
    try:
        server.start(*options)
        yield server
    finally:
        was_running = server.process.returncode is None
        status = server.stop() if was_running else 0
    assert status == 0, server.log.read_text()


@contextlib.contextmanager
def served(cordon, *options):
    with no_way_out(cordon) as network, running(Server(cordon, network), *options) as server:
        yield server
