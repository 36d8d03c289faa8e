"""Each allocation and each descriptor is refused in turn, and disks fill."""

import re
import subprocess

import pytest

from support.fault_scenario import FaultScenario, injecting, sampled, steps_in
from support.runner import REPOSITORY, unavailable

pytestmark = pytest.mark.timeout(400)

OPENING = [
    "openat",
    "openat2",
    "socket",
    "socketpair",
    "pipe2",
    "eventfd2",
    "epoll_create1",
    "inotify_init1",
    "pidfd_open",
    "accept4",
]
PAST_THE_LOADER = "fcntl(0, F_GETFD)"
CHANGES = "echo new > a; mkdir d; echo b > d/b; ln -s a l; rm gone"


@pytest.fixture(scope="session")
def failing_malloc(installation):
    library = installation / "failing_malloc.so"
    source = REPOSITORY / "tests/programs/failing_malloc.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-fno-builtin", source, "-o", library], check=True)
    return library


@pytest.fixture(params=["allocation", "descriptor"])
def shortages(request, failing_malloc):
    """Gives a wrapper for each shortage that an action can meet. The action takes a wrapper, and gives its stderr."""

    def allocations(cordon, action):
        def failing(number):
            return ["env", f"LD_PRELOAD={failing_malloc}", f"FAIL_ALLOCATION={number}"]

        count = int(re.search(r"allocations: (\d+)", action(*failing(0)))[1])
        return [failing(number) for number in range(1, count + 1)]

    def descriptors(cordon, action):
        trace = cordon.root / "trace"
        action("strace", "-o", trace)
        return [injecting(trace, *step, "error=EMFILE") for step in steps_in(trace, OPENING, PAST_THE_LOADER)]

    return allocations if request.param == "allocation" else descriptors


@pytest.mark.parametrize(("backend", "user"), [("native", "root"), ("docker", "ordinary")], indirect=["user"])
def test_a_run_is_whole_or_refused(make_cordon, user, backend, shortages):
    scenario = FaultScenario(make_cordon(user, backend))

    def action(*wrapper):
        scenario.run(*wrapper)
        return scenario.done.stderr

    # Enough refusals to show that the faults bite. How many fall among every seventh step depends on their order.
    stride, least = (7, 3) if backend == "docker" else (1, 6)
    wrappers = sampled(shortages(scenario.cordon, action), stride)
    assert [scenario.run(*wrapper) for wrapper in wrappers].count(125) >= least
    scenario.assert_nothing_is_left()


def test_a_stage_loses_nothing(plain, shortages):
    def contents():
        return {str(path.relative_to(plain.workspace)): path.is_file() and path.read_text() for path in everything()}

    def everything():
        return plain.workspace.rglob("*")

    def stage():
        plain.host("rm", "-rf", "d", "l", check=True)
        plain.write("a", "old\n")
        plain.write("gone", "old\n")
        plain("run", "--stage", "s", "-c", CHANGES, check=True)

    def attempt(*wrapper):
        done = plain.host(*wrapper, plain.program, *verb)
        assert done.returncode == 0 or (done.returncode == 125 and "cordon: " in done.stderr), (wrapper, done.stderr)
        assert done.returncode or verb[0] != "diff" or done.stdout == patch, wrapper
        if verb[0] == "apply" or plain("diff", "s").stdout != patch:
            plain("apply", "s")
            assert contents() == {"a": "new\n", "d": False, "d/b": "b\n", "l": "new\n"}, (wrapper, done.stderr)
            assert verb[0] == "apply", wrapper
            stage()
        return done.stderr

    stage()
    patch = plain("diff", "s", check=True).stdout
    for verb in [["diff", "s"], ["apply", "s"], ["run", "--stage", "s", "--", "true"]]:
        wrappers = shortages(plain, attempt)
        assert len(wrappers) > 10, verb
        for wrapper in sampled(wrappers, 2):
            attempt(*wrapper)


def test_a_program_gives_its_result_or_a_cause(plain, shortages):
    plain.write("a.py", "async def main():\n await cordon.stash.put('k', [1])\n return await cordon.stash.get('k')")

    def attempt(*wrapper):
        done = plain.host(*wrapper, plain.program, "code", "--backend", "native", "a.py")
        is_explained = done.returncode in {1, 125} and done.stderr and not done.stdout
        assert (done.returncode, done.stdout) == (0, "[1]\n") or is_explained, (wrapper, done)
        return done.stderr

    for wrapper in shortages(plain, attempt):
        attempt(*wrapper)


def on_a_small_disk(cordon, script):
    """`fill` leaves no room in $DISK, and `free` makes room again."""
    if cordon.user.uid != 0:
        unavailable("mounting a small disk needs root")
    prelude = """mount -t tmpfs -o size=2m tmpfs "$DISK"
        fill() { cat /dev/zero > "$DISK/filler" 2>/dev/null; }; free() { rm "$DISK/filler"; }
    """
    env = {"DISK": cordon.folder(cordon.root / "disk"), "CORDON": cordon.program}
    return cordon.host("unshare", "--mount", "sh", "-c", prelude + script, env=env)


def test_a_full_disk_under_a_stage_keeps_what_was_staged(plain):
    plain.write("a", "old\n")
    script = """export XDG_STATE_HOME=$DISK/state
        $CORDON run --stage s -c 'echo first > a'
        fill; $CORDON run --stage s -c 'echo second > b'; echo "before: $?"; free
        $CORDON run --stage s -c 'echo third > c; cat /dev/zero > big'; echo "during: $?"
        $CORDON diff s --stat | cut -d'|' -f1
        $CORDON apply s; echo "apply: $?"; mount -o remount,size=9m $DISK; $CORDON apply s; cat a c"""
    done = on_a_small_disk(plain, script)
    assert re.fullmatch(r"before: 125\nduring: 1\n.*a .*big .*c .*apply: (0|125)\nfirst\nthird\n", done.stdout, re.S), (
        done
    )
    assert done.stderr.count("No space left") >= 2


def test_a_full_disk_under_the_report_is_an_error_and_the_command_runs_once(plain):
    run = "$CORDON build --report $DISK/report -c 'echo ran >> count'; echo $?"
    done = on_a_small_disk(plain, f"fill; {run}; free; {run}; grep -c exited $DISK/report")
    assert (done.stdout, (plain.workspace / "count").read_text()) == ("125\n0\n1\n", "ran\nran\n")
    assert "cannot write the report" in done.stderr and "No space left" in done.stderr
