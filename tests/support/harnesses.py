"""One task for every evaluation harness, and a place to run it with no engine and no network beyond loopback."""

import io
import os
import re
import shutil
import subprocess
import zipfile
from pathlib import Path

from support import images
from support.runner import SYSTEM_PATH, unavailable

IMAGE = "cordon-test-task"
REPOSITORY_HOST = "127.0.0.1:8123"
TEST = "import calc, shout\nassert shout.loud(calc.add(2, 3)) == '5!'\nprint('passed')\n"
STEPS = [
    "git init -q && git add . && sed -i 's/a - b/a + b/' calc.py",
    f"pip install -q --break-system-packages --no-index --find-links http://{REPOSITORY_HOST}/ shout",
    "python3 -B test_calc.py",
]
ISOLATE = """
ip link set lo up
mount -t tmpfs tmpfs /run
for client in $(command -v docker) $(command -v podman); do mount --bind /dev/null "$client"; done
exec "$@"
"""
NO_TELEMETRY = {"HARBOR_TELEMETRY": "off", "LITELLM_LOCAL_MODEL_COST_MAP": "True", "HF_HUB_OFFLINE": "1"}
# The start of each script. It serves the package from the namespace's own loopback.
SERVE = f"""
import functools, http.server, json
IMAGE, HOST, STEPS = {IMAGE!r}, {REPOSITORY_HOST!r}, {STEPS!r}
handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=os.path.abspath("packages"))
server = http.server.ThreadingHTTPServer(("127.0.0.1", int(HOST.split(":")[1])), handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
"""


def wheel():
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("shout.py", "def loud(text):\n    return f'{text}!'\n")
        archive.writestr("shout-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: shout\nVersion: 1.0\n")
        archive.writestr("shout-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr("shout-1.0.dist-info/RECORD", "")
    return stream.getvalue()


def tmux_entries():
    """This machine's tmux with its own libraries and loader. Harbor's agent would install one from the internet."""
    program = shutil.which("tmux") or unavailable("tmux is not installed")
    listing = subprocess.run(["ldd", program], capture_output=True, text=True, check=True).stdout
    paths = [Path(each) for each in [program, *re.findall(r"(/\S+) \(", listing)]]
    start = '#!/bin/sh\nexec /opt/tmux/ld-* --library-path /opt/tmux /opt/tmux/tmux "$@"\n'
    files = [images.file(f"opt/tmux/{path.name}", path.read_bytes(), mode=0o755) for path in paths]
    return [images.folder("opt/tmux"), *files, images.file("usr/local/bin/tmux", start, mode=0o755)]


def task_layout(path, debian):
    """Debian, with a repository whose test fails until a line is mended and a package is installed."""
    task = images.layer(
        *tmux_entries(),
        images.folder("testbed"),
        images.file("testbed/calc.py", "def add(a, b):\n    return a - b\n"),
        images.file("testbed/test_calc.py", TEST),
    )
    config = {"WorkingDir": "/testbed", "Env": [f"PATH={SYSTEM_PATH}"]}
    return images.oci_layout(path, [Path(debian).read_bytes(), task], config, compression=None)


def isolate(cordon):
    """From now on, what cordon's user runs has a network of its own, and finds no engine's client or socket."""
    if os.geteuid() != 0:
        unavailable("hiding the engine needs root")
    user = cordon.user
    become = cordon.launcher or ["setpriv", f"--reuid={user.uid}", f"--regid={user.gid}", "--clear-groups"]
    cordon.launcher = [shutil.which("unshare"), "--mount", "--net", "sh", "-ec", ISOLATE, "sh", *become]
    cordon.env.pop("DOCKER_HOST", None)
    cordon.env |= NO_TELEMETRY
    cordon.write("packages/shout-1.0-py3-none-any.whl", wheel())
    return cordon
