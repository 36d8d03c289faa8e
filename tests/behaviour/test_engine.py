"""Finding an engine, agreeing with it, and not taking its word for the walls."""

import hashlib
import json
import os
import re
import subprocess

import pytest

from support.engine import created, docker_cli, inspect, leftovers, relay_for
from support.leftovers import eventually
from support.relay import CREATE, INFO, PING, Request, answer, forward, reply, rewrite
from support.runner import ORDINARY_UID, User, unavailable


@pytest.fixture
def once(make_cordon, plain):
    return make_cordon(plain.user, "docker")


@pytest.fixture
def relay(once):
    with relay_for(once) as relay:
        yield relay


def test_a_context_is_used_unless_docker_host_is_set(once, relay):
    meta = {"Name": "my engine", "Endpoints": {"docker": {"Host": relay.env["DOCKER_HOST"]}}}
    folder = hashlib.sha256(b"my engine").hexdigest()
    once.write(once.home / f".docker/contexts/meta/{folder}/meta.json", json.dumps(meta))
    once.run("--", "true", env={"DOCKER_HOST": None, "DOCKER_CONTEXT": "my engine"}, check=True)
    once.write(once.home / ".docker/config.json", json.dumps({"currentContext": "my engine"}))
    once.run("--", "true", env={"DOCKER_HOST": None}, check=True)
    once.run("--", "true", env={"DOCKER_CONTEXT": "absent"}, check=True)
    assert len(created(relay)) == 3


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ({"DOCKER_HOST": "tcp://127.0.0.1:1"}, "an image is required"),
        ({"DOCKER_HOST": "ssh://127.0.0.1:1"}, "an image is required"),
        ({"DOCKER_HOST": "nonsense"}, "not an engine's address"),
        ({"DOCKER_HOST": "unix:///" + "x" * 200}, "too long"),
        ({"DOCKER_HOST": None, "DOCKER_CONTEXT": "absent"}, '"absent" does not exist'),
    ],
)
def test_a_bad_address_is_refused_at_once(once, env, cause):
    report = once.report("--", "true", env=env)
    assert cause in report["error"]["message"]
    assert report["error"]["hint"]
    assert report["attempts"] == 1


def test_a_denied_socket_is_named_with_the_remedy(make_cordon):
    cordon = make_cordon(
        User(os.geteuid(), os.getegid()) if os.geteuid() else User(ORDINARY_UID, ORDINARY_UID), "docker"
    )
    with relay_for(cordon) as relay:
        cordon.run("--", "true", check=True)
        relay.path.chmod(0)
        report = cordon.report("--image", "cordon-absent", "--", "true")
    assert (report["error"]["code"], report["attempts"]) == ("denied", 1)
    assert str(relay.path) in report["error"]["message"]
    assert "group" in report["error"]["hint"]


@pytest.mark.parametrize(("lowest", "highest"), [(12, 41), (44, 52)])
def test_the_api_version_is_negotiated(once, relay, lowest, highest):
    def serve_range(request, client):
        version = re.search(r" /v1\.(\d+)/", request.line)
        if not version or not lowest <= int(version[1]) <= highest:
            client.sendall(reply(400, {"message": "unsupported client version"}))
        else:
            forward(Request(request.line.replace(version[0], " /"), request.headers, request.body), client)

    relay.on(PING, answer(200, b"OK", Api_Version=f"1.{highest}"))
    relay.on("", serve_range)
    assert once.run("--", "echo", "agreed").stdout == "agreed\n"
    assert leftovers(once, relay) == []


def test_podman_and_other_runtimes_are_asked_in_their_own_terms(make_cordon):
    once = make_cordon(User(os.geteuid() or ORDINARY_UID, os.getegid() or ORDINARY_UID), "docker")
    with relay_for(once) as relay:
        relay.on(CREATE, answer(400, {"message": "seen"}))
        once.run("--", "true")
        relay.on(PING, answer(200, b"OK", Api_Version="1.41", Server="Libpod/4.3.1 (linux)"))
        relay.on(INFO, answer(200, {"Rootless": True, "MemoryLimit": True, "PidsLimit": True}))
        once.run("--runtime", "runsc", "--", "true")
    usual, other = (json.loads(request.body) for request in relay.seen(CREATE))
    assert "uid=" in usual["HostConfig"]["Tmpfs"]["/tmp"] and usual["NetworkDisabled"]
    assert other["HostConfig"]["Tmpfs"]["/tmp"].endswith("mode=1777,U,notmpcopyup")
    assert (other["NetworkDisabled"], other["HostConfig"]["NetworkMode"], other["User"]) == (False, "none", "0:0")


