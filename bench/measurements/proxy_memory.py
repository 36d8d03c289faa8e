"""The proxy's peak resident memory while 2 GiB goes up and 2 GiB comes down.

squid tunnels both the plain and the encrypted bytes, because it sometimes breaks off a fast upload that it parses.
"""

import os
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from bench import servers
from bench.harness import Bench, BenchError, Result, interleave
from bench.measurements.output_memory import high_water_mark

ROUNDS = 2
TARGET_MB = 30
BODY_BYTES = 2 << 30
BLOCK = bytes(1 << 20)
CURL = "curl --silent --show-error --fail --noproxy ''"


class Endless(BaseHTTPRequestHandler):
    """Unlike nginx, takes an upload without storing it."""

    protocol_version = "HTTP/1.1"

    def log_message(self, *_: object) -> None:
        pass

    def begin(self, length: int) -> None:
        self.send_response(200)
        self.send_header("Content-Length", str(length))
        self.end_headers()

    def do_GET(self) -> None:
        self.begin(BODY_BYTES)
        for _ in range(BODY_BYTES // len(BLOCK)):
            self.wfile.write(BLOCK)

    def do_PUT(self) -> None:
        blocks = range(int(self.headers["Content-Length"]) // len(BLOCK))
        count = b"%d " % sum(len(self.rfile.read(len(BLOCK))) for _ in blocks)
        self.begin(len(count))
        self.wfile.write(count)


@contextmanager
def endless(certificate: Path | None) -> Iterator[int]:
    with ThreadingHTTPServer(("127.0.0.1", 0), Endless) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_name("key.pem"))
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def child_named(parent: int, name: str) -> int:
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            start, _, rest = path.read_text().rpartition(") ")
            if start.endswith(f"({name}") and int(rest.split()[1]) == parent:
                return int(path.parent.name)
    raise BenchError(f"{name} is not running")


def transfers(url: str, options: str = "") -> str:
    return f"{CURL} {options} -T body {url} && {CURL} {options} -o /dev/null -w '%{{size_download}}\\n' {url}"


def check(output: str) -> None:
    if output.split() != [str(BODY_BYTES)] * 2:
        raise BenchError(f"the transfers passed '{output}' bytes, not {BODY_BYTES} each")


def compare(bench: Bench, origin: servers.Origin, is_secure: bool) -> Result:
    def ours() -> float:
        secret = ["--secret", f"BENCH_TOKEN={servers.HOST}:{port}", "--upstream-ca", str(origin.certificate)]
        options = [*origin.reachable(port), *(secret if is_secure else [])]
        # The pause keeps the proxy there to be looked at.
        process = bench.start([bench.cordon, "run", *options, "--timeout", "10m", "-c", f"{transfers(url)} && sleep 1"])
        assert process.stdout
        output = process.stdout.readline().decode()
        peak = high_water_mark(child_named(process.pid, "cordon-proxy")) if output else 0
        bench.finish(process)
        check(output)
        return peak / 1e6

    def peer() -> float:
        with servers.squid(bench) as squid:
            options = f"--proxytunnel --proxy 127.0.0.1:{squid} --cacert {origin.certificate}"
            check(bench.output("sh", "-c", transfers(url, options)))
            return high_water_mark(child_named(os.getpid(), "squid")) / 1e6

    with endless(origin.certificate if is_secure else None) as port:
        url = f"{'https' if is_secure else 'http'}://{servers.HOST}:{port}/body"
        cordon, squid = interleave({"cordon-proxy": ours, "squid": peer}, ROUNDS)
    name = f"Proxy memory, 2 GiB each way, {'intercepted' if is_secure else 'plain'}"
    return Result(name, "MB", cordon, squid, value_target=TARGET_MB)


def measure(bench: Bench) -> list[Result]:
    body = bench.workspace / "body"
    with body.open("wb") as file:
        file.truncate(BODY_BYTES)
    with servers.origin(bench) as origin:
        bench.env["BENCH_TOKEN"] = origin.token
        try:
            return [compare(bench, origin, is_secure) for is_secure in [False, True]]
        finally:
            del bench.env["BENCH_TOKEN"]
            body.unlink()
