"""The tests that docs/threat-model.md names."""

import re

from support.runner import REPOSITORY

MODEL = (REPOSITORY / "docs/threat-model.md").read_text()
# The tests of the first table run on each backend, as each user and in each mode.
TABLE = MODEL.split("## What is protected\n")[1].split("\n## ")[0]
ROWS = re.findall(r"^\| (?!the command cannot|---).*", TABLE, re.MULTILINE)
NAMED_TESTS = re.findall(r"`(test_\w+)`", "".join(ROWS))
# The model names this file as a whole. Its tests need an image, so they run only natively.
ROOT_INSIDE = (REPOSITORY / "tests/behaviour/test_root_inside.py").read_text()
WALL_TESTS = re.findall(r"`(test_\w+)`", MODEL) + re.findall(r"^def (test_\w+)", ROOT_INSIDE, re.MULTILINE)


def address_of(name):
    """As pytest takes it."""
    [path] = [path for path in REPOSITORY.glob("tests/behaviour/*.py") if f"\ndef {name}(" in path.read_text()]
    return f"{path}::{name}"
