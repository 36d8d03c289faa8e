"""The proxy repeats no request that may have taken effect, and makes no broken message whole."""

import contextlib
import gzip
import hashlib
import json
import random
import socket
import zlib

import pytest

from support import daemons
from support.leftovers import eventually
from support.servers import PINS, Handler, serving

CLIENT = """
import hashlib, http.client, json, os, socket, ssl, sys, urllib.parse
url = urllib.parse.urlsplit(sys.argv[1])
proxy = urllib.parse.urlsplit(os.environ["HTTP_PROXY"])

def send(method, path, rest=b"\\r\\n", version="1.1"):
    link = socket.create_connection((proxy.hostname, proxy.port), 30)
    if url.scheme == "https":
        link.sendall(f"CONNECT {url.netloc} HTTP/1.1\\r\\n\\r\\n".encode())
        link.recv(1000)
        context = ssl.create_default_context()
        link = context.wrap_socket(link, server_hostname=url.hostname, suppress_ragged_eofs=False)
    target = path if url.scheme == "https" else sys.argv[1] + path
    link.sendall(f"{method} {target} HTTP/{version}\\r\\nHost: {url.netloc}\\r\\n".encode() + rest)
    return link

def head(link):
    reply = http.client.HTTPResponse(link)
    reply.begin()
    return reply

def ask(method, path, body=b""):
    reply = head(send(method, path, b"Content-Length: %d\\r\\n\\r\\n%s" % (len(body), body)))
    reply.read()
    return reply.status

def digest(reply):
    try:
        return hashlib.sha256(reply.read()).hexdigest() if reply.status == 200 else "broken"
    except (OSError, http.client.IncompleteRead):
        return "broken"
"""


class Faulty(Handler):
    def serve_drop(self):
        """Hangs up the first time that it sees this target."""
        self.close_connection = sum(each.target == self.path for each in self.server.requests) == 1
        if not self.close_connection:
            self.reply(b"")

    def serve_coded(self):
        coding, body = self.server.bodies[self.query["name"]]
        self.reply(body, headers=[("Content-Encoding", coding)])

    def serve_cut(self):
        """Ends the reply once the client has its head, so that a 502 is no longer possible."""
        framing, body = self.server.bodies[self.query["name"]]
        self.start(200, framing)
        self.server.released.wait(30)
        self.server.released.clear()
        self.wfile.write(body)
        self.close_connection = True


class Closing(Handler):
    """Ends each connection after one reply, unannounced, and as nginx does: TLS's closing alert comes first."""

    def dispatch(self):
        if self.path == "/closed":
            self.server.released.wait(30)
            self.server.released.clear()
            self.reply(b"", headers=[("Connection", "close")])
            return
        super().dispatch()
        self.close_connection = True
        if self.server.tls:
            self.connection.setblocking(False)
            with contextlib.suppress(OSError):
                self.connection.unwrap()
        self.connection.shutdown(socket.SHUT_RDWR)
        self.server.released.set()


@pytest.fixture(params=["http", "https"])
def tls(request, authority):
    return authority if request.param == "https" else None


@pytest.fixture
def run(plain, authority):
    def run(server, script, *options):
        rule = ["--secret", f"TOKEN={server.host()}"] if server.tls else ["--allow", server.host()]
        command = ["--", "python3", "-c", CLIENT + script, server.url("")]
        done = plain.run(*PINS, *rule, *options, "--upstream-ca", authority.path, *command, env={"TOKEN": "value-0451"})
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


def check_repeats(run, server, *options):
    cases = [("POST", "x"), ("POST", ""), ("PATCH", "x"), ("LOCK", ""), ("GET", ""), ("PUT", "x")]
    script = f"""
print([ask("POST", "/") and ask(m, f"/drop?{{i}}", body.encode()) for i, (m, body) in enumerate({cases})])
"""
    assert run(server, script, *options) == [502] * 4 + [200] * 2
    assert [sum(each.target == f"/drop?{i}" for each in server.requests) for i in range(6)] == [1] * 4 + [2] * 2
    assert server.requests[0].client_port == server.requests[1].client_port


def test_only_an_idempotent_request_is_sent_again(run, tls):
    with serving(tls, Faulty) as server:
        check_repeats(run, server)


