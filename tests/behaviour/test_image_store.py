"""`cordon image`: what is stored equals what an engine unpacks, and a bad image leaves nothing behind."""

import contextlib
import fcntl
import gzip
import io
import json
import os
import secrets
import shutil
import stat
import subprocess
import tarfile

import pytest

from conftest import user_named
from support import images
from support.images import entry, file, folder, hard_link, layer, opaque, symlink, whiteout
from support.runner import require_engine, unavailable
from support.subids import with_subordinate_ids

LOWER = layer(
    folder("etc"),
    file("etc/gone", "gone"),
    file("etc/kept", "kept", mode=0o640, owner=(5, 6)),
    folder("emptied", 0o2750, owner=(7, 8)),
    file("emptied/old"),
    folder("was-folder"),
    file("was-folder/old"),
    file("was-file"),
    folder("closed", 0o500, owner=(9, 9)),
    file("closed/secret", "secret", mode=0, owner=(9, 9)),
    file("bin/setuid", "x" * 300_000, mode=0o4755, owner=(1000, 1000)),
    hard_link("bin/same", "bin/setuid", mode=0o4755, owner=(1000, 1000)),
    symlink("link", "/etc", owner=(3, 4)),
    file("link/through-link", "inside"),
    entry("fifo", tarfile.FIFOTYPE),
    file("caf\u00e9 e\u0301/" + "long" * 50, "name"),
)
UPPER = layer(
    folder("etc"),
    whiteout("etc/gone"),
    folder("emptied", 0o750, owner=(7, 8)),
    opaque("emptied"),
    file("emptied/new"),
    file("was-folder", "now a file"),
    folder("was-file"),
)


@pytest.fixture(params=["root", "range", "single"])
def ids(request, make_cordon):
    made = make_cordon(user_named("root" if request.param == "root" else "ordinary"), "native")
    made.kind = request.param
    return with_subordinate_ids(made) if request.param == "range" else made


@pytest.fixture
def store(make_cordon, user):
    return make_cordon(user, "native")


def listed(cordon):
    return {image["name"]: image for image in json.loads(cordon("image", "ls", "--json", check=True).stdout)}


def stored(cordon, *folders):
    folders = folders or ["names", "records", "layers", "work", "uppers"]
    return [path for name in folders for path in sorted((cordon.state / "images" / name).iterdir())]


def add(cordon, name, layers, **options):
    source = images.oci_archive(cordon.root / f"{secrets.token_hex(4)}.tar", layers, **options)
    return cordon("image", "import", source, name)


@contextlib.contextmanager
def loaded(archive, name):
    """The engine has the archive's image, and a container of it."""
    subprocess.run(["docker", "load", "-qi", archive], check=True)
    try:
        subprocess.run(["docker", "create", "--pull=never", "--name", name, name, "x"], check=True, capture_output=True)
        yield
    finally:
        subprocess.run(["docker", "rm", name], capture_output=True, check=False)
        subprocess.run(["docker", "rmi", name], capture_output=True, check=False)


