"""A Unix socket in front of the real engine, which records requests and injects faults into chosen ones."""

import contextlib
import json
import re
import select
import socket
import socketserver
import threading
from dataclasses import dataclass

from support.runner import ENGINE_SOCKET, require_engine

PATIENCE = 60
CREATE = r"POST \S*/containers/create"
ATTACH = r"POST \S*/attach"
START = r"POST \S*/start"
PING = r"GET /_ping"
INFO = r"GET \S*/info"


@dataclass
class Request:
    line: str  # such as "GET /_ping"
    headers: dict
    body: bytes

    def send(self):
        """Passes the request to the real engine, and returns that connection."""
        headers = self.headers | {"content-length": len(self.body), "connection": "close"}
        head = f"{self.line} HTTP/1.1\r\n" + "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        engine = socket.socket(socket.AF_UNIX)
        engine.settimeout(PATIENCE)
        engine.connect(str(ENGINE_SOCKET))
        engine.sendall(head.encode() + b"\r\n" + self.body)
        return engine


def reply(status, body, **headers):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    extra = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {status} Relayed\r\nContent-Length: {len(body)}\r\n{extra}\r\n".encode() + body


# An action is a function of the request and the client's socket.


def forward(request, client):
    with request.send() as engine:
        while select.select([engine, client], [], [], PATIENCE)[0] == [engine] and (data := engine.recv(65536)):
            client.sendall(data)


def hang_up(request, client):
    """The engine never hears of the request."""


def lose_reply(request, client):
    """The engine carries the request out, and the client never hears of it."""
    with request.send() as engine:
        while engine.recv(65536):
            pass


def stall(request, client):
    """Nothing happens until the client goes away."""
    client.recv(1)


def answer(status, body, **headers):
    return lambda request, client: client.sendall(reply(status, body, **headers))


def rewrite(change):
    """`change` edits the request's JSON in place."""

    def action(request, client):
        body = json.loads(request.body)
        change(body)
        forward(Request(request.line, request.headers, json.dumps(body).encode()), client)

    return action


class Handler(socketserver.StreamRequestHandler):
    timeout = PATIENCE

    def handle(self):
        line = self.rfile.readline().decode().rpartition(" ")[0]
        headers = {}
        while header := self.rfile.readline().decode().strip():
            name, _, value = header.partition(":")
            headers[name.lower()] = value.strip()
        request = Request(line, headers, self.rfile.read(int(headers.get("content-length", 0))))
        with contextlib.suppress(ConnectionError):
            self.server.choose(request)(request, self.connection)


class Relay(socketserver.ThreadingUnixStreamServer):
    """Use it in a `with`, and give cordon its `env`."""

    daemon_threads = True

    def __init__(self, path):
        require_engine()
        super().__init__(str(path), Handler)
        path.chmod(0o600)
        self.path = path
        self.env = {"DOCKER_HOST": f"unix://{path}"}
        self.requests = []
        self.rules = []
        self.lock = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def on(self, pattern, action, times=float("inf")):
        """The first rule that matches a request's line, and is not used up, decides."""
        self.rules.append({"pattern": pattern, "action": action, "left": times})

    def seen(self, pattern):
        return [request for request in self.requests if re.match(pattern, request.line)]

    def choose(self, request):
        with self.lock:
            self.requests.append(request)
            for rule in self.rules:
                if rule["left"] > 0 and re.match(rule["pattern"], request.line):
                    rule["left"] -= 1
                    return rule["action"]
        return forward
