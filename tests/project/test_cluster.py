"""The test cluster is what the other tests take it for."""

import json

import pytest

from support.relay import reply


def status_of(cordon, path):
    namespace = cordon.namespace
    argv = ["curl", "-s", "-o", "/dev/null", "-w", "%{http_code}", "--cacert", cordon.root / "kube/ca.crt"]
    url = f"https://127.0.0.1:{namespace.relay.port}{path}"
    return cordon.host(*argv, "-H", f"Authorization: Bearer {namespace.token}", url).stdout


def test_the_token_has_rights_in_its_namespace_only(kubernetes):
    assert status_of(kubernetes, f"{kubernetes.namespace.path}/pods") == "200"
    assert status_of(kubernetes, f"{kubernetes.namespace.path}/secrets") == "403"
    assert status_of(kubernetes, "/api/v1/namespaces/default/pods") == "403"


@pytest.mark.kubernetes_full
def test_the_relay_injects_faults(kubernetes):
    relay = kubernetes.namespace.relay
    relay.on("GET /version", reply(429, {}), times=1)
    assert [status_of(kubernetes, "/version") for _ in range(2)] == ["429", "200"]
    relay.is_down = True
    assert status_of(kubernetes, "/version") == "000"


@pytest.mark.kubernetes_full
def test_a_pod_runs_the_machines_programs(cluster, kube_namespace):
    program = ["python3", "-c", "import json; print(json.dumps([6 * 7]))"]
    kube_namespace.kubectl("run", "one", "--restart=Never", "--image", cluster.machine_image(), "--", *program)
    kube_namespace.kubectl("wait", "pod/one", "--for=jsonpath={.status.phase}=Succeeded", "--timeout=100s")
    assert json.loads(kube_namespace.kubectl("logs", "one").stdout) == [42]


@pytest.mark.kubernetes_full
@pytest.mark.restricted
def test_a_restricted_namespace_refuses_a_plain_pod(cluster, kube_namespace):
    assert "violates PodSecurity" in kube_namespace.kubectl("run", "one", "--image", cluster.busybox, check=False).stderr
