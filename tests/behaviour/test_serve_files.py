"""Files through `cordon serve`: reading, writing, folders, signed URLs and watching."""

import contextlib
import gzip
import re
from pathlib import Path

import pytest

from conftest import user_named
from support.agents import no_way_out
from support.engine import busybox_image
from support.images import busybox_tar
from support.leftovers import eventually
from support.remote import tls_engine
from support.server import OLD, VERSIONS, Server, e2b, raises, served

FORM = {"Content-Type": "multipart/form-data; boundary=edge"}


@pytest.fixture
def native(make_cordon):
    return make_cordon(user_named("ordinary"), "native")


def new_sandbox(server):
    """The headers that address it, with its token and no key."""
    _, made = server.request("POST", "/sandboxes", {})
    return {"E2b-Sandbox-Id": made["sandboxID"], "X-Access-Token": made["envdAccessToken"], "X-API-Key": None}


def call(server, sandbox, method, **message):
    return server.request("POST", f"/filesystem.Filesystem/{method}", message, sandbox)


def names_in_home(server, sandbox):
    return [entry["name"] for entry in call(server, sandbox, "ListDir", path="~")[1]["entries"]]


def everyday_calls(template="base"):
    import io
    import random

    files = e2b.Sandbox.create(template).files
    assert files.write("a/b/note.txt", "één\r\n").path == "/home/user/a/b/note.txt"
    assert files.read("~/a/b/note.txt") == files.read("/home/user/a/./b/../b/note.txt") == "één\r\n"
    noise = random.Random(1).randbytes(700_000)
    for data, options in [(noise, {}), (io.BytesIO(noise), {}), (noise, {"gzip": True})]:
        files.write("noise", data, **options)
        assert files.read("noise", format="bytes") == b"".join(files.read("noise", format="stream")) == noise
        files.remove("noise")

    odd = {"odd/empty": "", "odd/also empty": "", 'odd/q"$(x);\n\\é%20+': "--edge\r\n", "odd/last": ""}
    written = files.write_files([{"path": path, "data": data} for path, data in odd.items()])
    assert [each.path for each in written] == [f"/home/user/{path}" for path in odd]
    assert {path: files.read(path) for path in odd} == odd

    assert [files.make_dir("a/c/d"), files.make_dir("a/c/d")] == [True, False]
    assert [each.name for each in files.list("a")] == ["b", "c"]
    assert [each.name for each in files.list("a", depth=2)] == ["b", "note.txt", "c", "d"]
    info = files.get_info("a/b/note.txt")
    assert (info.type, info.size, info.mode, info.permissions) == (e2b.FileType.FILE, 7, 0o644, "-rw-r--r--")
    assert files.get_info("a").permissions == "drwxr-xr-x"
    assert files.rename("a/b", "e/f").path == "/home/user/e/f"
    assert files.rename("/home/user/e", "/tmp/another mount", user="root").type == e2b.FileType.DIR
    assert (files.read("/tmp/another mount/f/note.txt"), files.exists("e")) == ("één\r\n", False)
    files.remove("a")
    files.remove("a")
    assert not files.exists("a")

    for absent in [files.read, files.list, files.get_info, files.watch_dir, lambda path: files.rename(path, "x")]:
        with raises(e2b.NotFoundException, "/home/user/absent"):
            absent("absent")
    for wrong, path in [
        (files.read, "odd"),
        (files.list, "odd/last"),
        (files.make_dir, "odd/last"),
        (files.read, "~x"),
    ]:
        with raises(e2b.InvalidArgumentException, path):
            wrong(path)

    files.make_dir("watched/old")
    flat, deep = files.watch_dir("watched"), files.watch_dir("watched", recursive=True)
    for _ in range(2):
        files.write("watched/old/x", "1")
    files.rename("watched/old", "watched/new")
    seen = [f"{each.type.value} {each.name}" for each in deep.get_new_events()]
    assert seen == ["create old/x", "chmod old/x", "write old/x", "write old/x", "rename old", "create new"]
    files.remove("watched/new/x")
    assert [(each.type.value, each.name) for each in deep.get_new_events()] == [("remove", "new/x")]
    files.write("watched/p/q/y", "1")
    assert ("write", "p/q/y") in [(each.type.value, each.name) for each in deep.get_new_events()]
    assert [each.name for each in flat.get_new_events()] == ["old", "new", "p"]
    flat.stop()


async def asynchronous_calls():
    import asyncio

    sandbox = await e2b.AsyncSandbox.create()
    events, ends = asyncio.Queue(), asyncio.Queue()
    await sandbox.files.watch_dir("~", events.put_nowait, ends.put_nowait, recursive=True)
    await asyncio.gather(*(sandbox.files.write(f"d/{i}", str(i)) for i in range(8)))
    assert await asyncio.gather(*(sandbox.files.read(f"d/{i}") for i in range(8))) == list("01234567")
    unseen = {f"d/{i}" for i in range(8)}
    while unseen:
        unseen.discard((await events.get()).name)
    await sandbox.kill()
    assert "was not found" in str(await ends.get())


