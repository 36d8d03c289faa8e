"""`cordon serve` in the SDK's domain form: https://api.DOMAIN and https://PORT-ID.DOMAIN, with no URL variable.

    with served_over_tls(cordon) as server:
        server.sdk(function, version=OLD)

A DNS stub on the namespace's loopback answers for the domain, and the SDK's process has a resolv.conf of its own.
"""

import contextlib
import http.client
import socket
import socketserver
import ssl
import struct
import threading

from support.agents import no_way_out
from support.server import Server, running
from support.servers import Authority

NAME, PORT = "sandboxes.test", 8443
DOMAIN = f"{NAME}:{PORT}"


class NameHandler(socketserver.BaseRequestHandler):
    def handle(self):
        query, stub = self.request
        end = query.index(0, 12) + 5
        is_known = query[: end - 5].lower().endswith(b"\x09sandboxes\x04test")
        has_answer = is_known and query[end - 4 : end - 2] == b"\0\1"
        head = query[:2] + struct.pack("!5H", 0x8580 if is_known else 0x8583, 1, has_answer, 0, 0)
        answer = struct.pack("!3HIH", 0xC00C, 1, 1, 60, 4) + socket.inet_aton("127.0.0.1")
        stub.sendto(head + query[12:end] + answer * has_answer, self.client_address)


def certificate_options(cordon):
    """The options for a wildcard certificate, and its Authority."""
    authority = Authority(cordon.folder(cordon.root / "tls"), [f"*.{NAME}"])
    cordon.user.own(authority.folder)
    return ["--tls-cert", authority.folder / "server.pem", "--tls-key", authority.folder / "server.key"], authority


class TlsServer(Server):
    def __init__(self, cordon, network):
        super().__init__(cordon, network)
        self.tls_options, self.authority = certificate_options(cordon)
        self.resolver = cordon.write(cordon.root / "resolv.conf", "nameserver 127.0.0.1\n")

    def start(self, *options):
        super().start("--listen", f"127.0.0.1:{PORT}", "--domain", DOMAIN, *self.tls_options, *options)
        self.printed = self.env
        self.env = {name: value for name, value in self.env.items() if not name.endswith("_URL")}
        self.env["SSL_CERT_FILE"] = self.authority.path

    def connect(self):
        context = ssl.create_default_context(cafile=self.authority.path)
        connection = http.client.HTTPSConnection("127.0.0.1", self.port, timeout=60, context=context)
        self.network.call(connection.connect)
        return connection


@contextlib.contextmanager
def served_over_tls(cordon, *options):
    with no_way_out(cordon) as network:
        stub = network.call(lambda: socketserver.UDPServer(("127.0.0.1", 53), NameHandler))
        threading.Thread(target=stub.serve_forever, args=[0.01], daemon=True).start()
        network.stack.callback(stub.server_close)
        network.stack.callback(stub.shutdown)
        with running(TlsServer(cordon, network), *options) as server:
            yield server
