"""The keys, settings and images that the test cluster starts from."""

import hashlib
import io
import json
import platform
import shutil
import subprocess
import tarfile
from pathlib import Path

NODE_ADDRESS = "10.77.0.1"
CNI_PLUGINS = Path("/usr/lib/cni")
BUSYBOX = "cordon.test/busybox:1"
PAUSE = "cordon.test/pause:1"
RUNTIME_SOCKET = "/run/k8s.sock"

CONTAINERD = f"""
version = 2
root = "/var/lib/containerd"
state = "/run/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs",
  "io.containerd.snapshotter.v1.btrfs", "io.containerd.snapshotter.v1.devmapper", "io.containerd.snapshotter.v1.zfs"]
[grpc]
address = "{RUNTIME_SOCKET}"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE}"
restrict_oom_score_adj = true
disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "{CNI_PLUGINS}"
conf_dir = "/var/lib/networks"
"""
ADDRESSES = {"type": "host-local", "subnet": "10.77.0.0/24", "gateway": NODE_ADDRESS}
BRIDGE = {"type": "bridge", "bridge": "cni0", "isGateway": True, "ipMasq": False, "ipam": ADDRESSES}


def kubeconfig(port, authority, user, namespace="default"):
    cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(authority)}
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": user}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}],
    }


def kubelet_settings(folder):
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{RUNTIME_SOCKET}",
        "cgroupDriver": "cgroupfs",
        "failCgroupV1": False,
        "failSwapOn": False,
        "resolvConf": "",
        "tlsCertFile": str(folder / "node.crt"),
        "tlsPrivateKeyFile": str(folder / "node.key"),
        "authentication": {
            "x509": {"clientCAFile": str(folder / "ca.crt")},
            "webhook": {"enabled": False},
            "anonymous": {"enabled": False},
        },
        "authorization": {"mode": "AlwaysAllow"},
        # These keep kubelet from changing the machine.
        "protectKernelDefaults": True,
        "oomScoreAdj": 0,
        "makeIPTablesUtilChains": False,
        "volumePluginDir": "/var/lib/flex",
        # A full disk or another test's memory must cost no pod, and no image, which could not be pulled again.
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "1Mi"},
    }


def make_keys(folder):
    def make(name, subject, *options):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key"]
        argv = ["openssl", "req", "-x509", *key, "-subj", subject, "-days", "7", "-out", f"{name}.crt", *options]
        subprocess.run(argv, cwd=folder, check=True, capture_output=True)

    signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    make("ca", "/CN=cordon test cluster")
    make("node", "/CN=cordon-node", *signed, "-addext", f"subjectAltName=IP:127.0.0.1,IP:{NODE_ADDRESS},DNS:localhost")
    make("admin", "/O=system:masters/CN=admin", *signed)


def pack_image(root, name, command, archive, **settings):
    """Writes the folder `root` as an image of one layer, as `docker save` would."""
    layer = subprocess.check_output(["tar", "-C", root, "-c", "."])
    config = {
        "os": "linux",
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "config": {"Env": ["PATH=/usr/local/bin:/usr/bin:/bin"], "Cmd": [command]} | settings,
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]
    parts = {"manifest.json": json.dumps(manifest).encode(), "config.json": json.dumps(config).encode()}
    with tarfile.open(archive, "w") as packed:
        for path, content in (parts | {"layer.tar": layer}).items():
            entry = tarfile.TarInfo(path)
            entry.size = len(content)
            packed.addfile(entry, io.BytesIO(content))


def make_images(folder):
    for part in ["pause.root", "busybox.root/bin", "busybox.root/tmp"]:
        (folder / part).mkdir(parents=True)
    subprocess.run(["gcc", "-static", "-o", folder / "pause", Path(__file__).with_name("pause.c")], check=True)
    shutil.copy(folder / "pause", folder / "pause.root")
    pack_image(folder / "pause.root", PAUSE, "/pause", folder / "pause.tar")
    root = folder / "busybox.root"
    (root / "tmp").chmod(0o1777)
    busybox = shutil.copy(shutil.which("busybox"), root / "bin")
    for applet in set(subprocess.check_output([busybox, "--list"], text=True).split()) - {"busybox"}:
        (root / "bin" / applet).symlink_to("busybox")
    pack_image(root, BUSYBOX, "sh", folder / "busybox.tar")


def make_files(folder):
    for part in ["lib/networks", "log"]:
        (folder / part).mkdir(parents=True)
    make_keys(folder)
    make_images(folder)
    admin = {"client-certificate": str(folder / "admin.crt"), "client-key": str(folder / "admin.key")}
    network = {"cniVersion": "1.0.0", "name": "cordon", "plugins": [BRIDGE]}
    (folder / "kubeconfig").write_text(json.dumps(kubeconfig(6443, folder / "ca.crt", admin)))
    (folder / "kubelet.json").write_text(json.dumps(kubelet_settings(folder)))
    (folder / "lib/networks/bridge.conflist").write_text(json.dumps(network))
    (folder / "containerd.toml").write_text(CONTAINERD)