def exported(name):
    content = subprocess.run(["docker", "export", name], capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        return {
            each.name: (
                each.type,
                each.mode,
                each.uid,
                each.gid,
                each.linkname,
                each.isreg() and archive.extractfile(each).read(),
            )
            for each in archive
        }


def docker_archive(path, name, layers):
    descriptor, blobs = images.oci_blobs(layers, compression=None)
    config = blobs[json.loads(blobs[descriptor["digest"]])["config"]["digest"]]
    paths = [f"{index}/layer.tar" for index in range(len(layers))]
    manifest = [{"Config": "config.json", "RepoTags": [f"{name}:latest"], "Layers": paths}]
    members = {"manifest.json": json.dumps(manifest), "config.json": config} | dict(zip(paths, layers, strict=True))
    path.write_bytes(layer(*(file(key, value, mode=0o600, owner=(77, 77)) for key, value in members.items())))
    return path


def test_an_image_that_is_imported_and_saved_gives_the_engine_the_same_files(ids):
    require_engine()
    name = f"cordon-test-{secrets.token_hex(6)}"
    original = docker_archive(ids.root / "original.tar", name, [LOWER, UPPER])
    ids("image", "import", original, name, check=True)
    ids("image", "save", name, "saved.tar", check=True)
    with loaded(original, name):
        wanted = exported(name)
    with loaded(ids.workspace / "saved.tar", name):
        found = exported(name)
    assert {"etc/through-link", "emptied/new", "bin/same"} <= set(wanted)
    assert {"etc/gone", "emptied/old"}.isdisjoint(wanted)
    if ids.kind == "single":
        wanted = {path: (*facts[:2], 0, 0, *facts[4:]) for path, facts in wanted.items()}
    assert found == wanted
    ids("image", "rm", name, check=True)
    assert stored(ids) == []


@pytest.mark.parametrize("compression", ["gzip", "zstd", None])
def test_layers_are_stored_once_in_the_form_that_overlayfs_reads(store, compression):
    assert add(store, "one", [LOWER], compression=compression).returncode == 0
    [lower] = stored(store, "layers")
    assert add(store, "team/two:2", [LOWER, UPPER], compression=compression).returncode == 0
    [upper] = set(stored(store, "layers")) - {lower}
    assert {name: image["layers"] for name, image in listed(store).items()} == {"one:latest": 1, "team/two:2": 2}
    assert stat.S_IMODE((store.state / "images").stat().st_mode) == 0o700
    assert (upper / "files/etc/gone").is_char_device()
    assert os.getxattr(upper / "files/emptied", "user.overlay.opaque") == b"y"
    assert (lower / "files/bin/same").samefile(lower / "files/bin/setuid")
    assert {(lower / "files" / path).stat().st_mtime for path in ["etc", "etc/kept"]} == {1_700_000_000}
    assert (lower / "files/etc").stat().st_uid != 0

    store("image", "rm", "docker.io/library/one:latest", check=True)
    assert set(stored(store, "layers")) == {lower, upper}
    done = store("image", "rm", "missing", "team/two:2")
    assert (done.returncode, "no image named missing" in done.stderr, stored(store)) == (125, True, [])


def test_every_kind_of_source_is_imported(store):
    content = layer(folder("etc"), file("etc/mark", "here"))
    store.write("tree/etc/mark", "here")
    store.write("tree/.wh.no-whiteout", "")
    images.oci_layout(store.workspace / "layout", [content])
    (store.workspace / "root.tar").write_bytes(content)
    (store.workspace / "root.tar.gz").write_bytes(gzip.compress(content))
    for source in ["tree", "layout", "root.tar", "root.tar.gz", "-"]:
        store("image", "import", source, "task", input=content, text=False, check=True)
        [only] = stored(store, "layers")
        assert (only / "files/etc/mark").read_text() == "here"
        assert (only / "files/.wh.no-whiteout").is_file() == (source == "tree")


def test_skopeo_reads_what_is_saved(store):
    if not shutil.which("skopeo"):
        unavailable("skopeo is not installed")
    assert add(store, "task", [LOWER, UPPER], config={"User": "app"}).returncode == 0
    store("image", "save", "task", "task.tar", check=True)
    copy = store.root / "copy"
    subprocess.run(["skopeo", "copy", "-q", f"oci-archive:{store.workspace}/task.tar", f"dir:{copy}"], check=True)
    config = copy / json.loads((copy / "manifest.json").read_text())["config"]["digest"].removeprefix("sha256:")
    assert json.loads(config.read_text())["config"] == {"User": "app"}
    assert store("image", "save", "missing", "task.tar").returncode == 125
    assert [path.name for path in store.workspace.iterdir()] == ["task.tar"]


def test_a_file_behind_a_link_is_replaced_only_by_a_whole_save(store):
    assert add(store, "task", [LOWER]).returncode == 0
    file = store.write("v1.tar", "old")
    (store.workspace / "latest.tar").symlink_to("v1.tar")
    assert store("image", "save", "missing", "latest.tar").returncode == 125
    assert file.read_text() == "old"
    store("image", "save", "task", "latest.tar", check=True)
    assert (store.workspace / "latest.tar").is_symlink()
    assert b"oci-layout" in file.read_bytes()


BAD_IMAGES = {
    "leads outside": ([layer(file("a/../../escaped"))], {}),
    "../outside leads outside": ([layer(hard_link("a", "../outside"))], {}),
    "not in its layer": ([layer(hard_link("a", "/etc/passwd"))], {}),
    "names no file": ([layer(file("a/.wh..."))], {}),
    "damaged": ([LOWER[:100_000]], {}),
    "no tar": ([b"text" * 1000], {}),
    "layers": ([layer(file(str(index))) for index in range(129)], {}),
    "more than the limit;": ([layer(file("zeros", bytes(3 << 20)))], {}),
    "more than the limit of 2M": ([layer(file(name, bytes(1 << 20))) for name in "abc"], {}),
    "more than the limit; 2M": ([layer(file("a")) + bytes(8 << 20)], {}),
    "digest when unpacked": ([UPPER], {"rootfs": {"type": "layers", "diff_ids": [images.digest(b"")]}}),
    "s390x": ([UPPER], {"architecture": "s390x"}),
}


@pytest.mark.parametrize("cause", BAD_IMAGES)
def test_a_bad_image_is_refused_and_leaves_nothing(make_cordon, cause):
    cordon = make_cordon(user_named("ordinary"), "native")
    cordon.env["CORDON_IMAGE_MAX_SIZE"] = "2M"
    layers, fields = BAD_IMAGES[cause]
    done = cordon("image", "import", images.oci_layout(cordon.root / "layout", layers, **fields), "bad")
    assert (done.returncode, cause in done.stderr, stored(cordon)) == (125, True, []), done.stderr


@pytest.mark.parametrize(
    ("cause", "change"),
    [
        ("digest", lambda blob: blob.replace(b"now a", b"not a")),
        ("size", lambda blob: blob + b"\0"),
        ("size", lambda blob: blob[:-1]),
    ],
)
def test_a_changed_blob_is_refused(store, cause, change):
    layout = images.oci_layout(store.root / "layout", [UPPER], compression=None)
    (layout / "blobs" / images.digest(UPPER).replace(":", "/")).write_bytes(change(UPPER))
    done = store("image", "import", layout, "bad")
    assert (done.returncode, f"layer's {cause}" in done.stderr, stored(store)) == (125, True, []), done.stderr


def test_links_devices_and_overlay_attributes_are_harmless(store):
    outside = store.write("outside/kept", "kept").parent
    steering = {"SCHILY.xattr.user.overlay.redirect": "/etc", "SCHILY.xattr.user.note": "kept"}
    entries = [
        folder(str(outside)),
        symlink("absolute", str(outside)),
        file("absolute/new"),
        symlink("up", "../" * 20 + str(outside)),
        whiteout("up/kept"),
        symlink("replaced", f"{outside}/kept"),
        file("replaced", "changed"),
        entry("disk", tarfile.BLKTYPE, devmajor=8),
        entry("memory", tarfile.CHRTYPE, devmajor=1, devminor=1),
        folder("steered", pax_headers=steering),
    ]
    assert add(store, "task", [layer(*entries)]).returncode == 0
    files = stored(store, "layers")[0] / "files"
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"kept": "kept"}
    assert (files / outside.relative_to("/") / "new").is_file()
    assert {"disk", "memory"}.isdisjoint(os.listdir(files))
    assert [name for name in os.listxattr(files / "steered") if name.startswith("user.")] == ["user.note"]