@pytest.mark.parametrize("version", VERSIONS)
def test_the_sdk_reads_writes_lists_moves_removes_and_watches(native, version):
    with served(native) as server:
        server.sdk(everyday_calls, version=version)
        server.sdk(asynchronous_calls, version=version)


def test_files_work_on_docker(make_cordon):
    with served(make_cordon(user_named("root"), "docker")) as server:
        server.sdk(everyday_calls)


def test_files_work_over_the_stream_link(make_cordon):
    cordon = make_cordon(user_named("root"), "docker")
    with no_way_out(cordon) as network, busybox_image() as image:
        engine = tls_engine(cordon.folder(cordon.root / "engine-keys"))
        cordon.env |= network.call(lambda: network.stack.enter_context(engine))
        server = Server(cordon, network)
        server.start("--template", f"own={image}")
        try:
            server.sdk(everyday_calls, "own")
        finally:
            assert server.stop() == 0


def test_a_full_disk_gives_507_and_keeps_the_old_file(native):
    def fill():
        files = e2b.Sandbox.create().files
        files.write("/tmp/f", "old")
        with raises(e2b.NotEnoughSpaceException, "/tmp/f"):
            files.write("/tmp/f", bytes(3 << 20))
        files.write("big", bytes(3 << 20))
        with raises(e2b.SandboxException, "No space"):
            files.rename("big", "/tmp/f")
        assert (files.read("/tmp/f"), len(files.read("big"))) == ("old", 3 << 20)
        assert [each.name for each in files.list("/tmp") if each.name.startswith(".cordon-")] == []

    with served(native, "--tmp-size", "2M") as server:
        server.sdk(fill)


def test_links_and_metadata_are_shown(native):
    def look():
        sandbox = e2b.Sandbox.create()
        files = sandbox.files
        assert files.write("d/f", "x", metadata={"Who": "me; you"}).metadata == {"who": "me; you"}
        watcher = files.watch_dir("d", include_entry=True)
        files.rename("d/f", "d/g")
        assert watcher.get_new_events()[-1].entry.metadata == {"who": "me; you"}
        files.write("d/g", "y")
        assert files.get_info("d/g").metadata is None

        sandbox.commands.run("cd d; ln -s g link; ln -s nowhere broken; ln -s . loop; mkfifo pipe; touch $'\\xff'")
        shown = {each.name: each.symlink_target for each in files.list("d", depth=5)}
        assert shown == dict.fromkeys(["g", "pipe", "\ufffd"]) | {
            "link": "/home/user/d/g",
            "broken": "nowhere",
            "loop": "/home/user/d",
        }
        with raises(e2b.InvalidArgumentException, "only regular files"):
            files.read("d/pipe")
        sandbox.commands.run("mkdir many; cd many; seq 1000 | xargs touch")
        assert len(files.list("many")) == 1000
        assert (files.get_info("many").owner, files.get_info("many").group) == ("user", "user")
        return sandbox.sandbox_id

    def look_with_old(sandbox):
        return e2b.Sandbox.connect(sandbox).files.get_info("d/link").type.value

    with served(native) as server:
        assert server.sdk(look_with_old, server.sdk(look), version=OLD) == "file"


def test_files_are_used_with_the_named_users_rights(make_cordon):
    def use():
        files = e2b.Sandbox.create("small").files
        assert files.write("d/own", "1", user="app").path == "/home/app/d/own"
        assert files.write("secret", "2", user="root").path == "/root/secret"
        assert {(each.owner, each.group) for each in files.list("/home/app", depth=2, user="root")} == {("app", "app")}
        assert files.read("/root/secret", user="root") == "2"
        for denied in [files.read, files.remove, files.get_info]:
            with raises(Exception, "Permission denied"):
                denied("/root/secret", user="app")
        assert files.get_info(files.write("/tmp/usual", "3").path).owner != "app"
        with raises(Exception, "no user nobody-here"):
            files.read("x", user="nobody-here")

    cordon = make_cordon(user_named("root"), "native")
    cordon("image", "import", busybox_tar(cordon.root / "small.tar"), "localhost/cordon-test-small", check=True)
    with served(cordon, "--template", "small=localhost/cordon-test-small", "--pull", "never") as server:
        server.sdk(use)


def test_no_path_leads_to_the_servers_own_files(native):
    def reach(outside):
        files = e2b.Sandbox.create().files
        files.write("/tmp/inside", "1")
        assert files.read("../../../tmp/inside") == "1"
        for path in [outside, f"../../../..{outside}", f"/proc/1/root{outside}", "/proc/self/environ"]:
            with raises(Exception, "cannot read"):
                files.read(path)
        with raises(Exception, "Read-only"):
            files.write("/usr/planted", "1")

    with served(native) as server:
        server.sdk(reach, server.log)


