import json
import os
import shutil
import subprocess

import pytest

from support import images
from support.named import listed, started
from support.python import script
from support.runner import unavailable

NATIVE = pytest.mark.parametrize("cordon", ["native"], indirect=True)
CONTAINER = ["--policy", "container", "--image"]
SLOW = os.environ.get("CORDON_TEST_IMAGES") == "all"


@pytest.fixture
def based(cordon):
    """A cordon whose store has the image `base`."""
    cordon("image", "import", images.busybox_tar(cordon.root / "base.tar"), "base", check=True)
    return cordon


def inside(cordon, image, line):
    return cordon("run", *CONTAINER, image, "-c", line, check=True).stdout


@NATIVE
def test_a_snapshot_holds_the_root_and_the_home_and_no_later_write(based):
    with started(based, *CONTAINER, "base") as run:
        run("-c", "echo 1 > /made; echo 2 > ~/note; rm /bin/vi; rm -r /home; mkdir /home", check=True)
        based("snapshot", "dev", "first", check=True)
        run("-c", "echo later >> /made; echo 3 > /new", check=True)
        inode = next(based.state.glob("**/upper/new")).stat().st_ino
        based("snapshot", "dev", "second", "--stop", check=True)
        assert listed(based) == []
    assert [each.stat().st_ino for each in based.state.glob("images/**/new")] == [inode]
    line = "cat /made ~/note; ls /home /bin/vi /new 2>/dev/null; echo private >> /made"
    assert [inside(based, "first", line) for _ in range(2)] == ["1\n2\n/home:\n"] * 2
    assert inside(based, "second", "cat /made /new") == "1\nlater\n3\n"


@NATIVE
def test_a_snapshot_shows_one_moment_of_a_busy_sandbox(based):
    writer = "i=0; while :; do i=$((i+1)); echo >> /a; echo >> /z; done"
    with started(based, *CONTAINER, "base") as run:
        run("-c", f"head -c 5000000 /dev/urandom > /m; ({writer}) >/dev/null 2>&1 & until [ -s /z ]; do :; done")
        based("snapshot", "dev", "busy", check=True)
        first, last = map(int, inside(based, "busy", "wc -c < /a; wc -c < /z").split())
        assert first - last in (0, 1)
        run("-c", f"until [ $(wc -c < /z) -gt {last} ]; do :; done", check=True)
        based("pause", "dev", check=True)
        based("snapshot", "dev", "busy", check=True)
        assert listed(based)[0]["state"] == "paused"


@NATIVE
@pytest.mark.parametrize("stop", [[], ["--stop"]])
def test_a_failed_snapshot_loses_nothing(based, stop):
    with started(based, *CONTAINER, "base") as run:
        run("-c", "echo kept > /made", check=True)
        assert based("snapshot", "dev", "Not a name", *stop).returncode == 125
        # The last step of a snapshot writes its name.
        names = based.state / "images/names"
        names.rename(based.state / "names")
        based.write(names, "")
        assert based("snapshot", "dev", "task", *stop).returncode == 125
        names.unlink()
        (based.state / "names").rename(names)
        based("gc")
        assert run("-c", "echo more >> /made; cat /made").stdout == "kept\nmore\n"
        based("snapshot", "dev", "task", *stop, check=True)
    assert inside(based, "task", "cat /made") == "kept\nmore\n"


def test_a_sandbox_with_no_writable_root_has_nothing_to_store(plain):
    with started(plain) as run:
        done = plain("snapshot", "dev", "task", "--stop")
        assert (done.returncode, "--writable-root" in done.stderr) == (125, True)
        assert run("--", "true").returncode == 0


@NATIVE
def test_a_snapshot_holds_no_secret_and_no_trust_in_the_run(based):
    secret = {"TOKEN": "the-real-value"}
    with started(based, *CONTAINER, "base", "--secret", "TOKEN=api.example.com", env=secret) as run:
        placeholder, *certificate = run("-c", "echo $TOKEN; cat /run/cordon/trust/ca.pem", check=True).stdout.split(
            "\n"
        )
        run("-c", "echo a-marker-of-mine > /made", check=True)
        based("snapshot", "dev", "copied", check=True)
        based("snapshot", "dev", "moved", "--stop", check=True)

    def is_stored(text):
        return subprocess.run(["grep", "-rqF", "-D", "skip", "-e", text, based.state / "images"]).returncode == 0

    assert is_stored("a-marker-of-mine")
    assert [text for text in [secret["TOKEN"], placeholder, certificate[-4]] if is_stored(text)] == []
    assert inside(based, "moved", "echo $TOKEN; grep -rl CERTIFICATE /etc /run /root; true") == "\n"


@pytest.mark.timeout(900)
@pytest.mark.parametrize("plain", [("native", None)], indirect=True)
def test_a_chain_of_any_length_works(plain):
    source = """
        cordon.images.import_(sys.argv[1], "chain")
        count = int(sys.argv[2])
        for i in range(count):
            with cordon.Sandbox(policy="container", image="chain") as sandbox:
                sandbox.run(f"echo {i} >> /log; touch /file-{i}; rm -f /file-{i - 1} /bin/vi").check()
                sandbox.snapshot("chain", stop=i % 8 > 0)
        seen = cordon.run("cat /log; ls /file-* /bin/vi", policy="container", image="chain").stdout.split()
        assert seen == [*map(str, range(count)), f"/file-{count - 1}"], seen
        assert cordon.images.list()[0]["layers"] <= 33
    """
    # Snapshots are merged at 32 layers, and an overlay takes 500.
    script(plain, source, images.busybox_tar(plain.root / "base.tar"), 520 if SLOW else 35, timeout=600)


@pytest.mark.parametrize("plain", [("native", None)], indirect=True)
def test_python_pauses_stores_and_saves(plain):
    source = """
        async def main(archive, saved):
            await cordon.images.aimport(archive, "base")
            options = dict(policy="container", image="base", user="root", writable_root=True, disk="1G")
            async with cordon.AsyncSandbox(**options) as sandbox:
                await sandbox.write_file("/made", "1")
                await sandbox.pause()
                with raises(cordon.Error) as caught:
                    await sandbox.run("true")
                assert "paused" in caught[0].message
                await sandbox.resume()
                seen = await sandbox.run("id -un", user="app")
                assert seen.stdout == "app\\n", seen.report
                await sandbox.snapshot("own")
            named = await cordon.AsyncSandbox.start("dev", policy="container", image="own")
            (await named.run("echo 2 >> /made")).check()
            await named.snapshot("named", stop=True)
            assert await cordon.AsyncSandbox.list() == []
            await cordon.images.asave("named", saved)
            for name in ["base", "own", "named"]:
                await cordon.images.aremove(name)
            await cordon.images.aimport(saved, "again")
            names = [each["name"] for each in await cordon.images.alist()]
            assert names == ["again:latest"], names
            assert cordon.run("cat /made", policy="container", image="again").stdout == "12\\n"

        asyncio.run(main(*sys.argv[1:]))
    """
    saved = plain.root / "saved.tar"
    script(plain, source, images.busybox_tar(plain.root / "base.tar"), saved)
    if not shutil.which("skopeo"):
        unavailable("skopeo is not installed")
    copy = plain.root / "copy"
    plain.host("skopeo", "--insecure-policy", "copy", f"oci-archive:{saved}", f"dir:{copy}", check=True)
    assert len(json.loads((copy / "manifest.json").read_text())["layers"]) == 3
