"""The tests' Kubernetes cluster (see tests/cluster), and a namespace in it for each test.

The fixtures are `cluster`, `kube_namespace` and `kubernetes`. The mark `restricted` makes the namespace enforce that
Pod Security level. A test with the mark `kubernetes_full` is left to `make test-kubernetes`.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import secrets
import tempfile
from pathlib import Path

from cluster import run
from cluster.files import BUSYBOX, kubeconfig, pack_image
from cluster.node import Node
from support.api_relay import ApiRelay
from support.leftovers import eventually
from support.remote import PROGRAMS, fill_with_programs
from support.runner import REPOSITORY, unavailable

ROLE = REPOSITORY / "share/kubernetes/role.yaml"
ACCOUNT = "cordon-tester"
RBAC = "rbac.authorization.k8s.io"
PATIENCE = 90


class Cluster(Node):
    busybox = BUSYBOX

    def add_image(self, name, fill, **settings):
        """Gives the node an image, unless it has it. `fill` puts the files in a folder. `settings` go in its config."""
        with (self.folder / "images.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if name not in self.ctr("images", "list", "--quiet").stdout.split():
                with tempfile.TemporaryDirectory(dir=self.folder) as folder:
                    root, archive = Path(folder, "root"), Path(folder, "image.tar")
                    root.mkdir()
                    fill(root)
                    pack_image(root, name, "sh", archive, **settings)
                    self.ctr("images", "import", archive)
        return name

    def machine_image(self):
        """busybox with this machine's bash, curl, git and python3."""
        tag = hashlib.sha256(" ".join(PROGRAMS).encode()).hexdigest()[:12]
        return self.add_image(f"cordon.test/machine:{tag}", fill_with_programs)


class SharedCluster:
    """Starts at first use, unless CORDON_TEST_CLUSTER names the folder of one that runs. A failed start is final."""

    def __init__(self):
        self.stack = contextlib.ExitStack()
        self.cluster = None
        self.failure = None

    def get(self):
        if folder := os.environ.get("CORDON_TEST_CLUSTER"):
            return Cluster(folder)
        if reason := run.problem():
            unavailable(reason)
        assert not self.failure, self.failure
        if not self.cluster:
            self.failure = "the test cluster did not start: see the first test that asked for it"
            self.cluster = Cluster(self.stack.enter_context(run.running()))
            self.failure = None
        return self.cluster

    def stop(self):
        self.cluster = None
        self.stack.close()


class Namespace:
    """Use it in a `with`. `token` has the rights of the manual's Role in it, and `relay` leads to the API server."""

    def __init__(self, cluster, level=None):
        self.cluster = cluster
        self.level = level
        self.name = f"cordon-test-{secrets.token_hex(5)}"
        self.path = f"/api/v1/namespaces/{self.name}"
        self.stack = contextlib.ExitStack()

    def __enter__(self):
        call = self.cluster.call
        labels = {"pod-security.kubernetes.io/enforce": self.level} if self.level else {}
        call("POST", "/api/v1/namespaces", {"metadata": {"name": self.name, "labels": labels}})
        with contextlib.ExitStack() as stack:
            stack.callback(call, "DELETE", self.path, check=False)
            stack.callback(call, "DELETE", f"{self.path}/pods?gracePeriodSeconds=0", check=False)
            self.token = self.account(ACCOUNT)
            self.grant_the_role()
            eventually(lambda: call("GET", f"{self.path}/serviceaccounts/default", check=False), PATIENCE)
            self.relay = stack.enter_context(ApiRelay(self.cluster))
            self.stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self.stack.close()

    def account(self, name):
        """Makes a service account with no rights, and returns its token."""
        self.cluster.call("POST", f"{self.path}/serviceaccounts", {"metadata": {"name": name}})
        return self.cluster.call("POST", f"{self.path}/serviceaccounts/{name}/token", {"spec": {}})["status"]["token"]

    def grant_the_role(self):
        call, rights = self.cluster.call, f"/apis/{RBAC}/v1/namespaces/{self.name}"
        [text] = [part for part in ROLE.read_text().split("\n---\n") if "\nkind: Role\n" in part]
        role = call("POST", f"{rights}/roles", text)["metadata"]["name"]
        binding = {
            "metadata": {"name": ACCOUNT},
            "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": role},
            "subjects": [{"kind": "ServiceAccount", "name": ACCOUNT, "namespace": self.name}],
        }
        call("POST", f"{rights}/rolebindings", binding)
        eventually(lambda: self.may("create", "pods"), PATIENCE)

    def may(self, verb, resource, account=ACCOUNT):
        """A change of rights takes a moment to hold."""
        resource, _, part = resource.partition("/")
        action = {"namespace": self.name, "verb": verb, "resource": resource, "subresource": part}
        question = {"spec": {"user": f"system:serviceaccount:{self.name}:{account}", "resourceAttributes": action}}
        answer = self.cluster.call("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", question)
        return answer["status"]["allowed"]

    def kubectl(self, *arguments, **options):
        """As the administrator. It fails the test on an error, unless check=False."""
        return self.cluster.kubectl("--namespace", self.name, *arguments, **options)

    def list(self, resource):
        return self.cluster.call("GET", f"{self.path}/{resource}")["items"]

    def pods(self):
        return self.list("pods")

    def configure(self, cordon, token=None):
        """Gives this Cordon a kubeconfig for the namespace, through the relay."""
        authority = cordon.write(cordon.root / "kube/ca.crt", self.cluster.authority.read_text())
        config = kubeconfig(self.relay.port, authority, {"token": token or self.token}, self.name)
        cordon.env["KUBECONFIG"] = str(cordon.write(cordon.root / "kube/config", json.dumps(config), 0o600))
        cordon.namespace = self
        cordon.is_remote = True
        cordon.slowness = 3
        return cordon
