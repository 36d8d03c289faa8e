import json
import re
from contextlib import contextmanager


@contextmanager
def started(cordon, *options, name="dev", env=None):
    """A named sandbox, and a function that runs `cordon exec` on it."""
    cordon("start", name, "--backend", cordon.backend, *options, env=env, check=True)
    try:
        yield lambda *arguments, **more: cordon("exec", name, *arguments, **more)
    finally:
        cordon("stop", name, env=env)


def listed(cordon):
    return json.loads(cordon("ls", "--json", check=True).stdout)["sandboxes"]


def rule_to_allow(text):
    """From a denial, which gives a flag for one run, and a command for a named sandbox."""
    return re.search(r"to allow it, (?:add --allow|run on the host: cordon allow \S+) (.*)", text)[1]
