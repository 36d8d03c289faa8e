"""Nothing of a run remains, and nothing of a live run, or of someone else's, is removed."""

import json
import secrets
import shutil
import signal
import subprocess
import time

import pytest

from support.engine import created, docker_cli, inspect, leftovers, relay_for
from support.leftovers import eventually
from support.relay import CREATE, START, stall

WAIT_FOR_INPUT = ["-c", "echo ready; read line; echo $line"]


@pytest.fixture
def relay(docker):
    with relay_for(docker) as relay:
        yield relay


def start_waiting(cordon):
    run = cordon.start(*WAIT_FOR_INPUT, stdin=subprocess.PIPE)
    assert run.stdout.readline() == "ready\n"
    return run


def crash_before_start(cordon, relay):
    """Returns the name of the container that is left."""
    before = len(relay.seen(START))
    relay.on(START, stall, times=1)
    with cordon.start("--", "true") as run:
        eventually(lambda: len(relay.seen(START)) > before)
        run.kill()
    name = created(relay)[-1]
    assert inspect(name)["State"]["Status"] == "created"
    return name


def test_nothing_remains_however_a_run_ends(docker, relay):
    for arguments, status in [
        (["--", "true"], 0),
        (["--", "absent"], 127),
        (["--timeout=100ms", "--", "sleep", "9"], 124),
    ]:
        assert docker.run(*arguments).returncode == status
        assert leftovers(docker, relay) == []
    with start_waiting(docker) as run:
        assert leftovers(docker, relay) != []
        run.send_signal(signal.SIGINT)
        assert run.wait(20) == 130
    assert leftovers(docker, relay) == []


def test_the_container_goes_when_its_caller_is_killed(docker, relay):
    with docker.start("-c", "echo ready; sleep 60") as run:
        assert run.stdout.readline() == "ready\n"
        [name] = created(relay)
        assert inspect(name)["State"]["Running"]
        run.kill()
    eventually(lambda: not inspect(name), seconds=5)
    docker("gc", check=True)
    assert leftovers(docker, relay) == []


def test_gc_removes_only_what_its_own_dead_runs_left(docker, relay):
    with start_waiting(docker) as live:
        orphan = crash_before_start(docker, relay)
        spec = json.loads(relay.seen(CREATE)[-1].body)
        strangers = []
        try:
            for differing in ["cordon.user", "cordon.machine", "cordon.state"]:
                labels = spec["Labels"] | {differing: "other"}
                strangers.append(f"cordon-test-{secrets.token_hex(6)}")
                options = [f"--label={name}={value}" for name, value in labels.items()]
                docker_cli("create", "--name", strangers[-1], *options, spec["Image"], "true")
            docker("gc", check=True)
            assert not inspect(orphan)
            assert all(inspect(name) for name in strangers)
        finally:
            docker_cli("rm", *strangers)

        shutil.rmtree(docker.state)
        docker("gc", check=True)
        assert live.communicate("still here\n", timeout=20)[0] == "still here\n"
    assert leftovers(docker, relay) == []


def test_later_runs_reap_old_orphans_at_the_interval(docker, relay):
    orphan = crash_before_start(docker, relay)
    due = {"SANDBOX_REAPER_INTERVAL_SECS": "1"}
    old = {"SANDBOX_ORPHAN_THRESHOLD_SECS": "1"}
    time.sleep(1.1)
    for not_enough in [old, due]:
        docker.run("--", "true", env=not_enough, check=True)
        assert inspect(orphan)
    eventually(lambda: docker.run("--", "true", env=due | old, check=True) and not inspect(orphan))
    assert leftovers(docker, relay) == []