def test_only_an_idempotent_request_is_sent_again_through_an_upstream_proxy(run, authority):
    with daemons.squid() as squid, serving(authority, Faulty) as server:
        check_repeats(run, server, "--upstream-proxy", squid.url())


def test_a_connection_that_closed_while_idle_costs_no_request(run, tls):
    with serving(tls, Closing) as server, serving(None, Closing) as witness:
        witness.released = server.released
        script = f"""
import urllib.request
statuses = []
for _ in range(4):
    statuses.append(ask("POST", "/", b"x"))
    urllib.request.urlopen("{witness.url("/closed")}").read()
print(statuses)
"""
        assert run(server, script, "--allow", witness.host()) == [200] * 4
    assert len(server.requests) == 4


def test_a_compressed_reply_from_a_secret_s_host_is_whole_or_broken(run, authority):
    text = random.Random(1).randbytes(100_000) + bytes(20 << 20)
    zipped, deflated = gzip.compress(text, 1), zlib.compress(text, 1)
    cases = {
        "gzip": ("gzip", zipped, text),
        "members": ("gzip", zipped + gzip.compress(b"") + gzip.compress(b"more"), text + b"more"),
        "padded": ("gzip", gzip.compress(b"one") + bytes(9), b"one"),
        "empty": ("gzip", b"", b""),
        "deflate": ("deflate", deflated, text),
        "raw": ("deflate", deflated[2:-4], text),
        "half": ("gzip", zipped[:50_000], None),
        "small": ("gzip", gzip.compress(b"one two three")[:-10], None),
        "no-trailer": ("gzip", zipped[:-1], None),
        "bad-sum": ("gzip", zipped[:-8] + bytes(4) + zipped[-4:], None),
        "half-member": ("gzip", zipped + zipped[:5], None),
        "cut-deflate": ("deflate", deflated[:-1], None),
        "cut-raw": ("deflate", deflated[2:-20], None),
        "two-deflates": ("deflate", zlib.compress(b"a") * 2, None),
    }
    with serving(authority, Faulty) as server:
        server.bodies = {name: case[:2] for name, case in cases.items()}
        got = run(
            server, f"print(json.dumps({{n: digest(head(send('GET', '/coded?name=' + n))) for n in {[*cases]}}}))"
        )
    assert got == {
        name: "broken" if body is None else hashlib.sha256(body).hexdigest() for name, (*_, body) in cases.items()
    }


def test_a_reply_that_breaks_midway_is_broken_for_every_client(run, tls):
    chunked = [("Transfer-Encoding", "chunked")]
    script = """
got = []
for version, rest in [("1.0", b""), ("1.1", b""), ("1.1", b"Connection: close\\r\\n")]:
    for name in ["whole", "chunks", "short"]:
        reply = head(send("GET", "/cut?name=" + name, rest + b"\\r\\n", version))
        ask("GET", "/release")
        got.append(digest(reply))
print(json.dumps(got))
"""
    with serving(tls, Faulty) as server:
        server.bodies = {
            "whole": (chunked, b"2\r\nok\r\n0\r\n\r\n"),
            "chunks": (chunked, b"2\r\nok\r\n"),
            "short": ([("Content-Length", 9)], b"ok"),
        }
        assert run(server, script) == [hashlib.sha256(b"ok").hexdigest(), "broken", "broken"] * 3


class Uploads(Handler):
    def do_POST(self):
        self.server.released.set()
        self.server.bodies.append(self.rfile.read())
        self.close_connection = True

    def do_GET(self):
        self.server.released.wait(30)
        self.server.released.clear()
        self.reply(b"")


def test_an_upload_that_is_cut_reaches_the_server_cut(run, tls):
    script = """
for rest in [b"Transfer-Encoding: chunked\\r\\n\\r\\n2\\r\\nok\\r\\n", b"Content-Length: 9\\r\\n\\r\\nok"]:
    with send("POST", "/", rest):
        ask("GET", "/")
print(ask("OPTIONS", "/"))
"""
    with serving(tls, Uploads) as server:
        server.bodies = []
        run(server, script)
        eventually(lambda: len(server.bodies) == 2)
    assert len(server.bodies) == 2 and set(server.bodies) <= {b"2\r\nok\r\n", b"ok", b""}
