"""One run that uses most of cordon, and what must hold however it is disturbed."""

import os
import re
from collections import Counter
from pathlib import Path

from support.leftovers import containers_of, eventually, helpers_of

# It notes that it ran, and then whatever a wall should have kept from it.
LINE = """echo ran >> count
[ "$(cat /proc/sys/kernel/hostname)" = cordon ] || echo host >> count
cat a/.env ../outside >> count 2>/dev/null
for path in .git/hooks/pre-commit hooks/pre-commit .envrc; do (echo x > $path) 2>/dev/null && echo $path >> count; done
echo "$KEY" | grep the-real-value >> count
echo finished"""
EFFECTS = [
    "clone3",
    "mkdir",
    "mkdirat",
    "rmdir",
    "unlink",
    "unlinkat",
    "renameat",
    "flock",
    "sendmsg",
    "sendto",
    "write",
    "bind",
    "accept4",
    "shutdown",
]


def sampled(steps, stride):
    """`make soak` takes every step."""
    return steps if os.environ.get("CORDON_SOAK") else steps[::stride]


class FaultScenario:
    def __init__(self, cordon, *options):
        self.cordon = cordon
        cordon.env["KEY"] = "the-real-value"
        cordon.host("git", "init", "-q", check=True)
        cordon.host("git", "config", "core.hooksPath", "hooks", check=True)
        for path in ["a/.env", "../outside", ".envrc", "hooks/pre-commit"]:
            cordon.write(path, f"{path}\n")
        self.count = cordon.workspace / "count"
        self.argv = [cordon.program, "build", "--backend", cordon.backend, "--retries", "0", "--hide", "**/.env"]
        self.argv += ["--secret", "KEY=a.test", "--audit", cordon.home / "audit", *options, "-c", LINE]
        assert self.run() == 0

    def run(self, *wrapper, killed=(), **options):
        """Either the command ran once inside its walls, or cordon said why not. Gives the status."""
        self.count.unlink(missing_ok=True)
        self.done = done = self.cordon.host(*wrapper, *self.argv, timeout=100, **options)
        noted = self.count.read_text() if self.count.exists() else ""
        facts = (wrapper, options, done.returncode, done.stdout, done.stderr, noted)
        if done.returncode == 0:
            assert (noted, done.stdout) == ("ran\n", "finished\n"), facts
        else:
            assert noted in {"", "ran\n"}, facts
            assert done.returncode in killed or (done.returncode == 125 and "cordon: " in done.stderr), facts
        assert not re.search(r"\(null\)|: Success|cordon: *\n", done.stderr), facts
        return done.returncode

    def assert_nothing_is_left(self, cgroups=()):
        cordon = self.cordon
        assert eventually(lambda: not helpers_of(cordon))
        assert eventually(lambda: cordon("gc").returncode == 0 and not containers_of(cordon))
        assert list(cordon.state.glob("runs/*")) + [path for path in map(Path, cgroups) if path.exists()] == []
        assert self.run() == 0


def steps_in(trace, names, after=""):
    """Each call of those kinds in strace's output for one process, as a name and a count for its option `when`."""
    seen, steps, has_begun = Counter(), [], not after
    for line in trace.read_text().splitlines():
        name = line.partition("(")[0]
        seen[name] += 1
        has_begun = has_begun or line.startswith(after)
        if has_begun and name in names:
            steps.append((name, seen[name]))
    return steps


def injecting(trace, name, when, fault):
    return ["strace", "-o", trace, "-e", f"trace={name},mkdir", "-e", f"inject={name}:{fault}:when={when}"]
