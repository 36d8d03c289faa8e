"""A person works in the checkout while a sandbox is up. Their work stays, and the command gains nothing unnoticed."""

import json
import os
import random
import re
import time
from contextlib import contextmanager

import pytest

from conftest import BACKENDS
from support.named import started
from support.probes import attempt, paused
from support.runner import User

WRITABLE = ["--policy", "workspace-write"]
GIT = "git -c protocol.file.allow=always"
DATES = {"GIT_AUTHOR_DATE": "2020-01-01T00:00Z", "GIT_COMMITTER_DATE": "2020-01-01T00:00Z"}
HISTORY = """git init -qb main; mkdir .vscode; echo 1 > .vscode/settings.json; echo 1 > .pre-commit-config.yaml
    git add .; git commit -qm first; git switch -qc next; git rm -qr .vscode; echo 2 > .pre-commit-config.yaml
    git commit -qam second; git switch -q main; echo 0 > .envrc; git init -q --bare "$PWD.git"
"""
SPIN = "until [ -e stop ]; do :; done"


@pytest.fixture(params=BACKENDS)
def local(request, make_cordon, user):
    """A remote sandbox has copies of the files, and so no guard."""
    return make_cordon(user, request.param)


@pytest.fixture(params=["native", "docker"])
def either(request, make_cordon):
    """For what does not depend on the user."""
    return make_cordon(User(os.geteuid(), os.getegid()), request.param)


def shell(cordon, line, **options):
    return cordon.host("sh", "-ec", line, check=True, env=DATES, **options).stdout


def repository(cordon, path=None):
    path = cordon.folder(path or cordon.workspace)
    cordon.write(cordon.home / ".gitconfig", "[user]\nname = A\nemail = a@example.com\n")
    shell(cordon, HISTORY, cwd=path)
    return path


@contextmanager
def running(cordon, line):
    """Runs a line in the sandbox named dev until the block ends. Yields the process, which gets a `report`."""
    report = cordon.root / "report.json"
    argv = cordon.argv("exec", "dev", "--report", report, "-c", f"echo ready; {line}")
    with cordon.spawn(*argv) as process:
        try:
            assert process.stdout.readline() == "ready\n", process.stderr.read()
            yield process
        finally:
            cordon.write("stop", "")
            process.said = process.communicate(timeout=30)[1]
            (cordon.workspace / "stop").unlink()
    process.report = json.loads(report.read_text())


def planted(report):
    return {each["path"] for each in report["planted"]["files"]}


def writable(run, *paths):
    return {path for path in paths if run("-c", f": >> {path}").returncode == 0}


def moved_aside(cordon):
    return list(cordon.workspace.rglob("*.blocked-*"))


EVERYDAY = 'git remote add origin "$PWD.git"; git push -qu origin main; git config user.name x; git switch -q next'


def test_everyday_work_beside_an_idle_sandbox_goes_unremarked(local):
    repository(local)
    with started(local, *WRITABLE) as run:
        run("--", "true", check=True)
        shell(local, f"{EVERYDAY}; git config alias.mine '!true'; git config --unset no.such || true")
        done = run("-c", "git config branch.main.remote; git mine; cat .pre-commit-config.yaml")
        assert (done.returncode, done.stdout, done.stderr) == (0, "origin\n2\n", "")
        assert "could not change" not in local("logs", "dev").stdout
        paths = {".git/config", ".pre-commit-config.yaml"}
        assert writable(run, *paths) == (paths if local.backend == "docker" else set())
        guarantees = {each["name"]: each for each in json.loads(run("--json", "--", "true").stdout)["guarantees"]}
        assert ("only watched" in guarantees["git"]["mechanism"]) == (local.backend == "docker")
    assert not moved_aside(local)


def test_everyday_work_beside_a_busy_sandbox_stays_and_is_named(either):
    repository(either)
    with started(either, *WRITABLE), running(either, f"{SPIN}; git config branch.main.remote | grep -q origin") as busy:
        shell(either, f"{EVERYDAY}; git sparse-checkout set src")
    assert busy.returncode == 0, busy.said
    assert "remote.origin.url" in busy.said and "user.name" not in busy.said and "could not change" not in busy.said
    assert ".pre-commit-config.yaml" in planted(busy.report)
    assert shell(either, "git config user.name; cat .pre-commit-config.yaml") == "x\n2\n"
    assert not moved_aside(either)


def test_a_command_that_sleeps_is_not_blamed(either):
    repository(either)
    # The guard samples a sleeping command, and nothing shows when it has. So this tries ever longer waits.
    for wait in [0.3, 1, 3, 9]:
        with paused(either, then="git config core.editor") as run:
            time.sleep(wait)
            shell(either, f"git config core.editor mine-{wait}")
            time.sleep(wait)
        if run.returncode == 0:
            break
    assert (run.returncode, run.stdout, run.stderr) == (0, f"mine-{wait}\n", "")


