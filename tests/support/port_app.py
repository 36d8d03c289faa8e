"""A web application for the tests of ports inside a sandbox. It serves its first argument's port until it is killed."""

import base64
import hashlib
import json
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote_to_bytes

BLOCK = bytes(range(256)) * 256
released, abandoned = threading.Event(), threading.Event()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *arguments):
        pass

    def __getattr__(self, name):
        if not name.startswith("do_"):
            raise AttributeError(name)
        _, verb, self.argument = [*self.path.split("/", 2), ""][:3]
        return getattr(Handler, f"serve_{verb}", Handler.describe).__get__(self)

    def pieces(self):
        if self.headers["Transfer-Encoding"]:
            while size := int(self.rfile.readline(), 16):
                yield self.rfile.read(size)
                self.rfile.readline()
            self.rfile.readline()
        left = int(self.headers.get("Content-Length", 0))
        while left and (piece := self.rfile.read(min(left, len(BLOCK)))):
            left -= len(piece)
            yield piece

    def start(self, fields, status=200):
        self.wfile.write(f"HTTP/1.1 {status} Fine\r\n{fields}\r\n\r\n".encode())

    def describe(self):
        digest = hashlib.sha256()
        for piece in self.pieces():
            digest.update(piece)
        seen = {"line": self.requestline, "headers": self.headers.items(), "digest": digest.hexdigest()}
        body = json.dumps(seen | {"name": sys.argv[2]}).encode()
        self.start(f"Content-Type: application/json\r\nContent-Length: {len(body)}")
        self.wfile.write(body * (self.command != "HEAD"))

    def serve_raw(self):
        self.wfile.write(unquote_to_bytes(self.argument).replace(b"PADDING", b"X-Padding: 1\r\n" * 5000))
        self.close_connection = True

    def serve_blocks(self):
        self.start(f"Content-Length: {int(self.argument) * len(BLOCK)}")
        for _ in range(int(self.argument)):
            self.wfile.write(BLOCK)

    def serve_echo(self):
        self.start("Connection: close")
        for piece in self.pieces():
            self.wfile.write(piece)

    def serve_events(self):
        self.start("Transfer-Encoding: chunked")
        self.wfile.write(b"6\r\nfirst\n\r\n")
        released.wait(60)
        self.wfile.write(b"5\r\nlast\n\r\n0\r\n\r\n")

    def serve_release(self):
        released.set()
        self.describe()

    def serve_hang(self):
        self.start("Connection: close")
        self.rfile.read(1)
        abandoned.set()

    def serve_abandoned(self):
        self.start("Content-Length: 0", 200 if abandoned.wait(30) else 500)

    def serve_socket(self):
        """Sends the request's headers in the same packet as the handshake, and then each message back."""
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        head = f"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: {accept}\r\n\r\n"
        seen = json.dumps(self.headers.items()).encode()
        self.wfile.write(head.encode() + b"\x81\x7e" + len(seen).to_bytes(2, "big") + seen)
        while start := self.rfile.read(2):
            length = start[1] & 127
            longer = self.rfile.read({126: 2, 127: 8}.get(length, 0))
            size = int.from_bytes(longer, "big") or length
            mask = int.from_bytes((self.rfile.read(4) * size)[:size], "big")
            payload = (int.from_bytes(self.rfile.read(size), "big") ^ mask).to_bytes(size, "big")
            self.wfile.write(bytes([start[0], length]) + longer + payload)
            if start[0] == 0x88:
                break
        self.close_connection = True


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def server_bind(self):
        """The default also looks up the machine's name."""
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.bind(self.server_address)


Server(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
