"""The caller, the proxy and cordon-init are killed before each system call by which they change anything."""

import contextlib
import re
import secrets
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.fault_scenario import EFFECTS, FaultScenario, injecting, sampled, steps_in
from support.leftovers import eventually, processes_with

pytestmark = pytest.mark.timeout(400)

SERVING = ["recvmsg", "sendmsg", "landlock_restrict_self", "seccomp"]
BUILDING = ["clone3", "unshare", "mount", "move_mount", "pivot_root", "setns", "capset", "bind"]


@pytest.fixture(params=["native", "docker"])
def scenario(request, make_cordon, plain):
    return FaultScenario(make_cordon(plain.user, request.param))


def test_killing_the_caller(scenario):
    trace = scenario.cordon.root / "trace"
    scenario.run("strace", "-o", trace)
    cgroups, statuses = [], []
    for step in sampled(steps_in(trace, EFFECTS), 5 if scenario.cordon.backend == "docker" else 1):
        statuses.append(scenario.run(*injecting(trace, *step, "signal=KILL"), killed=[-9]))
        cgroups += re.findall(r'mkdir\("(/sys/fs/cgroup/[^"]+)"', trace.read_text())
    assert statuses.count(-9) > 10
    scenario.assert_nothing_is_left(cgroups)


def wrap(cordon, helper):
    """Gives a function that puts a script in the helper's place. In a container it sees only the workspace."""
    folder = shutil.copytree(cordon.installation / "libexec/cordon", cordon.workspace / "helpers")
    (folder / helper).rename(folder / "real")
    cordon.env["CORDON_LIBEXEC"] = str(folder)
    return lambda before: cordon.write(folder / helper, f'#!/bin/sh\n{before} {folder}/real "$@"\n', 0o755)


def kill_at_each(scenario, names, run):
    """run takes strace's options, and gives cordon's status."""
    assert run("-e trace=none") == 0
    kills = 0
    for name in names:
        for when in sampled(range(1, 100), 2):
            if run(f"-e trace={name} -e inject={name}:signal=KILL:when={when}") == 0:
                break
            kills += 1
    assert kills >= 3
    del scenario.cordon.env["CORDON_LIBEXEC"]
    scenario.assert_nothing_is_left()


@pytest.mark.parametrize(
    ("scenario", "helper"),
    [("native", "cordon-proxy"), ("docker", "cordon-proxy"), ("native", "cordon-init")],
    indirect=["scenario"],
)
def test_killing_a_helper(scenario, helper):
    put_script = wrap(scenario.cordon, helper)

    def run(options):
        put_script(f"exec /usr/bin/strace -D -f -o /dev/null {options}")
        return scenario.run()

    kill_at_each(scenario, SERVING + (BUILDING if helper == "cordon-init" else []), run)


@pytest.mark.parametrize("scenario", ["docker"], indirect=True)
def test_killing_cordon_init_in_a_container(scenario):
    """It waits until strace, which stays outside, has hold of it."""
    word = f"cordon-test-{secrets.token_hex(6)}"
    go = scenario.cordon.workspace / "go"
    wait = f'until [ -e {go} ]; do sleep 0.01; done; shift; exec "$@"'
    wrap(scenario.cordon, "cordon-init")(f"exec sh -c '{wait}' - {word}")

    def first_process():
        return next((pid for pid in processes_with(word) if is_pid_1(pid)), None)

    def run(options):
        go.unlink(missing_ok=True)
        with ThreadPoolExecutor(1) as pool:
            status = pool.submit(scenario.run)
            argv = ["strace", "-o", "/dev/null", *options.split(), "-p", str(eventually(first_process))]
            with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True) as tracer:
                assert "attached" in tracer.stderr.readline()
                go.touch()
                return status.result()

    kill_at_each(scenario, ["connect", "sendmsg", "seccomp", "landlock_restrict_self"], run)


def is_pid_1(pid):
    with contextlib.suppress(OSError):
        return re.search(r"NSpid:.*\t1\n", Path(f"/proc/{pid}/status").read_text())
