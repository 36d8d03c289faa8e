"""The pod that cordon makes: what it is given, its limits, templates, and root inside."""

import json
import re
import shutil

import pytest

from support.cluster import ROLE
from support.named import started
from support.python import script
from support.runner import REPOSITORY

full = pytest.mark.kubernetes_full
restricted = pytest.mark.restricted
TEMPLATE = """\ufeffapiVersion: v1
kind: Pod
metadata:
  name: any
  labels: {team: agents}
spec:
  automountServiceAccountToken: false
  nodeSelector: {kubernetes.io/os: linux}
  tolerations:
    - {key: example.com/gpu, operator: Exists}
  imagePullSecrets:
    - name: registry
  containers:
    - name: any
      resources:
        requests: {memory: 20Mi}
""".replace("\n", "\r\n")


def container(**fields):
    return {"spec": {"containers": [fields]}}


def sandbox_of(pod):
    [found] = [each for each in pod["spec"]["containers"] if each["name"] == "sandbox"]
    return found


def template(cordon, content):
    return cordon.write(cordon.root / "pod.yaml", content if isinstance(content, str) else json.dumps(content))


@restricted
def test_a_pod_has_the_limits_and_the_template_and_nothing_of_the_cluster(kubernetes):
    options = ["--memory", "256M", "--cpus", "0.5", "--cpu-shares", "4096", "--pull", "never"]
    with started(kubernetes, *options, "--pod-template", template(kubernetes, TEMPLATE)) as run:
        [pod] = kubernetes.namespace.pods()
        inside = run("sh", "-c", "env; ls /var/run/secrets /run/secrets; id -u")
        report = json.loads(run("--json", "true").stdout)
    spec = pod["spec"]
    assert sandbox_of(pod)["resources"] == {
        "limits": {"cpu": "500m", "memory": "268435456"},
        "requests": {"cpu": "40m", "memory": "20Mi"},
    }
    assert sandbox_of(pod)["imagePullPolicy"] == "Never"
    assert pod["metadata"]["labels"]["team"] == "agents"
    assert {"key": "example.com/gpu", "operator": "Exists"} in spec["tolerations"]
    assert spec["imagePullSecrets"] == [{"name": "registry"}]
    assert (spec["automountServiceAccountToken"], spec["enableServiceLinks"]) == (False, False)
    assert {kind for volume in spec["volumes"] for kind in volume} == {"name", "configMap", "emptyDir"}
    assert "KUBERNETES" not in inside.stdout
    assert inside.stderr.count("No such file") == 2
    assert inside.stdout.split()[-1] == str(sandbox_of(pod)["securityContext"]["runAsUser"])
    levels = {each["name"]: each["level"] for each in report["guarantees"]}
    assert (levels["memory"], levels["cpus"], levels["pids"]) == ("enforced", "enforced", "supervised")
    [stored] = [each for each in kubernetes.namespace.list("configmaps") if "cordon" in each["metadata"]["name"]]
    assert stored["immutable"]
    assert kubernetes.namespace.pods() == []


def test_the_manual_shows_the_shipped_role_and_a_template_that_the_cluster_takes(kubernetes):
    manual = (REPOSITORY / "docs/kubernetes.md").read_text()
    role, example = re.findall(r"^```yaml\n(.*?)^```", manual, re.MULTILINE | re.DOTALL)
    assert role in ROLE.read_text()
    kubernetes("explain", "--backend", "kubernetes", "--pod-template", template(kubernetes, example), check=True)


@full
@pytest.mark.parametrize(
    ("text", "remedy"),
    [("metadata: {labels: {version: 1}}", "in quotes"), ("spec:\n\ta: b", "a tab"), ("spec.nodeName: a", "nest each")],
)
def test_a_slip_in_a_template_is_named_with_its_remedy(kubernetes, text, remedy):
    done = kubernetes("explain", "--backend", "kubernetes", "--pod-template", template(kubernetes, text))
    assert done.returncode == 125 and remedy in done.stderr


