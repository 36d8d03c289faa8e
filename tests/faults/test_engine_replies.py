"""The engine's reply to each request of a run is cut, stalled and garbled."""

import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.engine import busybox_image, leftovers, relay_for
from support.fault_scenario import FaultScenario, sampled
from support.relay import ATTACH, CREATE, INFO, PING, START, answer, hang_up, stall

pytestmark = pytest.mark.timeout(400)

REQUESTS = [PING, INFO, r"GET \S*/containers/json", r"GET \S*/images/", CREATE, ATTACH, START, r"POST \S*/wait"]
PROGRAMS = ("sh", "cat", "grep")


def altered(change):
    """The engine carries the request out, and the first piece of its reply is changed."""

    def action(request, client):
        with request.send() as engine:
            client.sendall(change(engine.recv(1 << 20)))

    return action


def scramble(reply):
    head, gap, body = reply.partition(b"\r\n\r\n")
    chance = random.Random(len(body))
    return head + gap + bytes(chance.randrange(256) if chance.random() < 0.1 else byte for byte in body)


def never(request, client):
    client.settimeout(100)
    stall(request, client)


FAULTS = {
    "silence": never,
    "other JSON": answer(200, [None, {"Id": 1, "Labels": []}], Api_Version="1.41"),
    "no reply": hang_up,
    "half a head": altered(lambda reply: reply[:20]),
    "all but the end": altered(lambda reply: reply[:-6]),
    "no HTTP": altered(lambda reply: reply[::-1]),
    "a scrambled body": altered(scramble),
    "too much": answer(200, b"[" * (9 << 20), Api_Version="1.41"),
}


@pytest.fixture(scope="module")
def image():
    with busybox_image(programs=PROGRAMS) as name:
        yield name


def endure(cordon, image, request, fault):
    scenario = FaultScenario(cordon, "--image", image)
    with relay_for(cordon) as relay:
        (cordon.state / "chores/docker-reaper").unlink()
        relay.on(request, fault, times=1)
        status = scenario.run()
        assert relay.seen(request)
        assert status == 0 or re.search("engine|container", scenario.done.stderr), scenario.done.stderr
        assert cordon("gc").returncode == 0
        assert leftovers(cordon, relay) == []
    return status


def test_each_fault_at_each_request(make_cordon, plain, image):
    """Some end only after a minute of silence, so they wait side by side, and first."""
    cases = [(request, name) for name in FAULTS for request in REQUESTS]
    cases = cases[: len(REQUESTS)] + sampled(cases[len(REQUESTS) :], 3)

    def attempt(case):
        return endure(make_cordon(plain.user, "docker"), image, case[0], FAULTS[case[1]])

    with ThreadPoolExecutor(len(REQUESTS) + 2) as pool:
        statuses = list(pool.map(attempt, cases))
    # Neither the reaper's list nor the wait for the removal is needed for the run.
    assert statuses[: len(REQUESTS)] == [125, 125, 0, 125, 125, 125, 125, 0]
    assert set(statuses[len(REQUESTS) :]) == {0, 125}