def test_a_setting_that_runs_a_program_is_disabled_alone(local):
    """The command opens the host's draft, and writes to it once it has become the config."""
    repository(local)
    shell(local, "git config core.pager mine; cp .git/config .git/config.lock")
    plant = "printf '[core]\\nhooksPath = evil\\n' >&3"
    line = f"exec 3>> .git/config.lock; echo open; while [ -e .git/config.lock ]; do :; done; {plant}; sleep 15"
    with paused(local, then=line) as run:
        run.process.stdin.write("\n")
        run.process.stdin.flush()
        assert run.process.stdout.readline() == "open\n"
        shell(local, "printf '[user]\\nname = kept\\n' >> .git/config.lock; mv .git/config.lock .git/config")
    assert run.returncode == 125 and "core.hookspath" in run.stderr
    settings = shell(local, "git config --local --list")
    assert "user.name=kept" in settings and "core.pager=mine" in settings and "evil" not in settings
    assert ["hooksPath = evil" in path.read_text() for path in moved_aside(local)] == [True]


def test_no_write_of_the_hosts_is_lost_while_a_setting_is_disabled(either):
    repository(either)
    writes = "for n in $(seq 150); do git config user.key$n x; done"
    with started(either, *WRITABLE), running(either, SPIN) as busy:
        shell(either, f"git config core.pager suspect; {writes}")
    assert busy.returncode == 125 and "core.pager" in busy.said
    assert shell(either, "git config --local --list").count("user.key") == 150


def test_a_hidden_file_that_the_host_saves_is_covered_again_or_ends_the_sandbox(local):
    hidden = local.write(".env", "old")
    with started(local, *WRITABLE, "--hide", ".env") as run:
        local.write("draft", "new").rename(hidden)
        read = "grep . .env" if local.has_root_inside else "cat .env"  # to root, a hidden file may look empty
        done = run("-c", f"{read} || echo refused")
    if local.backend == "docker":
        assert (done.returncode, done.stdout) == (125, "") and "cannot be hidden again" in done.stderr
    else:
        assert (done.returncode, done.stdout) == (0, "refused\n")
    assert hidden.read_text() == "new"


@pytest.mark.parametrize(
    ("options", "path"),
    [("", ".git/hooks/x"), ("--protect .git", ".git/x"), ("--write .vscode --protect .vscode", ".vscode/x")],
)
def test_a_mounted_folder_that_the_host_makes_anew_is_still_protected(local, options, path):
    repository(local)
    with started(local, *WRITABLE, *options.split()) as run:
        shell(local, "rm -rf .git .vscode; git init -q; mkdir .vscode")
        if local.backend == "native":
            assert writable(run, path, "other") == {"other"}
        else:
            assert os.path.dirname(path) in planted(json.loads(run("--json", "-c", f"touch {path}").stdout))
    assert not moved_aside(local)


def test_a_hook_in_a_repository_that_the_host_makes_anew_during_a_build_is_refused_or_named(local):
    repository(local)
    with paused(local, then="echo x > other; echo x > .git/hooks/pre-push") as run:
        shell(local, "rm -rf .git; git init -q")
    assert (local.workspace / "other").exists(), run.stderr
    if (local.workspace / ".git/hooks/pre-push").exists():
        assert re.search("cordon: .*hooks", run.stderr)


def test_a_hidden_git_folder_that_the_host_makes_anew_is_hidden_again_or_ends_the_sandbox(local):
    repository(local)
    with started(local, *WRITABLE, "--hide", ".git") as run:
        shell(local, "rm -rf .git; git init -q")
        done = run("-c", "cat .git/HEAD || echo refused")
    assert (done.returncode, done.stdout) == ((0, "refused\n") if local.backend == "native" else (125, ""))


def test_what_the_host_adds_is_protected_too(local):
    repository(local)
    library = repository(local, local.root / "library")
    shell(local, f"{GIT} submodule -q add {library} lib; git commit -qm lib; git submodule -q deinit lib")
    shell(local, "rm -rf .git/modules .git/hooks")
    with started(local, *WRITABLE) as run:
        shell(local, f"{GIT} submodule -q update --init; git worktree add -q tree; mkdir .git/hooks mine; : > more")
        shell(local, "git config include.path ../more; git config core.hooksPath mine")
        paths = [".git/hooks/x", "mine/x", "more", "lib/.git", ".git/modules/lib/config", "tree/.git"]
        if local.backend == "native":
            assert writable(run, *paths, "lib/x", "tree/x") == {"lib/x", "tree/x"}
        else:
            report = json.loads(run("--json", "-c", "touch mine/x; echo '[a] b' > more").stdout)
            assert {"mine", "more"} <= planted(report)
    assert not moved_aside(local)