def test_what_docker_exec_leaves_behind_does_not_hold_up_the_run(once, relay):
    with once.start("-c", "echo ready; read line", stdin=subprocess.PIPE) as run:
        assert run.stdout.readline() == "ready\n"
        docker_cli("exec", created(relay)[0], "/bin/sh", "-c", "sleep 60 > /dev/null 2>&1 &")
        assert run.communicate("\n", timeout=20) == ("", "") and run.returncode == 0
    assert leftovers(once, relay) == []


def test_too_old_an_engine_is_refused(once, relay):
    relay.on(PING, answer(200, b"OK", Api_Version="1.39"))
    assert "needs 1.40" in once.report("--", "true")["error"]["message"]


def test_a_warm_run_makes_four_requests_and_ignores_proxy_variables(once, relay):
    once.run("--", "true", check=True)
    relay.requests.clear()
    once.run("--no-network", "--", "true", env={"http_proxy": "http://127.0.0.1:1"}, check=True)
    steps = [request.line.partition("?")[0].rpartition("/")[2] for request in relay.requests]
    # What the engine can do is asked again when the hour turns.
    assert [step for step in steps if step != "info"] == ["_ping", "create", "attach", "start"]
    once.run("--", "true", check=True)
    assert len(relay.seen(INFO)) <= 1


def test_the_container_is_locked_down_and_holds_nothing_of_the_command(docker):
    line = "echo ready; read line # private-argument"
    with (
        relay_for(docker) as relay,
        docker.start("-e", "X=private-value", "-c", line, stdin=subprocess.PIPE) as run,
    ):
        assert run.stdout.readline() == "ready\n"
        [name] = created(relay)
        container = inspect(name)
        sockets = [path for path in docker.state.glob("runs/*/*/*") if path.is_socket()]
        run.communicate("\n", timeout=20)
    host = container["HostConfig"]
    assert name == "cordon-" + container["Config"]["Labels"]["cordon.id"]
    assert (host["AutoRemove"], host["ReadonlyRootfs"], host["Privileged"]) == (True, True, False)
    assert (host["NetworkMode"], host["CapDrop"], host["LogConfig"]["Type"]) == ("none", ["ALL"], "none")
    assert "private-" not in json.dumps(container)
    assert sockets == []


def test_privileges_are_given_up_without_the_engine_s_option_which_docker_from_snap_refuses(once, relay):
    options = []
    relay.on(CREATE, rewrite(lambda spec: options.extend(spec["HostConfig"]["SecurityOpt"])))
    done = once.run("-c", "grep -h NoNewPrivs /proc/self/status /proc/1/task/*/status | sort -u")
    assert done.stdout == "NoNewPrivs:\t1\n"
    assert options and not any("no-new-privileges" in each for each in options)


def uncap_tmp(host):
    host["Tmpfs"]["/tmp"] = "exec"


def make_binds_writable(host):
    for mount in host["Mounts"]:
        mount["ReadOnly"] = mount["ReadOnly"] and not mount["Target"].endswith("/workspace")


DROPS = {
    "memory limit was not applied": lambda host: host.update(Memory=0, MemorySwap=0),
    "CPU limit was not applied": lambda host: host.pop("NanoCpus"),
    "CPU shares limit was not applied": lambda host: host.pop("CpuShares"),
    "process limit was not applied": lambda host: host.update(PidsLimit=4000),
    "size limit of /tmp was not applied": uncap_tmp,
    "workspace writable": make_binds_writable,
    "left / writable": lambda host: host.pop("ReadonlyRootfs"),
}


def test_a_wall_that_the_engine_drops_in_silence_refuses_the_run(once, relay):
    arguments = ["--cpus=0.5", "--cpu-shares=256", "--memory=100M", "--tmp-size=10M", "--", "echo", "ran"]
    assert once.run(*arguments).stdout == "ran\n"
    for cause, drop in DROPS.items():
        relay.rules.clear()
        relay.on(CREATE, rewrite(lambda spec, drop=drop: drop(spec["HostConfig"])))
        done = once.run(*arguments)
        assert (done.returncode, done.stdout) == (125, "")
        assert cause in done.stderr
    assert leftovers(once, relay) == []


