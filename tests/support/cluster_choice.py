"""Which tests run on the Kubernetes cluster. CORDON_TEST_KUBERNETES=all asks for every behaviour test that can."""

import os
import re

import pytest

from cluster.run import START_SECONDS
from support import remote_choice

TEST_SECONDS = 240
CORE = r"test_(state_lasts|read_and_write_open|only_allowed_hosts_are|death_by_a_signal)"
CANNOT_APPLY = remote_choice.CANNOT_APPLY | {
    r"test_a_server_inside_is_reached_by_every.*ordinary": "there is no IPv6 behind a restricted pod's wall",
    r"test_loopback_is_the_only_network_interface.*ordinary": "a restricted pod lists an interface that it cannot use",
    r"test_(only_the_usual_socket_families|a_32_bit_program).*ordinary": "a restricted pod has no UDP or IPv6 socket",
    r"test_(the_filters_walls_are_named|namespaces_can_be_made).*ordinary": (
        "in a restricted pod the runtime's profile refuses those calls first, as test_kubernetes_wall.py shows"
    ),
    r"test_harmless_calls_that_an_engine.*ordinary": "a restricted pod must have the runtime's profile",
    r"test_tools_that_set_owners.*root": "a pod's command is an ordinary user, even when root is the caller",
}


def choices_of(item):
    return item.callspec.params if hasattr(item, "callspec") else {}


def is_from_the_suite(item):
    return choices_of(item).get("cordon") == "kubernetes"


def needs_cluster(item):
    return "cluster" in getattr(item, "fixturenames", []) or is_from_the_suite(item)


def is_wanted(item, is_given):
    if is_from_the_suite(item):
        is_core = re.search(CORE, item.nodeid) and choices_of(item)["user"] == "ordinary"
        return is_core or os.environ.get("CORDON_TEST_KUBERNETES") == "all"
    return is_given or not item.get_closest_marker("kubernetes_full")


def choose_cluster_tests(items):
    """They run one after another in one worker, which keeps the cluster just that long, unless one is given.

    The behaviour suite meets both network walls: an ordinary user's namespace is restricted, and root's is not.
    """
    is_given = "CORDON_TEST_CLUSTER" in os.environ
    chosen = [item for item in items if needs_cluster(item) and is_wanted(item, is_given)]
    for item in chosen:
        item.add_marker(pytest.mark.on_cluster)
        item.add_marker(pytest.mark.timeout(TEST_SECONDS + (0 if is_given else START_SECONDS)))
        if not is_given:
            item.add_marker(pytest.mark.xdist_group("kubernetes"))
        if not is_from_the_suite(item):
            continue
        if choices_of(item)["user"] == "ordinary":
            item.add_marker(pytest.mark.restricted)
        if reason := next((why for pattern, why in CANNOT_APPLY.items() if re.search(pattern, item.nodeid)), None):
            item.add_marker(pytest.mark.skip(reason=reason))
    items[:] = [*chosen, *(item for item in items if not needs_cluster(item))]
