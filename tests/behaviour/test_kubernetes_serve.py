"""`cordon serve` and pools with pods for sandboxes, from outside the cluster and from inside it."""

import contextlib
import json
import re
import secrets
import shutil
import subprocess
from pathlib import Path

import pytest

from cluster.run import PROGRAMS
from support.agents import Network
from support.engine import docker_cli
from support.images import debian_tar
from support.leftovers import eventually
from support.make import make_deb
from support.pools import pooled
from support.runner import REPOSITORY, unavailable
from support.server import Server, e2b, raises, running

MANIFESTS = REPOSITORY / "share/kubernetes"
KEY = "e2b_" + "1" * 40
PATIENCE = 240


@pytest.fixture
def node_network(cluster):
    """It has no way out."""
    with contextlib.ExitStack() as stack:
        yield Network(f"/proc/{cluster.pid}/ns/net", stack)


def use_a_sandbox():
    with e2b.Sandbox.create() as sandbox:
        sandbox.files.write("name.txt", "world")
        said = sandbox.commands.run("echo hello $(cat name.txt) $(id -un) $PWD").stdout
        for call in [sandbox.create_snapshot, sandbox.pause, sandbox.fork]:
            with raises(e2b.SandboxException, "no way to store a pod's root"):
                call()
        with raises(e2b.SandboxException, "cannot pause at its time-out"):
            e2b.Sandbox.create(lifecycle={"on_timeout": "pause"})
        return said, sandbox.files.read("/home/user/name.txt")


def check_use(server):
    assert server.sdk(use_a_sandbox) == ["hello world user /home/user\n", "world"]


@pytest.mark.kubernetes_full
def test_a_server_outside_the_cluster_hands_out_ready_pods(kubernetes, node_network):
    config = Path(kubernetes.env["KUBECONFIG"])
    config.write_text(config.read_text().replace(f":{kubernetes.namespace.relay.port}", ":6443"))
    kubernetes.launcher = [shutil.which("nsenter"), f"--net={node_network.path}"]
    template = f"base={kubernetes.env.pop('SANDBOX_IMAGE')}"
    with running(Server(kubernetes, node_network), "--template", template, "--pool", "1", "-v") as server:
        waiting = eventually(lambda: re.search(r"sandbox (\w+) waits in", server.log.read_text()), PATIENCE)
        check_use(server)
        assert f"sandbox {waiting[1]} was ready" in server.log.read_text()
    eventually(lambda: not kubernetes.namespace.pods(), PATIENCE)


@pytest.mark.restricted
def test_the_api_server_accepts_the_servers_manifests_without_a_warning(kube_namespace):
    files = ["-f", MANIFESTS / "role.yaml", "-f", MANIFESTS / "server.yaml"]
    done = kube_namespace.kubectl("apply", "--dry-run=server", "--validate=strict", *files)
    assert "statefulset.apps/cordon created" in done.stdout and "PodSecurity" not in done.stderr


@pytest.fixture
def server_image(cluster, tmp_path):
    """Made as the manual says, on a base that needs no registry."""
    if not shutil.which("mmdebstrap"):
        unavailable("mmdebstrap is not installed")
    context = tmp_path / "context"
    context.mkdir()
    for path in [make_deb(), MANIFESTS / "Dockerfile"]:
        shutil.copy(path, context)
    base = f"cordon-test-{secrets.token_hex(6)}"
    name = f"cordon.test/server:{base}"
    docker_cli("import", f"--change=LABEL cordon.id={base}", debian_tar(tmp_path / "base.tar"), base)
    try:
        build = ["docker", "build", "--force-rm", "--network=host", f"--build-arg=BASE={base}", "-t", name, context]
        subprocess.run(build, check=True)
        docker_cli("save", "--output", tmp_path / "server.tar", name)
    finally:
        subprocess.run(["docker", "rmi", name, base], check=False)
    cluster.ctr("images", "import", tmp_path / "server.tar")
    return name


@pytest.mark.kubernetes_full
@pytest.mark.timeout(900)
@pytest.mark.parametrize("kube_namespace", ["baseline"], indirect=True)
def test_the_manifests_run_a_server_inside_the_cluster(cluster, server_image, kubernetes, node_network):
    namespace = kubernetes.namespace
    text = (MANIFESTS / "server.yaml").read_text()
    text = text.replace("registry.example.com/cordon:1", server_image)
    text = text.replace("registry.example.com/sandbox:1", cluster.machine_image())
    # This cluster routes no Service, so the pod is told the API server's own address.
    address = {"KUBERNETES_SERVICE_HOST": cluster.address, "KUBERNETES_SERVICE_PORT": "6443"}
    added = "".join(f"            - {json.dumps({'name': name, 'value': value})}\n" for name, value in address.items())
    namespace.kubectl("create", "secret", "generic", "cordon-keys", f"--from-literal=keys={KEY}")
    namespace.kubectl("apply", "-f", "-", input=text.replace("          env:\n", "          env:\n" + added))
    done = namespace.kubectl("rollout", "status", "statefulset/cordon", timeout=PATIENCE, check=False)
    assert done.returncode == 0, namespace.kubectl("logs", "cordon-0", check=False).stdout

    kubectl = PROGRAMS / "kubectl"
    argv = ["nsenter", f"--net={node_network.path}", kubectl, "-n", namespace.name, "port-forward", "cordon-0", ":7878"]
    env = {"KUBECONFIG": str(cluster.folder / "kubeconfig"), "HOME": str(kubernetes.home), "PATH": "/usr/bin"}
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True, env=env) as forward:
        try:
            url = "http://" + re.search(r"127\.0\.0\.1:\d+", forward.stdout.readline())[0]
            server = Server(kubernetes, node_network)
            server.log.touch()
            server.env = {"E2B_API_URL": url, "E2B_SANDBOX_URL": url, "E2B_API_KEY": KEY}
            check_use(server)
            assert "warning" not in namespace.kubectl("logs", "cordon-0").stdout
        finally:
            forward.terminate()
    namespace.kubectl("delete", "statefulset", "cordon", "--cascade=foreground", timeout=PATIENCE)
    namespace.kubectl("delete", "--ignore-not-found", "-f", MANIFESTS / "server.yaml", "-f", MANIFESTS / "role.yaml")
    eventually(lambda: not namespace.pods(), PATIENCE)


@pytest.mark.kubernetes_full
def test_a_ready_pod_is_used_unless_the_workspace_or_the_pod_template_has_changed(kubernetes):
    kubernetes.write("file", "one")
    kubernetes.write(kubernetes.root / "pod.json", "{}")
    source = """
    template = pathlib.Path("../pod.json").resolve()
    with cordon.Manager(pool=1, backend=BACKEND, policy="workspace-write", pod_template=template) as manager:
        assert from_pool(manager, "cat file").stdout == "one"
        assert after(lambda: pathlib.Path("file").write_text("two"), manager, "cat file").stdout == "two"
        after(lambda: template.write_text('{"metadata": {"labels": {"team": "a"}}}'), manager, "true").check()
        from_pool(manager, "echo three >file").check()
    assert pathlib.Path("file").read_text() == "three\\n"
    """
    pooled(kubernetes, source, timeout=180)
    eventually(lambda: not kubernetes.namespace.pods(), PATIENCE)