@pytest.mark.parametrize("before", ["true", "git submodule -q init"])
def test_a_submodule_can_be_cloned_beside_a_busy_sandbox(either, before):
    repository(either)
    library = repository(either, either.root / "library")
    shell(either, f"{GIT} submodule -q add {library} lib; git commit -qm lib; git submodule -q deinit lib")
    shell(either, f"rm -rf .git/modules; {before}")
    with started(either, *WRITABLE) as run:
        with running(either, SPIN) as busy:
            shell(either, f"{GIT} submodule -q update --init; git worktree add -q tree")
        assert busy.returncode == 0, busy.said
        if either.backend == "native":
            protected = [".git/modules/lib/config", ".git/modules/lib/hooks/x", "lib/.git"]
            assert writable(run, *protected, "lib/x") == {"lib/x"}
    assert not moved_aside(either)


WORKTREE_POINTERS = [".git/worktrees/tree/gitdir", "tree/.git", ".git/worktrees/tree/commondir"]


def half_made_worktree(cordon, missing):
    """Leaves a worktree as `git worktree add` has it before it writes these files. Returns what they held."""
    repository(cordon)
    shell(cordon, "git worktree add -q tree")
    contents = {path: (cordon.workspace / path).read_text() for path in missing}
    shell(cordon, "rm " + " ".join(missing))
    return contents


@pytest.mark.parametrize("written", [0, 1])
def test_git_can_finish_a_worktree_that_was_half_made_when_the_sandbox_looked(either, written):
    contents = half_made_worktree(either, WORKTREE_POINTERS[written:])
    with started(either, *WRITABLE):
        with running(either, SPIN) as busy:
            for path, content in contents.items():
                either.write(path, content)
        assert busy.returncode == 0, busy.said
    assert not moved_aside(either)
    assert shell(either, "git -C tree branch --show-current") == "tree\n"


def test_the_command_cannot_lead_a_half_made_worktree_elsewhere(either):
    path = WORKTREE_POINTERS[-1]
    half_made_worktree(either, [path])
    done = either.build("-c", f"git init -q --bare evil; echo ../.. > {path}; sleep 0.3; echo ../../../evil > {path}")
    refused = "Read-only file system" in done.stderr
    assert (either.workspace / path).read_text() == "../..\n" if refused else "moved aside" in done.stderr
    (either.workspace / path).unlink(missing_ok=True)
    done = either.build("-c", f"echo ../../../evil > {path}")
    assert "moved aside" in done.stderr and not (either.workspace / path).exists()


def test_a_setting_planted_in_the_place_of_an_initialised_submodule_does_not_pass(either):
    repository(either)
    library = repository(either, either.root / "library")
    shell(either, f"{GIT} submodule -q add {library} lib; git commit -qm lib; git submodule -q deinit lib")
    shell(either, "rm -rf .git/modules; git submodule -q init")
    plant = "mkdir -p .git/modules/lib; sleep 0.3; echo '[core] fsmonitor = evil' > .git/modules/lib/config; sleep 15"
    done = either.build("-c", plant)
    assert done.returncode == 125 and "core.fsmonitor" in done.stderr
    assert shell(either, "git config --file .git/modules/lib/config --list") == ""


def test_hooks_and_alternates_that_appear_beside_a_busy_sandbox_stay_and_are_named(local):
    repository(local)
    shell(local, "rm -r .git/hooks")
    with started(local, *WRITABLE) as run:
        with running(local, SPIN) as busy:
            shell(local, "git init -q")
        assert (busy.returncode, ".git/hooks" in busy.said) == (0, False), busy.said
        with running(local, SPIN) as busy:
            shell(local, 'echo true > .git/hooks/pre-commit; echo "$PWD.git/objects" > .git/objects/info/alternates')
        assert busy.returncode == 0 and ".git/hooks" in busy.said and "alternates" in busy.said, busy.said
        assert ".git/hooks/pre-commit" in planted(busy.report)
        if local.backend == "native":
            assert writable(run, ".git/hooks/x", ".git/objects/info/alternates", "x") == {"x"}
    assert not moved_aside(local)


@pytest.mark.parametrize("store", ["$PWD/mine", "../../mine", "$PWD/link", "$PWD/mine/../../workspace.git/objects"])
def test_alternates_that_the_command_could_steer_are_moved_aside(plain, store):
    """The file is empty at first, and so harmless."""
    repository(plain)
    file = ".git/objects/info/alternates"
    plant = f'mkdir mine; ln -s "$PWD.git/objects" link; exec 3> {file}; sleep 0.1; echo "{store}" >&3'
    done = plain.build("--timeout", "20", "-c", f"{plant}; while [ -e {file} ]; do sleep 0.01; done")
    assert done.returncode == 0 and "moved aside" in done.stderr


