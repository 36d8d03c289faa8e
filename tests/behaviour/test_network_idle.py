"""An idle proxy sleeps, and still notices a client that hangs up."""

import select
import socket
import subprocess
import time
from pathlib import Path

from support.engine import eventually
from support.leftovers import helpers_of
from support.servers import PINS

CLIENT = """
import os, socket, sys, urllib.parse
address = urllib.parse.urlsplit(os.environ["http_proxy"])
def send(text):
    connection = socket.create_connection((address.hostname, address.port))
    connection.sendall(text.encode() + b" HTTP/1.1\\r\\nHost: x\\r\\n\\r\\n")
    return connection
tunnel, request = send(f"CONNECT {sys.argv[1]}"), send(f"GET http://{sys.argv[1]}/")
sys.stdin.readline()
request.close()
sys.stdin.readline()
"""


def sleeps_for(pid, seconds):
    def switches():
        return [line for line in Path(f"/proc/{pid}/status").read_text().splitlines() if "ctxt_switches" in line]

    before = switches()
    time.sleep(seconds)
    return switches() == before


def proxy_of(cordon):
    (pid,) = [pid for pid in helpers_of(cordon) if Path(f"/proc/{pid}/exe").resolve().name == "cordon-proxy"]
    return pid


def test_silent_connections_do_not_wake_the_proxy_but_a_hang_up_does(plain):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        host = f"api.test:{server.getsockname()[1]}"
        with (
            plain.start(*PINS, "--allow", host, "--", "python3", "-c", CLIENT, host, stdin=subprocess.PIPE) as run,
            server.accept()[0] as first,
            server.accept()[0] as second,
        ):
            (request,) = select.select([first, second], [], [], 30)[0]
            assert request.recv(4096).startswith(b"GET / ")
            assert eventually(lambda: sleeps_for(proxy_of(plain), 2.5))
            run.stdin.write("\n")
            run.stdin.flush()
            request.settimeout(30)
            assert request.recv(1) == b""
