"""The real engine as a remote one: behind TLS on loopback, with an image of this machine's programs."""

import contextlib
import os
import re
import secrets
import select
import shutil
import socket
import socketserver
import ssl
import subprocess
import tempfile
import threading
from pathlib import Path

from support.engine import docker_cli
from support.runner import BUILD, ENGINE_SOCKET, require_engine, unavailable
from support.servers import Authority

PATIENCE = 120
PROGRAMS = ["bash", "dash", "curl", "git", "python3", "env", "stat", "id", "setsid", "getent", "lscpu"]
PROGRAMS += ["head", "readlink", "sed", "touch"]  # busybox's take fewer options, or hold lines back
PROGRAMS += ["git-receive-pack", "git-upload-pack", "install", "prlimit", "setarch"]
PROGRAMS += ["node"] if "all" in [os.environ.get(f"CORDON_TEST_{way}") for way in ["REMOTE", "KUBERNETES"]] else []
GIT_HELPERS = ["/usr/lib/git-core/git-remote-http", "/usr/lib/git-core/git-remote-https"]


def pump(client, engine, inspect=None):
    """One thread serves both ways, as a TLS socket requires. Each way holds one chunk. `inspect` sees the client's."""
    other = {client: engine, engine: client}
    waiting = {client: b"", engine: b""}
    for end in other:
        end.setblocking(False)
    while True:
        readers = [end for end in other if not waiting[other[end]]]
        readable, writable, _ = select.select(readers, [end for end in other if waiting[end]], [], PATIENCE)
        if not readable and not writable:
            return
        for end in readable:
            with contextlib.suppress(ssl.SSLWantReadError, ssl.SSLWantWriteError, BlockingIOError):
                waiting[other[end]] = end.recv(1 << 16)
                if not waiting[other[end]]:
                    return
                if inspect and end is client:
                    inspect(waiting[engine])
        for end in writable:
            with contextlib.suppress(ssl.SSLWantReadError, ssl.SSLWantWriteError, BlockingIOError):
                waiting[end] = waiting[end][end.send(waiting[end]) :]


@contextlib.contextmanager
def tls_engine(folder, target=ENGINE_SOCKET):
    """Yields the variables that reach it. Only the holder of the client's key, which is put in folder, gets through."""
    authority = Authority(folder)
    signer = ["-CA", authority.path, "-CAkey", folder / "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    authority._make("client", "/CN=client", "extendedKeyUsage=clientAuth", *signer)
    (folder / "client.pem").rename(folder / "cert.pem")
    (folder / "client.key").rename(folder / "key.pem")
    context = authority.context()
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(authority.path)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.settimeout(PATIENCE)
            self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with (
                contextlib.suppress(OSError),
                context.wrap_socket(self.request, server_side=True) as client,
                socket.socket(socket.AF_UNIX) as engine,
            ):
                engine.connect(str(target))
                pump(client, engine)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            host = f"tcp://127.0.0.1:{server.server_address[1]}"
            yield {"DOCKER_HOST": host, "DOCKER_TLS_VERIFY": "1", "DOCKER_CERT_PATH": str(folder)}
        finally:
            server.shutdown()


def fill_with_programs(root):
    """busybox, and a few of this machine's programs with their libraries."""
    busybox = shutil.which("busybox") or unavailable("busybox-static is not installed")
    python = Path("/usr/bin/python3").resolve()
    library = Path("/usr/lib") / python.name
    programs = [shutil.which(name, path="/usr/bin:/usr/local/bin") for name in PROGRAMS] + GIT_HELPERS
    binaries = [*programs, BUILD / "bin/cordon", *library.glob("lib-dynload/*.so")]
    needed = subprocess.run(["ldd", *binaries], capture_output=True, text=True, check=False).stdout
    libraries = {path for path in re.findall(r"(/\S+) \(0x", needed) if "libcordon" not in path}
    for part in ["usr/bin", "etc", "tmp"]:
        (root / part).mkdir(parents=True)
    (root / "bin").symlink_to("usr/bin")
    copies = {}
    for path in [*programs, *libraries, "/etc/os-release"]:
        (root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        if (first := copies.setdefault(Path(path).resolve(), path)) == path:
            shutil.copy(path, root / path[1:])
        else:
            (root / path[1:]).symlink_to(first)
    shutil.copytree("/usr/share/git-core/templates", root / "usr/share/git-core/templates")
    unneeded = shutil.ignore_patterns("test", "config-*", "lib2to3", "pydoc_data", "distutils", "sitecustomize.py")
    shutil.copytree(library, root / library.relative_to("/"), ignore=unneeded)
    shutil.copy(busybox, root / "bin/busybox")
    (root / "bin/sh").symlink_to("dash")
    for applet in subprocess.check_output([busybox, "--list"], text=True).split():
        with contextlib.suppress(FileExistsError):
            (root / "bin" / applet).symlink_to("busybox")


@contextlib.contextmanager
def machine_image():
    require_engine()
    name = f"cordon-test-{secrets.token_hex(6)}"
    with tempfile.TemporaryDirectory(prefix="cordon-test-") as folder:
        root = Path(folder) / "root"
        fill_with_programs(root)
        subprocess.run(["tar", "-C", root, "-cf", f"{folder}/image.tar", "."], check=True)
        docker_cli("import", f"--change=LABEL cordon.id={name}", f"{folder}/image.tar", name)
    try:
        yield name
    finally:
        subprocess.run(["docker", "rmi", name], capture_output=True, check=False, timeout=60)