def test_a_template_opens_no_wall(kubernetes):
    cases = {
        "spec.hostNetwork": {"spec": {"hostNetwork": True}},
        "spec.hostPID": {"spec": {"hostPID": True}},
        "spec.hostIPC": {"kind": "PodTemplate", "template": {"spec": {"hostIPC": True}}},
        "spec.shareProcessNamespace": {"spec": {"shareProcessNamespace": True}},
        "spec.automountServiceAccountToken": {"spec": {"automountServiceAccountToken": True}},
        "spec.enableServiceLinks": {"spec": {"enableServiceLinks": True}},
        "spec.volumes": {"spec": {"volumes": [{"name": "node", "hostPath": {"path": "/absent"}}]}},
        "spec.initContainers": {"spec": {"initContainers": [{"name": "first"}]}},
        "spec.securityContext.runAsUser": {"spec": {"securityContext": {"runAsUser": 0}}},
        "a list of one container": {"spec": {"containers": [{}, {}]}},
        "securityContext.privileged": container(securityContext={"privileged": True}),
        "securityContext.capabilities": container(securityContext={"capabilities": {"add": ["NET_RAW"]}}),
        "command": container(command=["sh"]),
        "envFrom": container(envFrom=[{"secretRef": {"name": "keys"}}]),
        "pass --memory": container(resources={"limits": {"memory": "1Ti"}}),
        "managed-by": {"metadata": {"labels": {"app.kubernetes.io/managed-by": "other"}}},
        "apparmor": {"metadata": {"annotations": {"container.apparmor.security.beta.kubernetes.io/x": "unconfined"}}},
        "must be a mapping": {"spec": []},
    }
    for words, content in cases.items():
        done = kubernetes.run("--pod-template", template(kubernetes, content), "true")
        assert done.returncode == 125, content
        assert words in done.stderr
    assert kubernetes.namespace.pods() == []


def test_the_workspace_chooses_neither_the_cluster_nor_the_pod(kubernetes):
    def explain(*options):
        return kubernetes("explain", "--backend", "kubernetes", *options)

    path = kubernetes.write("pod.yaml", TEMPLATE)
    assert f"cordon trust {path}" in explain("--pod-template", "pod.yaml").stderr
    kubernetes("trust", path, check=True)
    assert explain("--pod-template", "pod.yaml").stdout.split()[:2] == ["backend", "kubernetes"]
    path.write_text(TEMPLATE.replace("agents", "others"))
    assert "has changed since" in explain("--pod-template", "pod.yaml").stderr
    for keys in [
        {"backend": "kubernetes"},
        *({"kubernetes": {key: "other"}} for key in ["context", "namespace", "pod_template"]),
    ]:
        done = explain("--policy", kubernetes.write("policy.json", json.dumps({"version": 1} | keys)))
        assert done.returncode == 125
        assert "cordon trust" in done.stderr


@restricted
def test_a_run_that_cannot_work_says_why(kubernetes):
    assert "an image is required" in kubernetes.run("true", env={"SANDBOX_IMAGE": None}).stderr
    assert "not the name of a namespace" in kubernetes.run("--kube-namespace", "a/../b", "true").stderr
    assert "runtimeclass" in kubernetes.run("--runtime", "absent", "true").stderr
    misspelt = template(kubernetes, {"spec": {"tolerations": [{"kye": "a", "operator": "Exists"}]}})
    assert "kye" in kubernetes.run("--pod-template", misspelt, "true").stderr
    for options in [["--user", "root"], ["--writable-root"]]:
        done = kubernetes.run(*options, "true")
        assert done.returncode == 125
        assert 'violates PodSecurity "restricted' in done.stderr
        assert "--writable-root" in done.stderr


@full
@restricted
def test_a_refusals_remedy_names_the_option_that_was_given(kubernetes):
    def remedy(*options):
        done = kubernetes.run(*options, "true")
        assert done.returncode == 125
        return done.stderr.splitlines()[-1]

    assert "any --user" in remedy("--user", "1234")
    assert "--policy container" in remedy("--policy", "container")
    assert "the namespace's name" in remedy("--kube-namespace", f"{kubernetes.namespace.name}-typo")
    for option, limit, request in [("--memory", "512M", {"memory": "1Gi"}), ("--cpus", "1", {"cpu": "2"})]:
        greedy = template(kubernetes, container(resources={"requests": request}))
        assert f"raise {option}," in remedy("--pod-template", greedy, option, limit)


