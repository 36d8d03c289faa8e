"""A stand-in for a keeper that lends an exec helper, whose answers a test chooses."""

import socket
import struct
import threading
from contextlib import contextmanager, suppress

KEEPER_DONE, KEEPER_VERSION, LINK_VERSION = 2, 1, 3
FILE_INSPECT, TREE_READ, DONE = 38, 46, 65
HEADER = struct.Struct(">IHHI")
PATIENCE = 30


def values(*items):
    return b"".join(
        struct.pack(">Q", item) if isinstance(item, int) else struct.pack(">Q", len(item)) + item + b"\0"
        for item in items
    )


def send(connection, kind, number, payload=b"", fds=()):
    socket.send_fds(connection, [HEADER.pack(len(payload), kind, len(fds), number)], fds)
    connection.sendall(payload)


def receive(connection):
    """A frame's type, id, payload and descriptors."""
    header, fds, _, _ = socket.recv_fds(connection, HEADER.size, 1, socket.MSG_WAITALL)
    if not header:
        raise ConnectionError
    length, kind, _, number = HEADER.unpack(header)
    return kind, number, connection.recv(length, socket.MSG_WAITALL) if length else b"", fds


@contextmanager
def _in_place_of_keeper(cordon, lend):
    path = cordon.state / "sandboxes/dev.socket"
    real = path.rename(path.with_name("real"))

    def serve():
        with suppress(ConnectionError), listener.accept()[0] as client:
            lend(client, real)

    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        cordon.user.own(path)
        # cordon asks the kernel who made the socket listen.
        listen = f"import socket; socket.socket(fileno={listener.fileno()}).listen()"
        cordon.host("python3", "-c", listen, pass_fds=[listener.fileno()], check=True)
        listener.settimeout(PATIENCE)
        thread = threading.Thread(target=serve)
        thread.start()
        try:
            yield
        finally:
            thread.join()
            real.rename(path)


def _lend_link(client, greeting):
    near, far = socket.socketpair()
    with far:
        send(client, KEEPER_DONE, KEEPER_VERSION, greeting, [far.fileno()])
    return near


def older_keeper(cordon):
    """For one call, the sandbox tells no version, and hangs up at a message that came with batches."""

    def lend(client, real):
        with socket.socket(socket.AF_UNIX) as keeper:
            keeper.connect(str(real))
            send(keeper, *receive(client))
            with socket.socket(fileno=receive(keeper)[3][0]) as helper, _lend_link(client, b"") as link:
                while (request := receive(link))[0] < TREE_READ:
                    send(helper, *request)
                    send(link, *receive(helper))

    return _in_place_of_keeper(cordon, lend)


def sandbox_that_sends(cordon, batches):
    """For one call, any path inside is a folder, which these batches of records describe."""

    def lend(client, _):
        receive(client)
        left = iter(batches)
        with _lend_link(client, values(LINK_VERSION)) as link:
            while True:
                kind, number, _, _ = receive(link)
                send(link, DONE, number, values(0o40755, b"") if kind == FILE_INSPECT else next(left, b""))

    return _in_place_of_keeper(cordon, lend)
