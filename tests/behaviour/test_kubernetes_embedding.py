"""`cordon mcp` and the C API with pods for sandboxes."""

import subprocess

import pytest

from behaviour.test_library import compile_against, shared
from behaviour.test_mcp import WRITABLE, served
from support.cluster import PATIENCE
from support.leftovers import eventually
from support.servers import PINS

pytestmark = [pytest.mark.kubernetes_full, pytest.mark.restricted]


def test_mcp_works_in_one_pod_and_its_changes_come_back(kubernetes, https, authority):
    kubernetes.env["TOKEN"] = "the-real-value"
    network = [*PINS, "--upstream-ca", authority.path, "--secret", f"TOKEN={https.host()}"]
    with served(kubernetes, *WRITABLE, *network, stderr=subprocess.PIPE) as raw:
        assert not raw.call("write_file", path="src/name", content="é\n")[0]
        ran = raw.structured("run", command="cat src/name | tee /tmp/kept >copy; exit 3")
        assert (ran["backend"], ran["exit_code"]) == ("kubernetes", 3)
        assert raw.call("read_file", path="/tmp/kept") == (False, "é\n")

        fetched = raw.to_the_end(f'echo "$TOKEN"; curl -fsS -H "Key: $TOKEN" {https.url("/private")}')
        assert fetched["exit_code"] == 0 and "the-real-value" not in fetched["output"]
        assert "--allow" in raw.structured("run", command="curl -sS https://other.test/")["advice"]
        assert len(kubernetes.namespace.pods()) == 1
        assert raw.finish()[0] == 0
    assert [(kubernetes.workspace / name).read_text() for name in ["src/name", "copy"]] == ["é\n", "é\n"]
    eventually(lambda: not kubernetes.namespace.pods(), PATIENCE)


def test_a_manager_of_the_c_api_runs_each_command_in_a_pod_under_its_policy(kubernetes, installation):
    program = compile_against(installation, "tests/programs/api.c", "api-for-pods", *shared(installation))
    kubernetes.namespace.relay.reads_requests = True
    done = kubernetes.host(program, "kubernetes", "results", timeout=180)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert sorted(path.name for path in kubernetes.workspace.iterdir()) == ["b", "c"]
    entered = {line.partition("/exec")[0] for line in kubernetes.namespace.relay.seen(r"GET \S+/exec")}
    assert len(entered) >= 5
    eventually(lambda: not kubernetes.namespace.pods(), PATIENCE)
