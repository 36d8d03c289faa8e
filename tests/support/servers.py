"""Mock servers on loopback, and a CA for them. A sandbox reaches them with `--resolve NAME=127.0.0.1`."""

import base64
import contextlib
import gzip
import hashlib
import json
import socketserver
import ssl
import subprocess
import threading
import time
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, quote, urlsplit

NAMES = ["api.test", "other.test", "a.api.test"]
BLOCK = bytes(range(256)) * 256


class Authority:
    """A CA, whose certificate is at `path`, and one server certificate for the hosts and 127.0.0.1."""

    def __init__(self, folder, hosts=NAMES):
        self.folder = folder
        self.path = folder / "ca.pem"
        self._make("ca", "/CN=cordon test CA", "keyUsage=critical,keyCertSign")
        names = ",".join([*(f"DNS:{name}" for name in hosts), "IP:127.0.0.1"])
        signer = ["-CA", self.path, "-CAkey", folder / "ca.key", "-addext", "basicConstraints=CA:FALSE"]
        self._make("server", "/CN=mock", f"subjectAltName={names}", *signer)

    def _make(self, name, subject, extension, *options):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", self.folder / f"{name}.key"]
        certificate = ["-subj", subject, "-addext", extension, "-days", "2", "-out", self.folder / f"{name}.pem"]
        subprocess.run(["openssl", "req", "-x509", *key, *certificate, *options], check=True, capture_output=True)
        (self.folder / f"{name}.pem").chmod(0o644)

    def context(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.folder / "server.pem", self.folder / "server.key")
        return context


@dataclass
class Request:
    method: str
    target: str
    headers: Message
    body_size: int
    client_port: int


class Handler(BaseHTTPRequestHandler):
    """Records each request. A path /NAME is answered by serve_NAME, and any other with "hello"."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def __getattr__(self, name):
        if name.startswith("do_"):
            return self.dispatch
        raise AttributeError(name)

    def body_pieces(self):
        if self.headers["Transfer-Encoding"]:
            while size := int(self.rfile.readline(), 16):
                yield self.rfile.read(size)
                self.rfile.readline()
            self.rfile.readline()
        length = int(self.headers["Content-Length"] or 0)
        for start in range(0, length, len(BLOCK)):
            yield self.rfile.read(min(len(BLOCK), length - start))

    def dispatch(self):
        if self.path == "/refuse-unread":
            self.reply(b"too large\n", 413, [("Connection", "close")])
            self.rfile.read()
            return
        self.digest = hashlib.sha256()
        size = 0
        for piece in self.body_pieces():
            self.digest.update(piece)
            size += len(piece)
        self.server.requests.append(Request(self.command, self.path, self.headers, size, self.client_address[1]))
        parts = urlsplit(self.path)
        self.query = dict(parse_qsl(parts.query))
        if parts.path in self.server.files:
            self.reply(self.server.files[parts.path])
        else:
            getattr(self, "serve_" + parts.path[1:], lambda: self.reply(b"hello\n"))()

    def start(self, status, headers):
        self.send_response(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()

    def reply(self, body, status=200, headers=()):
        self.start(status, [*headers, ("Content-Length", len(body))])
        if self.command != "HEAD":
            self.wfile.write(body)

    def serve_private(self):
        self.reply(b"", 200 if self.headers["Key"] == "the-real-value" else 401)

    def stream(self, pieces, headers=()):
        self.start(200, [*headers, ("Transfer-Encoding", "chunked")])
        if self.command != "HEAD":
            for piece in pieces:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
            self.wfile.write(b"0\r\n\r\n")

    def serve_digest(self):
        self.reply(self.digest.hexdigest().encode())

    def serve_blocks(self):
        count = int(self.query["count"])
        self.start(200, [("Content-Length", count * len(BLOCK))])
        for _ in range(count):
            self.wfile.write(BLOCK)

    def serve_zipped(self):
        """Compressed, whatever the client asked for."""
        self.reply(gzip.compress(BLOCK * int(self.query["count"]), 1), headers=[("Content-Encoding", "gzip")])

    def serve_chunks(self):
        self.stream([b"one", b"two"])

    def serve_status(self):
        self.start(int(self.query["code"]), [])

    def serve_redirect(self):
        self.reply(b"", 302, [("Location", self.query["to"])])

    def serve_headers(self):
        self.reply(b"", headers=[("Set-Cookie", "a=1"), ("Set-Cookie", "b=2"), ("Empty", ""), ("Big", "x" * 60000)])

    def serve_raw(self):
        self.wfile.write(self.query["reply"].encode())
        self.close_connection = True

    def serve_events(self):
        """Sends the second event only once the client has asked for /release."""

        def events():
            yield b"data: first\n\n"
            yield b"data: second\n\n" if self.server.released.wait(10) else b"data: too late\n\n"

        self.stream(events(), [("Content-Type", "text/event-stream")])

    def serve_release(self):
        self.server.released.set()
        self.reply(b"")

    def serve_echo(self):
        """Repeats the credential in the ways that debugging endpoints and error pages do."""
        value = self.headers["Authorization"] or ""
        forms = {
            "plain": value,
            "url": quote(value, safe=""),
            "base64": base64.b64encode(value.encode()).decode(),
            "decoded": base64.b64decode(value[6:]).decode() if value.startswith("Basic ") else "",
            "target": self.path,
        }
        body = json.dumps(forms).encode()
        headers = [("Seen", value)]
        if coding := self.query.get("coding"):
            self.reply(gzip.compress(body) if coding == "gzip" else body, headers=[("Content-Encoding", coding)])
        elif "split" in self.query:
            self.stream((time.sleep(0.002) or body[at : at + 7] for at in range(0, len(body), 7)), headers)
        else:
            self.reply(body, headers=headers)


class Greeter(socketserver.StreamRequestHandler):
    """Not HTTP: speaks first, as SSH and SMTP do, and answers in upper case once the client has shut its side."""

    def handle(self):
        self.wfile.write(b"greetings\n")
        self.wfile.write(self.rfile.read().upper())


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = True
    request_queue_size = 256

    def __init__(self, handler, authority, address=("127.0.0.1", 0)):
        super().__init__(address, handler)
        self.port = self.server_address[1]
        self.authority = authority
        self.tls = authority and authority.context()
        self.requests = []
        self.files = {}
        self.released = threading.Event()

    def finish_request(self, request, client_address):
        with contextlib.suppress(OSError):
            connection = self.tls.wrap_socket(request, server_side=True) if self.tls else request
            with connection:
                super().finish_request(connection, client_address)

    def host(self, name="api.test"):
        return f"{name}:{self.port}"

    def url(self, path="/", name="api.test"):
        return f"{'https' if self.tls else 'http'}://{self.host(name)}{path}"


PINS = [word for name in NAMES for word in ["--resolve", f"{name}=127.0.0.1"]]


@contextlib.contextmanager
def serving(authority=None, handler=Handler, address=("127.0.0.1", 0)):
    """A server on a free port, which speaks TLS if it is given an Authority."""
    with Server(handler, authority, address) as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