def test_long_and_odd_paths_and_a_strict_umask_work(docker):
    state = docker.folder(docker.root / ("long, odd: é" * 15))
    workspace = docker.folder(docker.root / 'a b:c,d="é"\\')
    line = "echo x > f; cat f; whoami > /dev/null"
    done = docker.build("-c", line, cwd=workspace, env={"XDG_STATE_HOME": state}, umask=0o077)
    assert (done.returncode, done.stdout, done.stderr) == (0, "x\n", "")
    assert (workspace / "f").exists()


def test_a_path_that_is_not_utf8_is_refused(once):
    done = once.run("--", "true", cwd=once.folder(os.fsdecode(b"caf\xe9")))
    assert done.returncode == 125
    assert "not UTF-8" in done.stderr


def test_a_mount_below_a_read_only_folder_is_seen_and_read_only(once):
    below = once.folder("sub mount")
    if subprocess.run(["mount", "-t", "tmpfs", "cordon-test", below], capture_output=True, check=False).returncode:
        unavailable("the tests may not mount")
    try:
        once.write(below / "f", "seen\n")
        line = "cat sub*/f; touch 'sub mount/new'"
        done = once.run("-c", line)
        assert done.stdout == "seen\n"
        assert "Read-only file system" in done.stderr
        once.build("-c", line, check=True)
        assert (below / "new").exists()
    finally:
        subprocess.run(["umount", "--lazy", below], check=True)


def test_a_host_without_etc_hostname_needs_no_image(once, relay):
    """cordon sees the stand-in for /etc through a mount namespace, and the engine through the relay."""
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True, check=False).returncode:
        unavailable("the tests may not mount")
    etc = once.root / "etc"
    for name in ["passwd", "group", "hosts", "resolv.conf", "plain", "folder/below"]:
        once.write(etc / name, f"{name}\n")
    once.write(etc / "private", "private\n", mode=0o600)
    (etc / "link").symlink_to("folder/below")

    def redirect(body):
        for mount in body["HostConfig"]["Mounts"]:
            if re.match("/etc(/|$)", mount["Source"]):
                mount["Source"] = f"{once.root}{mount['Source']}"

    relay.on(CREATE, rewrite(redirect))
    within = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc && exec "$@"', etc]
    line = "cd /etc; cat plain link private; for f in new plain folder/new; do touch $f && echo $f; done"
    done = once.host(*within, once.program, "run", "--backend", "docker", "-c", line)
    assert done.stdout == "plain\nfolder/below\n", done.stderr
    assert done.stderr.count("Read-only file system") == 3


def test_the_engines_own_folders_are_not_scratch_space(docker):
    line = "for f in /dev/f /sys/fs/cgroup/f /dev/shm/f /dev/null; do echo > $f && echo $f; done"
    assert docker.run("-c", line).stdout.split() == ["/dev/shm/f", "/dev/null"]


@pytest.mark.parametrize(("first", "outcome"), [("true", "failed"), ("head -c 64M /dev/zero | tail", "out_of_memory")])
def test_a_memory_kill_is_still_known_when_the_whole_container_has_died(once, relay, first, outcome):
    with once.start("--json", "--memory=20M", "-c", f"{first}; touch ready; sleep 60", verb="build") as run:
        eventually((once.workspace / "ready").exists)
        docker_cli("kill", *created(relay))
        assert json.loads(run.communicate(timeout=30)[0])["outcome"] == outcome
    assert leftovers(once, relay) == []


def test_with_no_engine_at_all_the_run_is_refused_at_once_and_gc_works(once):
    without_engine = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs cordon-test /run && exec "$@"', "sh"]
    if once.host(*without_engine, "true").returncode:
        unavailable("the tests may not mount")
    env = {"DOCKER_HOST": None}
    done = once.host(*without_engine, once.program, "run", "--backend=docker", "--json", "--", "true", env=env)
    report = json.loads(done.stdout)
    assert (done.returncode, report["attempts"], report["error"]["message"]) == (125, 1, "no Docker engine was found")
    once.host(*without_engine, once.program, "gc", env=env, check=True)
