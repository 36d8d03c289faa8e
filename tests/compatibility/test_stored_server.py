"""A server's state of version 1 opens whole. The sample maps each path in the state folder to its content."""

import json
from pathlib import Path

import pytest

from support.server import e2b, served

SAMPLE = json.loads(Path(__file__).with_name("samples").joinpath("server-1.json").read_text())
PAUSED = next(path for path in SAMPLE if path.startswith("paused/"))


@pytest.fixture
def state(plain):
    folder = plain.state / "servers/default"
    folder.mkdir(parents=True)
    for each in (plain.state, folder.parent, folder):
        each.chmod(0o700)
    for path, content in SAMPLE.items():
        plain.write(folder / path, content if isinstance(content, str) else json.dumps(content))
    return folder


def test_a_server_state_of_version_1(plain, state):
    def use():
        (info,) = e2b.Sandbox.list().next_items()
        assert (info.state.value, info.metadata, info.memory_mb) == ("paused", {"task": "é 1"}, 256)
        (snapshot,) = e2b.Sandbox.list_snapshots(sandbox_id=info.sandbox_id).next_items()
        assert snapshot.names == ["ready:default"]
        sandboxes = [e2b.Sandbox.create("ready"), e2b.Sandbox.connect(info.sandbox_id)]
        return [each.commands.run("echo $WORD; cat note").stdout for each in sandboxes]

    plain.write(state / "homes/left/note", "of a sandbox that was running")
    with served(plain) as server:
        assert not (state / "homes/left").exists()
        assert server.sdk(use) == ["kept\nfirst", "kept\nsecond"]


@pytest.mark.parametrize(
    ("change", "cause"), [({"version": 2}, "a later cordon"), ({"version": None}, "damaged"), ({"token": 1}, "damaged")]
)
def test_a_server_refuses_a_record_that_it_cannot_read_and_removes_nothing(plain, state, change, cause):
    plain.write(state / PAUSED, json.dumps(SAMPLE[PAUSED] | change))
    done = plain("serve", "--listen", "127.0.0.1:0")
    assert done.returncode == 125
    assert cause in done.stderr and PAUSED in done.stderr
    assert all((state / path).exists() for path in SAMPLE)
