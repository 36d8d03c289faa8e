"""Which tests run on the Kubernetes cluster. CORDON_TEST_KUBERNETES=all asks for all that can."""

import os

import pytest

from cluster.run import START_SECONDS

TEST_SECONDS = 240


def needs_cluster(item):
    choices = item.callspec.params if hasattr(item, "callspec") else {}
    return "cluster" in getattr(item, "fixturenames", []) or choices.get("cordon") == "kubernetes"


def choose_cluster_tests(items):
    """They run one after another in one worker, which keeps the cluster just that long, unless one is given."""
    is_given = "CORDON_TEST_CLUSTER" in os.environ
    chosen = [item for item in items if needs_cluster(item)]
    if not is_given:
        chosen = [item for item in chosen if not item.get_closest_marker("kubernetes_full")]
    for item in chosen:
        item.add_marker(pytest.mark.on_cluster)
        item.add_marker(pytest.mark.timeout(TEST_SECONDS + (0 if is_given else START_SECONDS)))
        if not is_given:
            item.add_marker(pytest.mark.xdist_group("kubernetes"))
    items[:] = [*chosen, *(item for item in items if not needs_cluster(item))]
