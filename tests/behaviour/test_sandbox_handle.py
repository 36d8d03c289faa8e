"""A sandbox that stands between commands, through the C API."""

import json
import subprocess

import pytest

from support.engine import busybox_image
from support.runner import REPOSITORY


@pytest.fixture(scope="session")
def play(installation):
    program = installation / "bin/sandbox"
    source = REPOSITORY / "tests/programs/sandbox.c"
    libraries = [f"-L{installation}/lib", f"-Wl,-rpath,{installation}/lib", "-lcordon"]
    subprocess.run(["cc", "-pthread", f"-I{REPOSITORY}/include", source, "-o", program, *libraries], check=True)

    def run(cordon, scenarios, *options):
        if "SANDBOX_IMAGE" in cordon.env:
            options = (f"image={cordon.env['SANDBOX_IMAGE']}", *options)
        done = cordon.host(program, ",".join(scenarios), f"backend={cordon.backend}", *options)
        assert (done.returncode, done.stdout.split()) == (0, scenarios), done.stderr

    return run


def test_state_lasts_and_each_command_has_its_own_life(cordon, play):
    play(cordon, ["lasting", "ending", "threads", "files", "fifos", "closing"])


def test_a_memory_kill_ends_one_command(cordon, play):
    play(cordon, ["memory"], "memory=64M")


def test_each_command_has_its_own_network_events_and_audit_id(cordon, play):
    log = cordon.root / "audit.jsonl"
    play(cordon, ["network"], "allow=allowed.test", f"audit={log}")
    events = [json.loads(line) for line in log.read_text().splitlines()]
    starts = [event["run"] for event in events if event["event"] == "start"]
    denials = {event["host"]: event["run"] for event in events if event["event"] == "denial"}
    assert len(set(starts)) == 4
    assert [event["run"] for event in events if event["event"] == "end"] == starts
    assert [denials["first.test"], denials["second.test"]] == starts[:2]
    assert denials["third.test"] not in starts[:2]


def test_a_sandbox_that_has_ended_says_why(cordon, play):
    play(cordon, ["death"], "write=.", "protect=protected")


def test_files_travel_in_an_image_with_no_shell(docker, play):
    with busybox_image(programs=[]) as image:
        play(docker, ["files"], f"image={image}")
