"""What is tried again, what never is, and that no fault of the engine runs a command twice."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from support.engine import created, leftovers, relay_for
from support.leftovers import eventually
from support.relay import ATTACH, CREATE, INFO, PING, START, answer, hang_up, lose_reply, rewrite, stall

COUNT_RUNS = ["-c", "echo ran >> count"]
BUSY = answer(500, {"message": "device or resource busy"})

# name: (request, action, how many times it strikes, attempts needed)
PASSING_FAULTS = {
    "no answer": (PING, hang_up, 1, 2),
    "info fails": (INFO, BUSY, 1, 2),
    "create fails twice": (CREATE, BUSY, 2, 3),
    "reply to create is lost": (CREATE, lose_reply, 1, 2),
    "attach breaks": (ATTACH, hang_up, 1, 2),
    "start fails": (START, BUSY, 1, 2),
    "start never arrives": (START, hang_up, 1, 2),
    "reply to start is lost": (START, lose_reply, 1, 2),
}


@pytest.fixture
def fresh(make_cordon, plain):
    """Makes a cordon with a relay of its own. A first run keeps the import and the reaper clear of the faults."""
    with ExitStack() as stack:

        def make():
            cordon = make_cordon(plain.user, "docker")
            cordon.run("--", "true", check=True)
            return cordon, stack.enter_context(relay_for(cordon))

        yield make


def test_passing_faults_are_retried_and_the_command_runs_once(fresh):
    """The cases wait side by side, since each takes seconds."""
    cases = {name: fresh() for name in [*PASSING_FAULTS, "lasting", "absent"]}
    cordons = {name: cordon for name, (cordon, _) in cases.items()}
    for name, (request, action, times, _) in PASSING_FAULTS.items():
        cases[name][1].on(request, action, times)
    cases["lasting"][1].on(START, BUSY)
    cordons["absent"].env["DOCKER_HOST"] = f"unix://{cordons['absent'].root}/absent.sock"

    with ThreadPoolExecutor(len(cordons)) as pool:
        results = pool.map(lambda cordon: cordon.report(*COUNT_RUNS, verb="build"), cordons.values())
        reports = dict(zip(cordons, results, strict=True))

    for name, (*_, attempts) in PASSING_FAULTS.items():
        assert (reports[name]["exit_code"], reports[name]["attempts"]) == (0, attempts), (name, reports[name])
        assert (cordons[name].workspace / "count").read_text() == "ran\n", name
    for name, cause in {"lasting": "resource busy", "absent": "absent.sock does not answer"}.items():
        assert reports[name]["attempts"] == 3
        assert reports[name]["error"]["retryable"]
        assert cause in reports[name]["error"]["message"]
        assert not (cordons[name].workspace / "count").exists()
    assert len(created(cases["lasting"][1])) == 3
    assert {name: left for name, case in cases.items() if (left := leftovers(*case))} == {}


def test_lasting_failures_are_not_retried(fresh):
    cordon, relay = fresh()
    for arguments, code, cause in [
        (["--image", "cordon-absent", "--pull", "never"], "not_found", "cordon-absent"),
        (["--image", "cordon-a:"], "invalid", "not the name of an image"),
        (["--runtime", "absent"], "engine", "runtime"),
    ]:
        report = cordon.report(*arguments, "--", "true")
        assert (report["attempts"], report["error"]["code"], report["error"]["retryable"]) == (1, code, False)
        assert cause in report["error"]["message"]

    assert cordon.report("-c", "exit 1")["attempts"] == 1
    timed_out = cordon.report("--timeout", "100ms", "--", "sleep", "60")
    assert (timed_out["outcome"], timed_out["attempts"]) == ("timeout", 1)

    relay.on(START, answer(500, {"message": "OCI runtime create failed: not a directory"}))
    assert cordon.report("--", "true")["attempts"] == 1
    assert leftovers(cordon, relay) == []


def test_a_container_that_dies_at_once_shows_its_last_words(fresh):
    cordon, relay = fresh()
    dying = ["/bin/sh", "-c", "echo last words >&2; exit 3"]
    relay.on(CREATE, rewrite(lambda spec: spec.update(Entrypoint=dying)))
    report = cordon.report("--", "true")
    assert report["error"]["message"].endswith("before cordon-init connected: last words")
    assert report["attempts"] == 1
    assert leftovers(cordon, relay) == []


def test_ctrl_c_while_the_engine_is_silent_leaves_nothing(fresh):
    cordon, relay = fresh()
    relay.on(ATTACH, stall)
    with cordon.start("--json", *COUNT_RUNS, verb="build") as run:
        eventually(lambda: relay.seen(ATTACH))
        run.send_signal(signal.SIGINT)
        assert json.loads(run.communicate(timeout=20)[0])["outcome"] == "cancelled"
    assert not (cordon.workspace / "count").exists()
    assert leftovers(cordon, relay) == []


def test_what_a_code_workers_sandbox_says_at_its_close_is_heard(fresh):
    cordon, relay = fresh()
    cordon.write("program.py", "async def main():\n    return 7\n")
    run = lambda: cordon("code", "--backend", "docker", "program.py", check=True)  # noqa: E731
    assert "remains" not in run().stderr
    relay.on(r"POST .*/wait|DELETE .*/containers/", BUSY)
    assert "`cordon gc` removes it" in run().stderr


def test_a_refusal_that_both_backends_share_is_said_once(plain):
    options = ["--strict", "--memory", "0", "--cpus", "0", "--pids", "0", "--allow", "example.test"]
    done = plain("run", *options, "--upstream-proxy", "http://127.0.0.1:9", "--", "true")
    assert (done.returncode, done.stderr.count("--strict: the guarantee")) == (125, 1), done.stderr
