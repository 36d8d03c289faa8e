"""A port on this loopback that leads to the test cluster's API server, and injects faults on the way."""

import contextlib
import re
import socket
import socketserver
import ssl
import threading

from support.remote import PATIENCE, pump


class Handler(socketserver.BaseRequestHandler):
    def handle(self):
        relay, client = self.server, self.request
        if relay.is_down:
            return
        client.settimeout(PATIENCE)
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            handle = stack.enter_context(client.dup())
            relay.connections.add(handle)
            stack.callback(relay.connections.discard, handle)
            api = stack.enter_context(relay.node.connect())
            if not relay.reads_requests:
                return pump(client, api)
            serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            serving.load_cert_chain(relay.node.folder / "node.crt", relay.node.folder / "node.key")
            client = stack.enter_context(serving.wrap_socket(client, server_side=True))
            calling = ssl.create_default_context(cafile=relay.node.authority)
            api = stack.enter_context(calling.wrap_socket(api, server_hostname="127.0.0.1"))
            pump(client, api, lambda chunk: relay.inspect(chunk, client, handle))


class ApiRelay(socketserver.ThreadingTCPServer):
    """Use it in a `with`. While `is_down`, it hangs up on each new connection.

    Once `reads_requests`, which `on` sets, it ends TLS itself: tokens then get through, and client certificates do not.
    """

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, node):
        super().__init__(("127.0.0.1", 0), Handler)
        self.node = node
        self.port = self.server_address[1]
        self.is_down = False
        self.reads_requests = False
        self.requests = []  # such as "GET /version"
        self.rules = []
        self.connections = set()
        self.forgotten = set()
        self.lock = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.cut()
        self.server_close()

    def cut(self, connections=None):
        """Ends these connections, or every open one."""
        for connection in self.connections.copy() if connections is None else connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def before(self, pattern, action):
        """Calls the action once, with the other open connections, before a request that matches is passed on."""
        self.reads_requests = True
        self.rules.append({"pattern": pattern, "action": action, "left": 1})

    def drop_silently(self):
        """As a load balancer that forgets its connections: each open one ends only when its client next sends."""
        self.forgotten = self.connections.copy()

    def on(self, pattern, reply=b"", times=float("inf")):
        """A request whose line matches gets these bytes (see relay.reply) and a hang-up, and is not passed on."""
        self.reads_requests = True
        self.rules.append({"pattern": pattern, "reply": reply, "left": times})

    def seen(self, pattern):
        return [line for line in self.requests if re.match(pattern, line)]

    def inspect(self, chunk, client, handle):
        if handle in self.forgotten:
            raise ConnectionAbortedError
        if not (request := re.match(rb"([A-Z]+ /\S*) HTTP/1\.1\r\n", chunk)):
            return
        line = request[1].decode()
        with self.lock:
            self.requests.append(line)
            rule = next((each for each in self.rules if each["left"] > 0 and re.match(each["pattern"], line)), None)
            if not rule:
                return
            rule["left"] -= 1
        if "action" in rule:
            rule["action"](self.connections - {handle})
            return
        client.settimeout(PATIENCE)
        client.sendall(rule["reply"].replace(b"\r\n", b"\r\nConnection: close\r\n", 1))
        # Closing with the request's body unread would reset the connection, and lose the reply.
        while rule["reply"] and client.recv(1 << 16):
            pass
        raise ConnectionAbortedError
