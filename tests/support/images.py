"""Small images, made with no registry and no engine: root file systems, layers, OCI layouts and archives."""

import functools
import gzip
import hashlib
import io
import json
import platform
import shutil
import subprocess
import tarfile
from pathlib import Path

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"
LAYER_TYPE = "application/vnd.oci.image.layer.v1.tar"
PASSWD = "root:x:0:0:root:/root:/bin/sh\napp:x:1000:1000:app:/home/app:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"
GROUP = "root:x:0:\nstaff:x:50:app\napp:x:1000:\nnogroup:x:65534:\n"


def entry(name, kind, content=b"", *, mode=0o644, owner=(0, 0), **fields):
    info = tarfile.TarInfo(name)
    info.type, info.mode, info.size, info.mtime = kind, mode, len(content), 1_700_000_000
    info.uid, info.gid = owner
    for field, value in fields.items():
        setattr(info, field, value)
    return info, content


def file(name, content="", **fields):
    return entry(name, tarfile.REGTYPE, content.encode() if isinstance(content, str) else content, **fields)


def folder(name, mode=0o755, **fields):
    return entry(name, tarfile.DIRTYPE, mode=mode, **fields)


def symlink(name, target, **fields):
    return entry(name, tarfile.SYMTYPE, mode=0o777, linkname=target, **fields)


def hard_link(name, target, **fields):
    return entry(name, tarfile.LNKTYPE, linkname=target, **fields)


def whiteout(name):
    return file(str(Path(name).with_name(".wh." + Path(name).name)))


def opaque(name):
    return file(f"{name}/.wh..wh..opq")


def layer(*entries):
    """A plain tar of the entries, as bytes."""
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for info, content in entries:
            archive.addfile(info, io.BytesIO(content))
    return stream.getvalue()


@functools.cache
def busybox_entries():
    """A root file system with every busybox program, and the accounts root, app (1000, also in staff) and nobody."""
    busybox = shutil.which("busybox")
    programs = subprocess.run([busybox, "--list"], capture_output=True, text=True, check=True).stdout.split()
    return (
        *(folder(name) for name in ["bin", "dev", "etc", "home", "proc", "run", "sys", "usr", "usr/bin", "var"]),
        folder("root", 0o700),
        folder("home/app", owner=(1000, 1000)),
        folder("tmp", 0o1777),
        folder("var/tmp", 0o1777),
        file("etc/passwd", PASSWD),
        file("etc/group", GROUP),
        file("bin/busybox", Path(busybox).read_bytes(), mode=0o755),
        *(symlink(f"bin/{name}", "busybox") for name in programs if name != "busybox"),
        symlink("usr/bin/env", "/bin/busybox"),
    )


def busybox_layer(*more):
    return layer(*busybox_entries(), *more)


def busybox_tar(path, *more):
    Path(path).write_bytes(busybox_layer(*more))
    return path


def debian_tar(path, *packages):
    """The smallest Debian of this machine's release, from this machine's package sources."""
    sources = [*Path("/etc/apt").glob("sources.list"), *Path("/etc/apt").glob("sources.list.d/debian.sources")]
    include = "--include=" + ",".join(["ca-certificates", *packages])
    subprocess.run(["mmdebstrap", "--variant=minbase", include, "", path, sources[-1]], check=True)
    return path


def digest(content):
    return "sha256:" + hashlib.sha256(content).hexdigest()


def compress(content, compression):
    if compression == "zstd":
        return subprocess.run(["zstd", "-1"], input=content, capture_output=True, check=True).stdout
    return gzip.compress(content, 1, mtime=0) if compression == "gzip" else content


def oci_blobs(layers, config=None, *, compression="gzip", **fields):
    """The manifest's descriptor, and every blob by digest. config is like {"Env": [...], "User": "app"}."""
    blobs = {}

    def add(media_type, content):
        blobs[digest(content)] = content
        return {"mediaType": media_type, "digest": digest(content), "size": len(content)}

    whole_config = {
        "architecture": ARCHITECTURE,
        "os": "linux",
        "config": config or {},
        "rootfs": {"type": "layers", "diff_ids": [digest(each) for each in layers]},
    } | fields
    layer_type = f"{LAYER_TYPE}+{compression}" if compression else LAYER_TYPE
    manifest = {
        "schemaVersion": 2,
        "mediaType": MANIFEST_TYPE,
        "config": add("application/vnd.oci.image.config.v1+json", json.dumps(whole_config).encode()),
        "layers": [add(layer_type, compress(each, compression)) for each in layers],
    }
    return add(MANIFEST_TYPE, json.dumps(manifest).encode()), blobs


def oci_layout(path, layers, config=None, *, tag="latest", **options):
    descriptor, blobs = oci_blobs(layers, config, **options)
    descriptor["annotations"] = {"org.opencontainers.image.ref.name": tag}
    path = Path(path)
    (path / "blobs/sha256").mkdir(parents=True)
    for name, content in blobs.items():
        (path / "blobs" / name.replace(":", "/")).write_bytes(content)
    (path / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
    (path / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [descriptor]}))
    return path


def oci_archive(path, layers, config=None, **options):
    layout = oci_layout(f"{path}.layout", layers, config, **options)
    subprocess.run(["tar", "-cf", path, "-C", layout, "."], check=True)
    shutil.rmtree(layout)
    return path
