"""cordon-init as a pod's PID 1. In the first tests, unshare and nsenter stand in for the runtime."""

import contextlib
import struct
import subprocess
import time
from pathlib import Path

import pytest

from support.leftovers import eventually
from support.named import started
from support.runner import BUILD

INIT = BUILD / "libexec/cordon/cordon-init"
CONFIG_MAP_LIMIT = 1 << 20
ROOM = 32 << 10
HELLO = 64
BEAT = struct.pack(">III", 9, 0, 0)
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0}
FIND_RELAY = "for p in /proc/[0-9]*; do grep -qa 'cordon-ini[t].relay' $p/cmdline 2>/dev/null && relay=$p; done"
full = pytest.mark.kubernetes_full


def test_cordon_init_fits_a_config_map_with_room_to_spare():
    listing = subprocess.run(["readelf", "-lW", INIT], capture_output=True, text=True, check=True).stdout
    segments = [line.split() for line in listing.splitlines() if line.split()[:1] == ["LOAD"]]
    assert max(int(each[1], 16) + int(each[4], 16) for each in segments) + ROOM <= CONFIG_MAP_LIMIT


@contextlib.contextmanager
def ending(*argv):
    with subprocess.Popen(argv, **PIPES) as process:
        try:
            yield process
        finally:
            process.kill()


def pod(seconds):
    spaces = ["--map-root-user", "--pid", "--net", "--mount-proc", "--kill-child"]
    return ending("unshare", *spaces, INIT, "pod", str(seconds))


def relay_into(process):
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
    eventually(children.read_text)
    spaces = [f"--{name}=/proc/{process.pid}/ns/{name}" for name in ["user", "net"]]
    spaces.append(f"--pid=/proc/{process.pid}/ns/pid_for_children")
    # As a parent, nsenter would stop when the relay is stopped, and then never reap it.
    return ending("nsenter", *spaces, "--preserve-credentials", "--no-fork", "sh", "-c", '"$0" relay; exit', INIT)


def await_greeting(relay):
    kind, _, _, _, message = struct.unpack_from(">5I", relay.stdout.read(4096))
    assert (kind, message) == (0, HELLO)


def test_the_link_runs_on_the_relays_streams_and_the_pod_ends_with_it():
    with pod(600) as process, relay_into(process) as relay:
        await_greeting(relay)
        relay.stdin.close()
        assert (*process.communicate(timeout=60), process.returncode) == (b"", b"", 0)


def test_a_pod_to_which_no_caller_comes_ends():
    with pod(1) as process:
        assert (process.communicate(timeout=60)[1], process.returncode) == (b"cordon-init: no caller came\n", 125)


@full
def test_heartbeats_keep_a_pod_and_silence_ends_it_and_it_takes_no_second_relay():
    with pod(3) as process, relay_into(process) as relay:
        await_greeting(relay)
        # The second relay tries for longer than the pod's patience.
        with relay_into(process) as second:
            while second.poll() is None:
                relay.stdin.write(BEAT)
                time.sleep(0.1)
            assert (second.stdout.read(), second.returncode) == (b"", 125)
            assert b"takes no link" in second.stderr.read()
        assert process.poll() is None
        assert process.wait(timeout=60) == 0


@full
@pytest.mark.parametrize("kube_namespace", [None, "restricted"], indirect=True)
def test_a_command_can_neither_read_the_link_nor_end_it(kubernetes):
    script = f"""{FIND_RELAY}; test -n "$relay" && echo found
        for p in /proc/1 $relay; do
            for f in fd/0 fd/1 fd/3 fd/4 fd/5 mem; do (: <$p/$f) 2>/dev/null && echo $p/$f; done
        done
        (: </proc/$$/fd/0) && echo own
        kill -TERM -1; sleep 0.5; test -e $relay/fd && echo alive; kill -STOP -1; echo kept >made"""
    done = kubernetes.build("sh", "-c", script)
    assert (done.stdout, done.returncode) == ("found\nown\nalive\n", 0), done.stderr
    assert (kubernetes.workspace / "made").read_text() == "kept\n"


@full
def test_a_time_out_spares_the_link_and_the_work(kubernetes):
    report = kubernetes.report("--timeout", "2s", "sh", "-c", "echo kept >made; sleep 600 & sleep 600", verb="build")
    assert report["outcome"] == "timeout", report
    assert (kubernetes.workspace / "made").read_text() == "kept\n"


@full
def test_a_paused_sandbox_goes_on_and_the_nodes_log_stays_empty(kubernetes):
    with started(kubernetes) as run:
        assert run("sh", "-c", "echo out; echo err >&2").stdout == "out\n"
        kubernetes("pause", "dev", check=True)
        kubernetes("resume", "dev", check=True)
        assert run("echo", "again").stdout == "again\n"
        [name] = [each["metadata"]["name"] for each in kubernetes.namespace.pods()]
        assert kubernetes.namespace.kubectl("logs", "--all-containers", name).stdout == ""
