"""The tests that docs/threat-model.md names."""

import re

from support.runner import REPOSITORY

MODEL = (REPOSITORY / "docs/threat-model.md").read_text()
# The server's checks come before any backend, so its tests need not run on each.
SERVER = MODEL.split("## The server\n")[1].split("\n## ")[0]
ROWS = re.findall(r"^\| (?!the command cannot|---).*", MODEL.replace(SERVER, ""), re.MULTILINE)
NAMED_TESTS = re.findall(r"`(test_\w+)`", "".join(ROWS))
# The model names this file as a whole. Its tests need an image, so they run only natively.
ROOT_INSIDE = (REPOSITORY / "tests/behaviour/test_root_inside.py").read_text()
SERVER_TESTS = re.findall(r"`(test_\w+)`", SERVER)
WALL_TESTS = NAMED_TESTS + SERVER_TESTS + re.findall(r"^def (test_\w+)", ROOT_INSIDE, re.MULTILINE)
# The server's own walls depend on no mode of running commands.
SERVER = (REPOSITORY / "docs/threat-model.md").read_text().split("\n## The server\n")[1].split("\n## ")[0]
WALL_TESTS += re.findall(r"`(test_\w+)`", SERVER)
# A kubeconfig is judged before there is a sandbox.
WALL_TESTS += re.findall(r"`(test_\w+)`", MODEL.split("## A cluster's credentials\n")[1].split("\n## ")[0])
WALL_TESTS += re.findall(r"`(test_\w+)`", MODEL.split("## A pod's files and link\n")[1].split("\n## ")[0])
WALL_TESTS += re.findall(r"`(test_\w+)`", MODEL.split("## A pod's template and root\n")[1].split("\n## ")[0])
WALL_TESTS += re.findall(r"`(test_\w+)`", MODEL.split("\n## A pod's network\n")[1].split("\n## ")[0])


def address_of(name):
    """As pytest takes it."""
    [path] = [path for path in REPOSITORY.glob("tests/behaviour/*.py") if f"\ndef {name}(" in path.read_text()]
    return f"{path}::{name}"
