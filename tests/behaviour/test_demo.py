import shutil

from support.runner import REPOSITORY


def run_demo(cordon, program, **env):
    """From a copy, which an ordinary user can reach wherever the checkout lies."""
    for folder in ["scripts", "examples/hello"]:
        shutil.copytree(REPOSITORY / folder, cordon.workspace / folder)
    scratch = cordon.folder(cordon.root / "tmp")
    done = cordon.host("scripts/demo.sh", program, env={"TMPDIR": scratch, **env}, timeout=110)
    assert list(scratch.iterdir()) == []
    return done


def test_the_demo_shows_every_step(docker):
    done = run_demo(docker, docker.program)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert done.stdout.count("4 of 4 greetings are right") == 2
    assert done.stdout.endswith("Every step did what it should, on: native docker.\n")


def test_the_demo_needs_no_engine(plain):
    done = run_demo(plain, plain.program, DOCKER_HOST=f"unix://{plain.root}/absent.sock")
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert "[docker] Skipped" in done.stdout and "absent.sock" in done.stdout
    assert done.stdout.endswith("Every step did what it should, on: native.\n")


def test_the_demo_fails_when_no_backend_starts(plain):
    done = run_demo(plain, "/bin/false")
    assert done.returncode == 1
    assert "no backend works" in done.stderr


def test_the_demo_fails_when_there_is_no_sandbox(plain):
    unconfined = plain.write(
        "unconfined", '#!/bin/sh\nuntil [ "$1" = -- ]; do shift; done\nshift\nexec "$@"\n', mode=0o755
    )
    done = run_demo(plain, unconfined)
    assert done.returncode == 1
    assert "FAILED" in done.stderr
    assert done.stdout.splitlines()[-1].endswith("touch ../outside.txt")