@full
@restricted
def test_a_memory_kill_is_reported_as_one(kubernetes):
    fill = ["python3", "-c", "print(len(b'x' * (150 << 20)))"]
    done = kubernetes.run("--memory", "64M", *fill)
    assert done.returncode == 137
    assert "ran out of memory at 64M" in done.stderr
    assert kubernetes.run("--memory", "512M", *fill).stdout == f"{150 << 20}\n"


@full
@pytest.mark.parametrize(
    ("kube_namespace", "options"),
    [("restricted", []), (None, []), ("baseline", ["--user", "root"])],
    indirect=["kube_namespace"],
)
def test_processes_are_limited(kubernetes, options):
    line = "for i in $(seq 60); do sleep 2 & done; wait; echo all"
    done = kubernetes.run(*options, "--pids", "30", "sh", "-c", line)
    assert done.stdout == ""
    assert "raise --pids" in done.stderr
    assert kubernetes.run(*options, "--pids", "100", "sh", "-c", line).stdout == "all\n"


@full
@pytest.mark.parametrize("kube_namespace", ["baseline"], indirect=True)
def test_root_inside_has_a_writable_root_and_no_snapshot(kubernetes):
    line = "mkdir /made && chown 5:6 /made && stat -c %u:%g /made"
    assert "Read-only" in kubernetes.run("--user", "root", "sh", "-c", line).stderr
    with started(kubernetes, "--writable-root") as run:
        assert run("sh", "-c", line).stdout == "5:6\n"
        done = kubernetes("snapshot", "dev", "kept")
        assert done.returncode != 0
        assert "no way to store a pod's root" in done.stderr
        assert run("id", "-u").stdout == "0\n"


@pytest.mark.kubernetes_full
def test_a_refused_snapshot_does_not_advise_a_writable_root(kubernetes):
    with started(kubernetes) as run:
        done = kubernetes("snapshot", "dev", "kept")
        assert done.returncode == 125
        assert "no way to store a pod's root" in done.stderr and "--writable-root" not in done.stderr
        assert run("echo", "on").stdout == "on\n"


def fill_with_account(root):
    (root / "bin").mkdir()
    shutil.copy(shutil.which("busybox"), root / "bin")
    for name in ["sh", "id", "stat", "chgrp", "touch"]:
        (root / "bin" / name).symlink_to("busybox")
    (root / "srv").mkdir()
    (root / "tmp").mkdir()
    (root / "tmp").chmod(0o1777)
    (root / "etc").mkdir()
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\napp:x:1234:1235::/srv:/bin/sh\n")
    (root / "etc/group").write_text("root:x:0:\napp:x:1235:\nstaff:x:50:app\n")


@full
@pytest.mark.parametrize("options", [["--user", "app"], ["--user", "1234"], ["--writable-root"]], ids=" ".join)
def test_an_account_of_the_image_owns_the_workspace(kubernetes, cluster, options):
    image = cluster.add_image("cordon.test/account:2", fill_with_account, User="app", WorkingDir="/srv")
    line = "id -u; id -G; echo new >made; touch /tmp/own; chgrp staff /tmp/own; stat -c %g /tmp/own"
    done = kubernetes.build("--image", image, *options, "sh", "-c", line)
    assert done.stdout == "1234\n1235 50\n50\n", done.stderr
    assert (kubernetes.workspace / "made").read_text() == "new\n"
    assert kubernetes.namespace.pods() == []


@full
def test_the_policy_container_starts_where_the_image_says(kubernetes, cluster):
    image = cluster.add_image("cordon.test/account:2", fill_with_account, User="app", WorkingDir="/srv")
    done = kubernetes.run("--image", image, "--policy", "container", "sh", "-c", "pwd; id -un")
    assert done.stdout == "/srv\napp\n", done.stderr


@full
@restricted
def test_python_runs_once_and_in_a_sandbox(kubernetes):
    source = """
        result = cordon.run(["echo", "once"], backend="kubernetes")
        print(result.stdout, result.report["backend"])
        with cordon.Sandbox(backend="kubernetes", policy="workspace-write") as sandbox:
            sandbox.run(["sh", "-c", "echo kept >made"])
    """
    printed = script(kubernetes, source)
    assert "once" in printed
    assert "kubernetes" in printed
    assert (kubernetes.workspace / "made").read_text() == "kept\n"