def test_a_killed_import_leaves_no_image_and_gc_removes_its_files(ids):
    process = ids.spawn(*ids.argv("image", "import", "-", "task"), stdin=subprocess.PIPE, text=False)
    # This is more than the pipes hold, so the first entries have been unpacked when it returns.
    process.stdin.write(LOWER.rstrip(b"\0").ljust(-(-len(LOWER.rstrip(b"\0")) // 512) * 512, b"\0"))
    process.stdin.write(layer(file("large", bytes(8 << 20)))[: 6 << 20])
    process.stdin.flush()
    ids("gc", check=True)
    [draft] = stored(ids)
    lock = os.open(draft, os.O_RDONLY)
    process.kill()
    process.communicate()
    fcntl.flock(lock, fcntl.LOCK_EX)
    os.close(lock)
    assert listed(ids) == {}
    ids("gc", check=True)
    assert stored(ids) == []


def test_a_full_disk_is_named_and_leaves_nothing(make_cordon):
    cordon = make_cordon(user_named("root"), "native")
    source = images.oci_layout(cordon.root / "layout", [layer(file("large", bytes(4 << 20)))])
    line = (
        'mount -t tmpfs -o size=1m tmpfs "$XDG_STATE_HOME"; "$@"; cd "$XDG_STATE_HOME"/*/images; find names layers work'
    )
    argv = ["unshare", "-m", "sh", "-c", line, "sh", *cordon.argv("image", "import", source, "task")]
    done = cordon.host(*argv, env={"XDG_STATE_HOME": str(cordon.folder("small"))})
    assert "No space left" in done.stderr
    assert done.stdout.split() == ["names", "layers", "work"]


def test_a_store_of_a_later_version_is_refused(store):
    store.write(store.state / "images/version", "2\n")
    assert "format version 2" in store("image", "ls").stderr
