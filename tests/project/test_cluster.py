"""The test cluster is what the other tests take it for."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from cluster import run
from support.leftovers import eventually
from support.relay import reply
from support.runner import REPOSITORY, unavailable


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
    done = kube_namespace.kubectl("run", "one", "--image", cluster.busybox, check=False)
    assert "violates PodSecurity" in done.stderr


@pytest.mark.kubernetes_full
@pytest.mark.usefixtures("cluster")
def test_a_cluster_is_removed_when_its_user_is_killed():
    if reason := run.problem():
        unavailable(reason)
    argv = [sys.executable, "-m", "cluster.run", "sh", "-c", "echo $CORDON_TEST_CLUSTER; sleep 200"]
    with subprocess.Popen(argv, cwd=REPOSITORY / "tests", stdout=subprocess.PIPE, text=True, process_group=0) as user:
        try:
            folder = Path(user.stdout.readline().strip())
            first_process = Path("/proc", (folder / "pid").read_text().strip())
            cgroups = [Path(place) for place, _, _ in os.walk(run.CGROUPS) if place.endswith(folder.name)]
        finally:
            os.killpg(user.pid, signal.SIGKILL)
    assert cgroups
    eventually(lambda: not any(path.exists() for path in [folder, first_process, *cgroups]), 90)
