"""Registries on loopback: Debian's real one, and a scripted one for what that cannot be made to do."""

import json
import re
import shutil
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from support import images
from support.leftovers import eventually
from support.runner import unavailable


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def real_registry(folder, username, password):
    """Yields its host and port. It asks for the password."""
    if not (shutil.which("docker-registry") and shutil.which("htpasswd")):
        unavailable("docker-registry or htpasswd is not installed")
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    subprocess.run(["htpasswd", "-Bbc", folder / "users", username, password], check=True, capture_output=True)
    settings = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
        "http": {"addr": f"127.0.0.1:{port}"},
        "auth": {"htpasswd": {"realm": "test", "path": str(folder / "users")}},
    }
    (folder / "settings.yml").write_text(json.dumps(settings))
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(["docker-registry", "serve", folder / "settings.yml"], **quiet) as server:
        try:
            eventually(lambda: is_listening(port))
            yield f"127.0.0.1:{port}"
        finally:
            server.terminate()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):
            if self.server.tls:
                self.connection.do_handshake()
            elif self.rfile.peek(1)[:1] == b"\x16":  # a TLS hello, which may hold no line break
                self.wfile.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")
                return
            super().handle()

    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", headers=None, *, cut_after=None):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[:cut_after])
        self.close_connection = cut_after is not None
        return True

    def serve(self, *, ranges=True, **options):
        content = self.server.content.get(self.path.partition("?")[0].rpartition("/")[2])
        if content is None:
            return self.reply(404, {"errors": [{"code": "MANIFEST_UNKNOWN", "message": "manifest unknown"}]})
        if not (ranges and self.headers["Range"]):
            return self.reply(200, content, **options)
        start = int(re.fullmatch(r"bytes=(\d+)-", self.headers["Range"])[1])
        span = {"Content-Range": f"bytes {start}-{len(content) - 1}/{len(content)}"}
        return self.reply(206, content[start:], span, **options)

    def do_GET(self):
        self.body = self.rfile.read(int(self.headers["Content-Length"] or 0)).decode()
        self.server.requests.append(SimpleNamespace(path=self.path, headers=self.headers, body=self.body))
        if not any(re.search(pattern, self.path) and action(self) for pattern, action in self.server.rules):
            self.serve()

    do_POST = do_CONNECT = do_GET


class ScriptedRegistry(ThreadingHTTPServer):
    """Serves `content`, by tag or digest, in every repository. A rule's action answers instead if it returns true."""

    request_queue_size = 64

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.tls, self.host = tls, f"127.0.0.1:{self.server_port}"
        self.content, self.rules, self.requests = {}, [], []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def on(self, pattern, action):
        self.rules.append((pattern, action))

    def seen(self, pattern):
        return [request for request in self.requests if re.search(pattern, request.path)]

    def tag(self, document, tag="latest"):
        """Stores a manifest or an index, and gives its descriptor."""
        content = json.dumps(document).encode()
        self.content[tag] = self.content[images.digest(content)] = content
        return {"digest": images.digest(content), "size": len(content)}

    def add(self, layers, config=None, *, tag="latest", **options):
        """Stores an image, and gives its manifest."""
        descriptor, blobs = images.oci_blobs(layers, config, **options)
        self.content |= blobs | {tag: blobs[descriptor["digest"]]}
        return json.loads(self.content[tag])
