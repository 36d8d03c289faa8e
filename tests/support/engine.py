"""Looking at the real engine from outside, and making small images for it."""

import contextlib
import io
import json
import re
import secrets
import shutil
import subprocess
import tarfile

from support.leftovers import eventually
from support.relay import CREATE, Relay
from support.runner import require_engine, unavailable


def docker_cli(*arguments, **options):
    require_engine()
    return subprocess.run(["docker", *arguments], capture_output=True, check=True, timeout=60, **options).stdout


def inspect(name):
    """What the engine says of a container, or None if there is none."""
    done = subprocess.run(["docker", "container", "inspect", name], capture_output=True, check=False, timeout=60)
    assert done.returncode == 0 or b"No such" in done.stderr, done.stderr
    return json.loads(done.stdout)[0] if done.returncode == 0 else None


def created(relay):
    """The names of the containers that were asked for through a relay, in order."""
    return list(dict.fromkeys(re.search(r"name=(\S+)", request.line)[1] for request in relay.seen(CREATE)))


def leftovers(cordon, relay):
    """The engine removes a container a moment after its run has answered, so that moment is waited for."""
    if not any(cordon.state.glob("runs/*")):
        with contextlib.suppress(AssertionError):
            eventually(lambda: not any(map(inspect, created(relay))), seconds=5)
    return [name for name in created(relay) if inspect(name)] + list(cordon.state.glob("runs/*"))


@contextlib.contextmanager
def relay_for(cordon):
    """Puts a relay between this cordon and the engine, and removes the containers made through it."""
    with Relay(cordon.root / "engine.sock") as relay:
        cordon.user.own(relay.path)
        direct = cordon.env
        cordon.env = direct | relay.env
        try:
            yield relay
        finally:
            cordon.env = direct
            if names := created(relay):
                subprocess.run(["docker", "rm", "-f", *names], capture_output=True, check=False, timeout=60)


@contextlib.contextmanager
def busybox_image(*changes, programs=("sh", "cat", "env", "dd", "grep", "true"), name=None):
    """An image of a static busybox. `changes` are lines of a Dockerfile."""
    busybox = shutil.which("busybox") or unavailable("busybox-static is not installed")
    name = name or f"cordon-test-{secrets.token_hex(6)}"
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        archive.add(busybox, "bin/busybox")
        for program in programs:
            link = tarfile.TarInfo(f"bin/{program}")
            link.type, link.linkname = tarfile.SYMTYPE, "busybox"
            archive.addfile(link)
    options = [f"--change={change}" for change in [f"LABEL cordon.id=test-{secrets.token_hex(6)}", *changes]]
    docker_cli("import", *options, "-", name, input=packed.getvalue())
    try:
        yield name
    finally:
        subprocess.run(["docker", "rmi", name], capture_output=True, check=False, timeout=60)
