"""For the tests of cordon setup: running it, and small packages for mock registries."""

import base64
import hashlib
import io
import json
import os
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest

from support.runner import SYSTEM_PATH
from support.servers import PINS


def config_path(cordon):
    return cordon.home / ".config/cordon/config.json"


def saved_hosts(cordon):
    return sorted(json.loads(config_path(cordon).read_text())["groups"]["packages"])


def setup(cordon, *arguments, **options):
    return cordon("setup", "--yes", "--backend", cordon.backend, *PINS, *arguments, **options)


def stand_in(cordon, name, script):
    """A program in place of a package manager, first on PATH."""
    cordon.write(cordon.root / "tools" / name, f"#!/bin/sh\n{script}\n", 0o755)
    cordon.env["PATH"] = f"{cordon.root / 'tools'}:{SYSTEM_PATH}"


def need(cordon, program):
    if cordon.user.uid == os.geteuid():
        cordon.env["PATH"] = os.environ["PATH"]
        for name, folder in [("PYENV_ROOT", ".pyenv"), ("RUSTUP_HOME", ".rustup")]:
            cordon.env[name] = os.environ.get(name, Path.home() / folder)
    if not shutil.which(program, path=cordon.env["PATH"]):
        pytest.skip(f"{program} is not installed for this user")


def wheel():
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("six.py", "")
        archive.writestr("six-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: six\nVersion: 1.0\n")
        archive.writestr("six-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr("six-1.0.dist-info/RECORD", "")
    return content.getvalue()


def tarball(files):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return content.getvalue()


def publish_npm(server, download_host):
    package = tarball({"package/package.json": '{"name": "ms", "version": "1.0.0"}', "package/index.js": ""})
    integrity = "sha512-" + base64.b64encode(hashlib.sha512(package).digest()).decode()
    version = {"name": "ms", "version": "1.0.0"}
    version["dist"] = {"tarball": server.url("/ms.tgz", download_host), "integrity": integrity}
    listing = {"name": "ms", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
    listing["time"] = {"1.0.0": "2020-01-01T00:00:00.000Z"}
    server.files |= {"/ms": json.dumps(listing).encode(), "/ms.tgz": package}
