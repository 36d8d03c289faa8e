"""A sandbox of `cordon serve` that runs port_app.py, and requests to it by host name."""

import contextlib
import json
import struct
from pathlib import Path

from support.leftovers import eventually

APP_PORT = 8000
APP_SOURCE = Path(__file__).with_name("port_app.py").read_text()
BLOCK = bytes(range(256)) * 256


class App:
    def __init__(self, server, start=True, **settings):
        self.server = server
        status, made = server.request("POST", "/sandboxes", {"templateID": "base", **settings})
        assert status == 201, made
        self.id, self.domain = made["sandboxID"], made["domain"]
        self.token, self.traffic_token = made["envdAccessToken"], made["trafficAccessToken"]
        if start:
            self.start()

    def start(self):
        process = {"cmd": "/usr/bin/python3", "args": ["-I", "-S", "-c", APP_SOURCE, str(APP_PORT), self.id]}
        message = json.dumps({"process": process}).encode()
        frame, kind = struct.pack("!BI", 0, len(message)) + message, {"Content-Type": "application/connect+json"}
        with self.open("POST", "/process.Process/Start", frame, kind, port=49983) as reply:
            assert b"pid" in reply.read(struct.unpack("!BI", reply.read(5))[1])
        eventually(lambda: self.visit()[0] == 200)

    def host(self, port=APP_PORT):
        return f"{port}-{self.id}.{self.domain}"

    @contextlib.contextmanager
    def open(self, method="GET", path="/", body=None, headers=None, port=APP_PORT, key=True):
        usual = {"Host": self.host(port)} | ({"X-API-Key": self.server.key} if key else {})
        with contextlib.closing(self.server.connect()) as connection:
            connection.request(method, path, body, usual | (headers or {}))
            with connection.getresponse() as reply:
                yield reply

    def visit(self, *arguments, **options):
        """The status and the body, decoded if it is JSON."""
        with self.open(*arguments, **options) as reply:
            is_json = reply.getheader("Content-Type") == "application/json"
            return reply.status, json.load(reply) if is_json else reply.read()

    def kill(self):
        assert self.server.request("DELETE", f"/sandboxes/{self.id}")[0] == 204