def test_renaming_the_workspace_changes_nothing(either):
    repository(either)
    renamed = either.root / "renamed"
    with paused(either, then="echo x > .git/commondir; while [ -e .git/commondir ]; do sleep 0.01; done") as run:
        either.workspace.rename(renamed)
    assert run.returncode == 0 and "moved aside" in run.stderr
    assert not (renamed / ".git/commondir").exists()


def test_files_move_into_a_folder_that_holds_a_hidden_one(make_cordon, user):
    native = make_cordon(user, "native")
    repository(native)
    native.write("sub/.env", "secret")
    probes = {
        "move": "touch a && git add a && git mv a sub/",
        "rename": "mv sub other",
        "read": "cat sub/.env || cat /run/cordon/.store/pins/*/.env",
    }
    assert attempt(native.build, probes, "--hide", "**/.env*") == {"move"}


def test_a_freeze_leaves_job_control_alone(make_cordon, user):
    native = make_cordon(user, "native")
    repository(native)
    jobs = f"set -m; sleep 60 & kill -STOP $!; wait $!; echo go; ({SPIN}) || exit 1; grep -q stopped /proc/$!/status"
    native.write("jobs.sh", f"{jobs}; status=$?; kill -KILL $!; exit $status")
    with started(native, *WRITABLE), running(native, "bash jobs.sh") as busy:
        assert busy.stdout.readline() == "go\n"
        for number in range(3):
            shell(native, f"git config user.name {number}; sleep 0.05")
    assert busy.returncode == 0, busy.said


OPERATIONS = [
    "git config user.name name{n}",
    "git config branch.main.description text{n}",
    'git remote add r{n} "$PWD.git"; git push -qu r{n} HEAD',
    "git branch -q --track b{n} main; git branch -qm b{n} c{n}",
    "git switch -qf next",
    "git switch -qf main",
    "echo {n} > file; git add file; git commit -qm {n}",
    "echo {n} > .envrc.new; mv .envrc.new .envrc",
    "echo true > .git/hooks/post-{n}",
]
TARGETS = [".pre-commit-config.yaml", ".vscode/settings.json", ".envrc", ".git/hooks/pre-push"]
PROTECTED_AS = {".vscode/settings.json": ".vscode"}
# It creates nothing, since git fails when a file appears between its own unlink and create.
WRITER = r"""
import contextlib, os, sys, time
lines = dict.fromkeys(sys.argv[2:], "planted\n") | {".git/config": f"[alias]\n\tplanted = {sys.argv[1]}\n"}
while not os.path.exists("stop"):
    for path, line in lines.items():
        with contextlib.suppress(OSError), open(os.open(path, os.O_WRONLY | os.O_APPEND), "w") as file:
            file.write(line)
    time.sleep(0.002)
"""


def outcome(cordon, folder):
    """What the host's work has led to, without the lines that the command added."""
    settings = shell(cordon, "git config --local --list", cwd=folder).replace(str(folder), "").splitlines()
    files = {name: (folder / name).read_text() for name in [*TARGETS, "file"] if (folder / name).exists()}
    return {
        "settings": [line for line in settings if "planted" not in line],
        "refs": shell(cordon, "git for-each-ref; git branch --show-current", cwd=folder),
        "hooks": sorted(path.name for path in (folder / ".git/hooks").iterdir()),
        "envrc": files[".envrc"].replace("planted\n", ""),
        "file": files.get("file"),
    }


def test_the_hosts_work_matches_a_twin_without_a_sandbox(local):
    generator = random.Random(12)
    repository(local)
    twin = repository(local, local.root / "twin")
    local.write("writer.py", WRITER)
    for each in [local.workspace, twin]:
        local.write(each / ".git/hooks/pre-push", "")
    for batch, alias in enumerate(["status", "!true"]):
        lines = [line.format(n=f"{batch}x{n}") for n, line in enumerate(generator.sample(OPERATIONS * 2, 12))]
        before = {name: marks(local, name) for name in [*TARGETS, ".git/config"]}
        writer = f"python3 writer.py '{alias}' {' '.join(TARGETS)}"
        with started(local, *WRITABLE), running(local, writer) as busy:
            for line in lines:
                shell(local, line)
        for line in lines:
            shell(local, line, cwd=twin)
        assert outcome(local, local.workspace) == outcome(local, twin), lines
        assert "!true" not in shell(local, "git config --list")
        said = busy.said + local("logs", "dev").stdout
        assert busy.returncode != 125 or (alias == "!true" and "alias.planted" in said), said
        for name, count in before.items():
            assert marks(local, name) <= count or PROTECTED_AS.get(name, name) in said, said


def marks(cordon, name):
    path = cordon.workspace / name
    return path.read_text().count("planted") if path.exists() else 0
