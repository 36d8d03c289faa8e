"""Pausing, snapshots and forks through E2B's SDKs, and what a server keeps across a restart."""

import json
import os
import signal
from pathlib import Path

import pytest

from conftest import user_named
from support import images
from support.engine import busybox_image, docker_cli
from support.runner import User
from support.server import OLD, e2b, eventually, raises, served

KEYS = ["e2b_" + digit * 40 for digit in "12"]


@pytest.fixture
def native(make_cordon):
    return make_cordon(User(os.geteuid(), os.getegid()), "native")


@pytest.fixture(params=["home-root", "native-ordinary", "docker-root"])
def kind(request, make_cordon):
    """A cordon, and the options that give `base` each kind of files."""
    files, name = request.param.split("-")
    cordon = make_cordon(user_named(name), "docker" if files == "docker" else "native")
    if files == "docker":
        with busybox_image() as image:
            yield cordon, ["--template", f"base={image}"]
    elif files == "native":
        cordon("image", "import", images.busybox_tar(cordon.root / "task.tar"), "task", check=True)
        yield cordon, ["--template", "base=task"]
    else:
        yield cordon, []


def stored(cordon):
    return sorted(path.stem for path in cordon.state.glob("servers/*/stored/*.json"))


def leftovers(cordon):
    listed = json.loads(cordon("image", "ls", "--json", check=True).stdout)
    names = [each["name"] for each in listed if "cordon-stored-" in each["name"]]
    return [*names, *cordon.state.glob("servers/*/*/*"), *cordon.state.glob("images/**/upper")]


def crash(server):
    """Kills the process that holds the sandboxes, and waits for `cordon serve` to notice."""
    pid = server.process.pid
    (helper,) = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    os.kill(int(helper), signal.SIGKILL)
    server.process.communicate(timeout=60)


def test_files_are_snapshotted_forked_paused_and_there_after_a_crash(kind):
    def before():
        sandbox = e2b.Sandbox.create(metadata={"task": "é 1"}, envs={"WORD": "kept"})
        sandbox.files.write("note", "first")
        snapshot = sandbox.create_snapshot()
        sandbox.files.write("note", "second")
        (fork,) = sandbox.fork()
        assert fork.files.read("note") == "second"
        fork.files.write("note", "the fork's")
        assert sandbox.pause()
        return sandbox.sandbox_id, snapshot.snapshot_id

    def after(sandbox_id, snapshot_id):
        (info,) = e2b.Sandbox.list().next_items()
        assert (info.sandbox_id, info.state.value, info.metadata) == (sandbox_id, "paused", {"task": "é 1"})
        copy = e2b.Sandbox.create(snapshot_id)
        assert e2b.Sandbox.delete_snapshot(snapshot_id)
        assert copy.files.read("note") == "first"
        sandbox = e2b.Sandbox.connect(sandbox_id)
        assert sandbox.files.read("note") == "second"
        assert copy.kill() and sandbox.kill()

    cordon, options = kind
    with served(cordon, *options) as server:
        ids = server.sdk(before)
        names = [f"cordon-stored-{each}" for each in stored(cordon)]
        assert len(names) == 3
        crash(server)
        server.start(*options)
        server.sdk(after, *ids)
    assert leftovers(cordon) == []
    if cordon.backend == "docker":
        assert not set(names) & set(docker_cli("images", "--format", "{{.Repository}}", text=True).split())


def test_processes_stand_still_while_paused_and_go_on_unless_only_files_are_kept(native):
    async def pause_twice():
        sandbox = await e2b.AsyncSandbox.create(envs={"WORD": "kept"})
        waiter = await sandbox.commands.run("read line; echo $line", background=True, stdin=True)
        assert [await sandbox.pause(), await sandbox.pause(), await sandbox.is_running()] == [True, False, False]
        with raises(e2b.SandboxException):
            await sandbox.commands.run("true")
        await sandbox.connect()
        await sandbox.commands.send_stdin(waiter.pid, "woken\n")
        assert (await waiter.wait()).stdout == "woken\n"

        for pause, resume in [({"mode": "filesystem"}, {}), ({}, {"on_resume": "reboot"})]:
            await sandbox.commands.run("echo >> count; sleep 1000 >/dev/null 2>&1 &")
            assert (await sandbox.commands.run("pgrep -cx sleep")).stdout == "1\n"
            assert await sandbox.pause(**pause)
            await sandbox.connect(**resume)
            assert (await sandbox.commands.run("pgrep -x sleep; echo $WORD")).stdout == "kept\n"
        assert await sandbox.files.read("count") == "\n\n"

    with served(native) as server:
        server.sdk(pause_twice)
    assert leftovers(native) == []


def test_only_a_sandbox_that_is_paused_at_sigterm_comes_back_within_the_new_flags(native):
    def before():
        network = {"allow_out": ["a.test", "b.test"], "deny_out": ["0.0.0.0/0"]}
        sandboxes = [e2b.Sandbox.create(network=network) for _ in range(3)]
        for sandbox in sandboxes:
            sandbox.files.write("note", sandbox.sandbox_id)
            sandbox.pause()
        sandboxes[1].connect()
        sandboxes[2].kill()
        return sandboxes[0].sandbox_id, sandboxes[0]._envd_access_token

    def after(sandbox_id, token):
        assert [each.sandbox_id for each in e2b.Sandbox.list().next_items()] == [sandbox_id]
        sandbox = e2b.Sandbox.connect(sandbox_id)
        assert (sandbox.files.read("note"), sandbox._envd_access_token) == (sandbox_id, token)

    with served(native, "--allow", "GET a.test:8443/v1/*", "--allow", "b.test") as server:
        kept = server.sdk(before, version=OLD)
        for _ in range(2):
            assert server.stop() == 0
            server.start("--allow", "GET a.test:8443/v1/*")
        server.sdk(after, *kept, version=OLD)
        assert server.request("GET", f"/sandboxes/{kept[0]}")[1]["network"]["allowOut"] == ["GET a.test:8443/v1/*"]
    assert leftovers(native) == []