def test_a_signed_url_opens_one_path_for_one_purpose(native):
    def sign():
        e2b.Sandbox.create()
        sandbox = e2b.Sandbox.create()
        urls = [sandbox.upload_url("a b"), *(sandbox.download_url("a b", "user", life) for life in [None, 600, -5])]
        return sandbox.sandbox_id, [url[url.index("/files") :] for url in urls]

    with served(native) as server:
        own, (upload, download, fresh, expired) = server.sdk(sign)
        other = new_sandbox(server)
        bare = {"X-API-Key": None}
        assert server.request("POST", upload, b"text", bare)[0] == 200
        for headers in [bare, bare | {"Host": f"49983-{own}.localhost"}]:
            assert server.request("GET", download, None, headers) == (200, b"text")
        assert server.request("GET", fresh, None, bare) == (200, b"text")
        assert server.request("GET", expired, None, bare)[1]["message"] == "signature is already expired"
        for method, url, headers in [
            ("POST", download, bare),
            ("GET", upload, bare),
            ("GET", download.replace("a%20b", "c"), bare),
            ("GET", download.replace("=user", "=root"), bare),
            ("GET", re.sub(r"expiration=\d+", "expiration=9999999999", expired), bare),
            ("GET", download, other | {"X-Access-Token": None}),
            ("GET", "/files?path=a%20b", other | {"E2b-Sandbox-Id": own}),
        ]:
            assert server.request(method, url, None, headers)[0] == 401, (method, url)


def test_a_bad_or_broken_upload_leaves_the_old_file(native):
    part = b'--edge\r\nContent-Disposition: form-data; name="file"; filename="f"\r\n\r\n' + bytes(200_000)
    packed = {"Content-Encoding": "gzip"}
    with served(native, "--max-body", "2M") as server:
        sandbox = new_sandbox(server)
        assert server.request("POST", "/files?path=f", gzip.compress(b"o") + gzip.compress(b"ld"), sandbox | packed)
        before = names_in_home(server, sandbox)
        for body, headers, status, cause in [
            (part, FORM, 400, "cut short"),
            (part + b"\r\n--edge\r\n", FORM, 400, "cut short"),
            (b"--edge--\r\n", FORM, 400, "multipart"),
            (part, {"Content-Type": "multipart/form-data"}, 400, "boundary"),
            (gzip.compress(part)[:-4], packed, 400, "cut short"),
            (part, packed, 400, "not valid gzip"),
            (gzip.compress(bytes(3 << 20)), packed, 413, "--max-body"),
            (part, {"Content-Encoding": "br"}, 400, "gzip"),
        ]:
            got, reply = server.request("POST", "/files?path=f", body, sandbox | headers)
            assert (got, cause in reply["message"]) == (status, True), reply
        assert call(server, sandbox, "Remove", path="f\0g")[0] == call(server, sandbox, "Remove")[0] == 400

        eventually(lambda: names_in_home(server, sandbox) == before)
        with contextlib.closing(server.connect()) as connection:
            connection.request("POST", "/files?path=f", part, sandbox | {"X-API-Key": "", "Content-Length": "900000"})
            eventually(lambda: names_in_home(server, sandbox) != before)
        eventually(lambda: names_in_home(server, sandbox) == before)
        assert server.request("GET", "/files?path=f", None, sandbox) == (200, b"old")


def test_stalled_downloads_hold_no_thread_and_little_memory(native):
    with served(native) as server, contextlib.ExitStack() as stack:
        sandbox = new_sandbox(server)
        assert server.request("POST", "/files?path=big", bytes(64 << 20), sandbox)[0] == 200
        stalled = []
        for _ in range(12):
            connection = stack.enter_context(contextlib.closing(server.connect()))
            connection.request("GET", "/files?path=big", headers=sandbox | {"X-API-Key": ""})
            stalled.append(connection.getresponse())
        assert call(server, sandbox, "Stat", path="big")[1]["entry"]["size"] == str(64 << 20)
        assert stalled[0].read() == bytes(64 << 20)
        (helper,) = Path(f"/proc/{server.process.pid}/task/{server.process.pid}/children").read_text().split()
        status = Path(f"/proc/{helper}/status").read_text()
        assert "cordon-serve" in status
        assert int(re.search(r"VmHWM:\s*(\d+)", status)[1]) < 50_000
        assert server.request("DELETE", f"/sandboxes/{sandbox['E2b-Sandbox-Id']}")[0] == 204


def test_watchers_are_capped_and_a_stopped_one_makes_room(native):
    with served(native) as server:
        sandbox = new_sandbox(server)
        made = [call(server, sandbox, "CreateWatcher", path="~") for _ in range(17)]
        assert [status for status, _ in made] == [200] * 16 + [429]
        assert call(server, new_sandbox(server), "GetWatcherEvents", **made[0][1])[0] == 404
        assert call(server, sandbox, "RemoveWatcher", **made[0][1])[0] == 200
        assert call(server, sandbox, "GetWatcherEvents", **made[0][1])[0] == 404
        assert call(server, sandbox, "CreateWatcher", path="~")[0] == 200
