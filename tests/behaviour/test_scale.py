"""Many commands on one thread, and many sandboxes in one process."""

import subprocess

import pytest

from support.python import script
from support.runner import REPOSITORY

COUNTING = """
        import resource
        def threads():
            return len(os.listdir("/proc/self/task")) - threading.active_count()
        def descriptors():
            paths = list(pathlib.Path("/proc/self/fd").iterdir())
            return sorted(os.readlink(path) for path in paths if path.is_symlink())
        def opened(**options):
            return cordon.Sandbox(policy="workspace-write", backend="native", **options)
"""


@pytest.fixture(scope="session")
def driver(installation):
    program = installation / "bin/exec"
    source = REPOSITORY / "tests/programs/exec.c"
    libraries = [f"-L{installation}/lib", f"-Wl,-rpath,{installation}/lib", "-lcordon"]
    subprocess.run(["cc", f"-I{REPOSITORY}/include", source, "-o", program, *libraries], check=True)
    return program


@pytest.mark.parametrize("kind", ["one-shot", "long-lived", "attached"])
@pytest.mark.parametrize("plain", [("native", "ordinary"), ("docker", "root")], indirect=True, ids="-".join)
def test_one_poll_loop_drives_input_output_time_outs_and_cancelling(plain, driver, kind):
    if kind == "attached":
        plain("start", "driven", "--backend", plain.backend, "--cpu-time", "1", check=True)
    try:
        done = plain.host(driver, kind, plain.backend)
        assert done.returncode == 0, done.stderr
    finally:
        plain("stop", "driven")


def test_150_guarded_sandboxes_share_threads_and_inotify_and_leave_nothing(plain):
    plain.host("git", "init", "-q", check=True)
    script(
        plain,
        COUNTING
        + """
        resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
        before = descriptors()
        boxes = [opened() for _ in range(150)]
        assert descriptors().count("anon_inode:inotify") == 1
        assert 1 <= threads() <= 16
        assert all(box.run("true").ok for box in boxes)

        # The host's save takes the mount off the file, and each guard must put it back.
        pathlib.Path("config").write_text(pathlib.Path(".git/config").read_text() + "# saved\\n")
        os.rename("config", ".git/config")
        assert all(box.run("grep -q saved .git/config && ! echo >> .git/config && echo > free").ok for box in boxes)
        for box in boxes:
            box.close()
        assert descriptors() == before, descriptors()
        # A thread that has been joined stays listed for a moment.
        while threads():
            time.sleep(0.01)
    """,
    )


def test_a_forked_child_opens_a_guarded_sandbox_of_its_own(plain):
    plain.host("git", "init", "-q", check=True)
    script(
        plain,
        COUNTING
        + """
        with opened() as parents:
            assert asyncio.run(cordon.AsyncSandbox.wrap(parents).run("true")).ok
            if (child := os.fork()) == 0:
                with opened(protect="guarded") as box:
                    assert asyncio.run(cordon.AsyncSandbox.wrap(box).run("true")).ok
                    box.run("for i in $(seq 2000); do echo x > guarded; sleep 0.01; done")
                    os._exit(7 if "guarded" in box.shutdown().error.message else 1)
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
            assert parents.run("true").ok
    """,
    )


def test_running_out_of_descriptors_is_retryable_and_closing_a_sandbox_mends_it(plain):
    script(
        plain,
        COUNTING
        + """
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        boxes = []
        with raises(cordon.Error) as caught:
            for _ in range(128):
                boxes.append(opened(retries=0))
        assert "too many open files" in caught[0].message.lower() and caught[0].retryable, caught
        boxes.pop().close()
        boxes.append(opened(retries=0))
        boxes.pop(0).close()
        assert boxes[-1].run("true").ok
    """,
    )