def test_a_sandbox_pauses_at_expiry_and_traffic_wakes_it_only_if_asked(native):
    def expire():
        waking, sleeping = (
            e2b.Sandbox.create(lifecycle={"on_timeout": "pause", "auto_resume": each}) for each in (True, False)
        )
        for sandbox in (waking, sleeping):
            sandbox.set_timeout(1)
        eventually(lambda: {waking.get_info().state.value, sleeping.get_info().state.value} == {"paused"})
        assert not sleeping.is_running()
        waking.files.write("big", b"x" * 3_000_000)
        waking.pause()
        assert waking.commands.run("wc -c < big").stdout == "3000000\n"
        waking.pause()
        return waking.sandbox_id

    with served(native) as server:
        sandbox_id = server.sdk(expire)
        stranger = {"X-API-Key": None, "E2b-Sandbox-Id": sandbox_id, "X-Access-Token": "0" * 64}
        assert server.request("GET", "/files?path=big", headers=stranger)[0] == 502
        assert server.request("GET", f"/sandboxes/{sandbox_id}")[1]["state"] == "paused"


def test_a_home_keeps_its_modes_and_links_and_no_link_is_followed(make_cordon):
    def copy(secret):
        sandbox = e2b.Sandbox.create()
        sandbox.commands.run(
            f"mkdir -p shut/in; echo 1 > shut/in/file; ln -s {secret} link; mkfifo pipe; touch -d @1000 shut/in/file;"
            "chmod 0 shut/in/file; chmod 500 shut/in; chmod 0 shut"
        )
        line = "stat -c %a shut; chmod 700 shut; stat -c %a shut/in; stat -c '%a %Y' shut/in/file; readlink link"
        return [each.commands.run(line).stdout for each in [*sandbox.fork(count=2), sandbox]]

    cordon = make_cordon(user_named("ordinary"), "native")
    secret = cordon.write(cordon.home / "secret", "the operator's")
    with served(cordon) as server:
        assert server.sdk(copy, secret) == [f"0\n500\n0 1000\n{secret}\n"] * 3
    assert leftovers(cordon) == []


def test_a_key_sees_only_its_own_snapshots_and_paused_sandboxes(native):
    def make():
        sandbox, other = e2b.Sandbox.create(), e2b.Sandbox.create()
        made = [sandbox.create_snapshot(name="ready"), sandbox.create_snapshot(), other.create_snapshot()]
        assert made[0].names == ["ready:default"]
        sandbox.pause()
        return sandbox.sandbox_id, [each.snapshot_id for each in made]

    def own(sandbox_id, snapshots):
        def listed(**filters):
            pages, found = e2b.Sandbox.list_snapshots(limit=2, **filters), []
            while pages.has_next:
                found += [each.snapshot_id for each in pages.next_items()]
            return sorted(found)

        assert listed() == sorted(snapshots)
        assert listed(sandbox_id=sandbox_id) == sorted(snapshots[:2])
        assert (listed(name="ready"), listed(name="absent")) == (snapshots[:1], [])
        assert e2b.Sandbox.create("ready").is_running() and e2b.Sandbox.connect(sandbox_id).is_running()
        assert [e2b.Sandbox.delete_snapshot(snapshots[0]) for _ in range(2)] == [True, False]

    def foreign(sandbox_id, names):
        assert e2b.Sandbox.list_snapshots().next_items() == e2b.Sandbox.list().next_items() == []
        for name in names:
            assert not e2b.Sandbox.delete_snapshot(name)
            with raises(e2b.SandboxException, "not found"):
                e2b.Sandbox.create(name)
        for call in (e2b.Sandbox.connect, e2b.Sandbox.pause, e2b.Sandbox.fork, e2b.Sandbox.create_snapshot):
            with raises(e2b.SandboxNotFoundException):
                call(sandbox_id)

    keys = native.write(native.home / "keys", "\n".join(KEYS))
    with served(native, "--key-file", keys) as server:
        sandbox_id, snapshots = server.sdk(make, env={"E2B_API_KEY": KEYS[0]})
        for present in (KEYS[1:], KEYS):
            assert server.stop() == 0
            keys.write_text("\n".join(present))
            server.start("--key-file", keys)
        names = snapshots + [f"cordon-stored-{each}" for each in stored(native)]
        server.sdk(foreign, sandbox_id, names, env={"E2B_API_KEY": KEYS[1]})
        server.sdk(own, sandbox_id, snapshots, env={"E2B_API_KEY": KEYS[0]})


@pytest.mark.parametrize("kind", ["home-root", "native-ordinary"], indirect=True)
def test_what_cannot_be_stored_is_refused_and_the_sandbox_goes_on(kind):
    def fill():
        sandbox = e2b.Sandbox.create()
        with raises(e2b.SandboxException, "memory"):
            sandbox.create_snapshot(mode="full")
        sandbox.files.write("big", b"x" * 700_000)
        snapshot = sandbox.create_snapshot(mode="filesystem")
        for call in (sandbox.create_snapshot, sandbox.pause):
            with raises(e2b.RateLimitException, "--max-stored"):
                call()
            assert len(sandbox.files.read("big")) == 700_000
        e2b.Sandbox.delete_snapshot(snapshot.snapshot_id)
        assert sandbox.pause() and sandbox.kill()

    cordon, options = kind
    with served(cordon, "--max-stored", "1M", *options) as server:
        server.sdk(fill)
    assert leftovers(cordon) == []
