"""A running test cluster, as its administrator sees it from outside."""

import contextlib
import ctypes
import http.client
import json
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cluster.files import NODE_ADDRESS, RUNTIME_SOCKET

API_SERVER = ("127.0.0.1", 6443)
CLONE_NEWNET = 0x40000000
PATIENCE = 120


class Node:
    name = "cordon-node"
    address = NODE_ADDRESS

    def __init__(self, folder):
        self.folder = Path(folder)
        self.pid = int((self.folder / "pid").read_text())
        self.authority = self.folder / "ca.crt"
        self.logs = self.folder / "log"  # the node's /var/log

    def socket(self, *kind):
        """A socket in the node's network namespace. A thread goes there to make it, and ends."""

        def make():
            with open(f"/proc/{self.pid}/ns/net") as namespace:
                if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET):
                    raise OSError(ctypes.get_errno(), "cannot enter the cluster's network")
            return socket.socket(*kind)

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(make).result()

    def connect(self):
        """A TCP connection to the API server."""
        with self.socket() as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.connect(API_SERVER)
            return connection.dup()

    def call(self, method, path, body=None, check=True):
        """A request to the API server, with text sent as YAML. Returns the reply, or None for an unchecked refusal."""
        context = ssl.create_default_context(cafile=self.authority)
        context.load_cert_chain(self.folder / "admin.crt", self.folder / "admin.key")
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        kind, body = ("application/yaml", body) if isinstance(body, str) else (kind, body and json.dumps(body))
        with contextlib.closing(http.client.HTTPConnection(*API_SERVER)) as api, self.connect() as connection:
            connection.settimeout(PATIENCE)
            api.sock = context.wrap_socket(connection, server_hostname=API_SERVER[0])
            api.request(method, path, body, {"Content-Type": kind})
            reply = api.getresponse()
            content = reply.read().decode()
        if reply.status >= 300:
            assert not check, f"{method} {path}: {reply.status} {content}"
            return None
        return json.loads(content) if "json" in reply.getheader("Content-Type", "") else content

    def enter(self, *argv, check=True, **options):
        """Runs a program on the node: in its network, with its mounts."""
        argv = [str(word) for word in ["nsenter", "--target", self.pid, "--net", "--mount", *argv]]
        variables = Path(f"/proc/{self.pid}/environ").read_text().split("\0")
        [path] = [each.removeprefix("PATH=") for each in variables if each.startswith("PATH=")]
        env = {"PATH": path, "HOME": str(self.folder), "KUBECONFIG": str(self.folder / "kubeconfig")}
        options = {"timeout": PATIENCE, "text": True} | options
        done = subprocess.run(argv, env=env, capture_output=True, check=False, **options)
        assert not check or done.returncode == 0, (argv, done.stdout, done.stderr)
        return done

    def kubectl(self, *arguments, **options):
        return self.enter("kubectl", *arguments, **options)

    def ctr(self, *arguments, **options):
        return self.enter("ctr", "--address", RUNTIME_SOCKET, "--namespace", "k8s.io", *arguments, **options)
