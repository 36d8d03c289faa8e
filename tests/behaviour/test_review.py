"""Reviewing a stage: chosen paths, ignored files, a sandbox that goes on running, and linked worktrees."""

import json
import os
import pty
import random

import pytest

from support.leftovers import eventually
from support.named import listed, started
from support.python import script
from support.runner import User

GIT = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com"]
INSTALL = "echo fix >> src/a; mkdir -p .venv/lib; touch .venv/lib/1 .venv/lib/2 src/a.pyc; echo '*' > .venv/.gitignore"
LISTING = "find . -mindepth 1 -printf '%p %y %m\\n' -type f -exec cat {} ';' | sort"
COMMIT = f"echo more >> src/a; {' '.join(GIT)} commit -qam second"


@pytest.fixture
def native(make_cordon, user):
    return make_cordon(user, "native")


def git(cordon, *arguments, **options):
    return cordon.host(*GIT, *arguments, check=True, **options).stdout


def make_project(cordon):
    cordon.write("src/a", "a\n")
    cordon.write(".gitignore", "*.pyc\n")
    cordon.host("sh", "-ec", f"git init -q; git add .; {' '.join(GIT)} commit -qm first", check=True)


def stage(cordon, line, *options):
    return cordon.run("--stage", "s", *options, "-c", line, check=True)


def changed(cordon, *arguments, **options):
    done = cordon("diff", "s", "--json", *arguments, check=True, **options)
    return {change["path"] for change in json.loads(done.stdout)["changes"]}


def read(cordon, path):
    return (cordon.workspace / path).read_text()


def test_a_diff_takes_paths(plain):
    make_project(plain)
    stage(plain, "echo fix >> src/a; echo b > src/ab; echo c > c")
    assert changed(plain, "src") == {"src/a", "src/ab"}
    assert changed(plain, "--workspace", "..", "a", "../c", cwd=plain.workspace / "src") == {"src/a", "c"}
    assert plain("diff", "s", "c").stdout.count("diff --git") == 1
    done = plain("diff", "s", "other")
    assert (done.stdout, "no change at other" in done.stderr) == ("", True)
    assert "not a path in the workspace" in plain("diff", "s", "/etc").stderr


def test_ignored_changes_are_skipped_named_and_kept(native):
    make_project(native)
    stage(native, INSTALL)
    assert changed(native, "--skip-ignored") == {"src/a"}
    done = native("apply", "s", "--skip-ignored", check=True)
    assert ".venv (5), src/a.pyc (1)" in done.stderr
    assert (read(native, "src/a"), git(native, "status", "-s", "--ignored")) == ("a\nfix\n", " M src/a\n")
    native("apply", "s", check=True)
    assert (native.workspace / ".venv/lib/2").exists()


def test_a_command_cannot_hide_a_tracked_file_from_the_review(plain):
    make_project(plain)
    stage(plain, "echo '*' > .gitignore; git rm -q --cached src/a; echo more >> src/a; touch new")
    assert changed(plain, "--skip-ignored") == {".gitignore", ".git/index", "src/a"}


def test_a_terminal_gets_a_line_for_an_ignored_folder(plain):
    make_project(plain)
    stage(plain, INSTALL)

    def on_terminal(*paths):
        master, terminal = pty.openpty()
        plain("diff", "s", "--stat", *paths, stdout=terminal, check=True)
        shown = b""
        while b" changed, " not in shown:
            shown += os.read(master, 4096)
        os.close(terminal)
        os.close(master)
        return shown.decode()

    folded = on_terminal()
    assert "ignored  .venv/ | 5 changes" in folded and "src/a | +1" in folded and ".venv/lib" not in folded
    assert ".venv/lib/1" in on_terminal(".venv")
    assert ".venv/lib/1" in plain("diff", "s", "--stat").stdout

    stage(plain, f"{COMMIT}; touch .git/objects/info/note")
    for folded in on_terminal(), on_terminal("--skip-ignored"):
        assert "folded   .git/objects/ | " in folded and ".git/objects/info/note" in folded
        assert folded.count(".git/objects") == 2
    assert on_terminal(".git/objects").count(" | ") == 5


def test_tabs_and_form_feeds_in_an_ignore_file_are_plain_characters(plain):
    make_project(plain)
    rules = r"printf '/\v\na\fb\nc\t\n' > .gitignore"
    stage(plain, f"{rules}; mkdir d 'd\ve'; echo '*' > 'd\ve/.gitignore'; touch '\v' a 'a\fb' c 'c\t' d/f")
    assert changed(plain, "--skip-ignored") == {".gitignore", "a", "c", "d", "d/f"}


@pytest.mark.parametrize("seed", range(2))
def test_the_same_files_are_ignored_as_by_git(make_cordon, seed):
    cordon = make_cordon(User(os.geteuid(), os.getegid()), "native")
    chance = random.Random(seed)
    folders = ["", "d/", "d/e/", "d/e/d/", "e/", "x [1]/", "x [1]/d/"]
    names = ["a", "a.o", "b.o", "#c", "!f", "g h", "A"]
    patterns = [
        "a",
        "/a",
        "*.o",
        "b.*",
        "d",
        "d/",
        "a/",
        "e/*",
        "/e",
        "**/d/a",
        "d/**",
        "d/**/a.o",
        "*",
        "*/",
        "[ab].o",
    ]
    patterns += ["\\#c", "#c", "\\!f", "g h ", "g\\ h", "?", "e/d", ""]

    def rules():
        lines = [chance.choice(["", "", "!"]) + chance.choice(patterns) for _ in range(chance.randrange(4))]
        return chance.choice(["", "\ufeff"]) + chance.choice(["\n", "\r\n"]).join(lines)

    git(cordon, "init", "-q")
    cordon.write(cordon.home / ".gitconfig", "[core]\nexcludesFile = ~/mine\n")
    cordon.write(cordon.home / "mine", chance.choice(["*.o", "A"]))
    cordon.write(".git/info/exclude", chance.choice(["!b.o", "g*"]))
    trials = [f"{trial}/{folder}" for trial in range(12) for folder in folders]
    for folder in trials:
        for name in [*names, ".gitignore"]:
            cordon.write(cordon.home / "tree" / folder / name, rules() if name == ".gitignore" else "")
    stage(cordon, f"cp -r {cordon.home}/tree/. .", "--read", cordon.home / "tree")
    expected = set(
        git(cordon, "--work-tree", cordon.home / "tree", "ls-files", "-oz", "--exclude-standard").split("\0")
    )
    cordon("apply", "s", "--skip-ignored", check=True)
    assert set(git(cordon, "ls-files", "-oz").split("\0")) == expected


def test_a_stage_is_applied_while_its_sandbox_runs(cordon):
    cordon.write("a", "1\n")
    cordon.write("gone", "")
    with started(cordon, "--stage", "s") as run:
        run("-c", "echo 2 >> a; rm gone; mkdir d; touch d/1 d/2 /tmp/alive", check=True)
        cordon("apply", "s", check=True)
        assert (read(cordon, "a"), sorted(os.listdir(cordon.workspace)), changed(cordon)) == (
            "1\n2\n",
            ["a", "d"],
            set(),
        )
        run("-c", "echo 3 >> a; rm d/1 /tmp/alive; touch gone", check=True)
        cordon("apply", "s", "a", check=True)
        assert (read(cordon, "a"), changed(cordon)) == ("1\n2\n3\n", {"d/1", "gone"})
    cordon("apply", "s", check=True)
    assert (os.listdir(cordon.workspace / "d"), read(cordon, "gone")) == (["2"], "")


def test_the_users_edits_after_a_live_apply_are_kept(native):
    native.write("gone", "")
    with started(native, "--stage", "s") as run:
        run("-c", "rm gone; mkdir d; echo 1 | tee a b c d/a", check=True)
        native("apply", "s", check=True)
        for name in ["a", "b", "gone", "d/mine"]:
            native.write(name, "mine\n")
        (native.workspace / "c").unlink()
        run("-c", "echo 2 >> b; echo 2 >> d/a", check=True)
        assert "b has changed" in native("apply", "s").stderr
        assert changed(native) == {"b", "d/a"}
        native("pause", "dev", check=True)
        native("apply", "s", "d", check=True)
        assert "paused" in run("--", "true").stderr and len(listed(native)) == 1
    assert changed(native) == {"b"}
    assert {read(native, name) for name in ["a", "b", "gone", "d/mine"]} == {"mine\n"}


def test_after_each_live_apply_the_workspace_is_as_the_sandbox_sees_it(native):
    chance = random.Random(native.user.uid)
    forms = ["echo {n} >> {p}", "rm -rf {p}", "mkdir -p {p}", "mv {p} {q}", "rm -rf {p}; mkdir {p}", "chmod 750 {p}"]
    forms += ["mkdir -p {p}; echo {n} > {p}/a", "rm -rf {p}; echo {n} > {p}"]

    def path():
        return "/".join(chance.choices("ab", k=chance.randint(1, 3)))

    def edits():
        return "; ".join(chance.choice(forms).format(n=n, p=path(), q=path()) for n in range(6)) + "; " + LISTING

    native.host("sh", "-c", "umask 22; " + edits())
    with started(native, "--stage", "s") as run:
        for _ in range(6):
            seen = run("-c", edits()).stdout
            native("apply", "s", check=True)
            assert native.host("sh", "-c", LISTING).stdout == seen == run("-c", LISTING).stdout
        seen = run("-c", edits()).stdout
    assert stage(native, LISTING).stdout == seen
    native("apply", "s", check=True)
    assert native.host("sh", "-c", LISTING).stdout == seen


def test_the_sandbox_goes_on_when_an_apply_is_killed(native):
    with started(native, "--stage", "s") as run:
        run("-c", "mkdir d; cd d; seq 300 | xargs touch", check=True)
        applying = native.spawn(native.program, "apply", "s")
        assert eventually(lambda: os.listdir(native.workspace) or applying.poll() is not None)
        applying.kill()
        applying.communicate()
        run("-c", "rm d/7", check=True)
        native("apply", "s", check=True)
    assert (os.listdir(native.workspace), len(os.listdir(native.workspace / "d"))) == (["d"], 299)


def test_python_reviews_its_own_running_sandbox(plain):
    make_project(plain)
    source = f"""
        with cordon.Sandbox(stage="s") as box:
            box.run({INSTALL!r})
            assert [each["path"] for each in box.stage.changes(skip_ignored=True)["changes"]] == ["src/a"]
            assert "+fix" in box.stage.diff("src") and "src" not in box.stage.stat(".venv")
            box.stage.apply(skip_ignored=True)
            assert box.run("ls .venv").stdout == "lib\\n"
    """
    script(plain, source)
    assert git(plain, "status", "-s", "--ignored") == " M src/a\n"


def enter_worktree(cordon):
    make_project(cordon)
    git(cordon, "worktree", "add", "-q", "../linked")
    main, cordon.workspace = cordon.workspace, cordon.root / "linked"
    return main


def subjects(cordon):
    return git(cordon, "log", "--format=%s").split()


@pytest.mark.parametrize("backend", ["native", "docker"])
def test_a_commit_in_a_linked_worktree_waits_in_the_stage(make_cordon, user, backend):
    cordon = make_cordon(user, backend)
    main = enter_worktree(cordon)
    stage(cordon, f"{COMMIT}; ! touch {main}/.git/hooks/pre-commit && ! echo >> {main}/.git/config")
    assert (subjects(cordon), git(cordon, "status", "-s")) == (["first"], "")
    assert {"src/a", ".git/refs/heads/linked"} <= changed(cordon)
    git(cordon, "commit", "-qm", "elsewhere", "--allow-empty", cwd=main)
    cordon("apply", "s", check=True)
    assert (subjects(cordon), git(cordon, "status", "-s"), cordon("stages").stdout) == (["second", "first"], "", "")
    git(cordon, "fsck", "--strict")


def test_the_git_folder_of_a_staged_worktree_is_untouched_until_the_apply(cordon):
    written = enter_worktree(cordon) / ".git/refs/heads/topic"
    cordon.run("--stage", "s", "-c", "git branch topic")
    assert not written.exists()
    cordon("apply", "s")
    # A remote engine's stage is a copy, which has no part for that folder.
    assert written.exists() != cordon.is_remote


def test_a_conflict_in_the_git_folder_changes_nothing(plain):
    enter_worktree(plain)
    stage(plain, COMMIT)
    git(plain, "commit", "-qm", "mine", "--allow-empty")
    done = plain("apply", "s")
    assert (done.returncode, "has changed" in done.stderr) == (125, True)
    assert (subjects(plain), git(plain, "status", "-s")) == (["mine", "first"], "")


def test_a_git_folder_that_is_protected_later_is_not_applied(native):
    enter_worktree(native)
    stage(native, COMMIT)
    assert "protected" in native("apply", "s", "--protect", ".git").stderr
    assert "Read-only" in native.run("--stage", "s", "--protect", ".git", "-c", COMMIT).stderr
    assert "protected" in native("apply", "s").stderr
    native("apply", "s", "src", check=True)
    assert (subjects(native), git(native, "status", "-s")) == (["first"], " M src/a\n")


@pytest.mark.parametrize("planted", ["commondir", "config.worktree", "worktrees/linked/config.worktree"])
def test_a_staged_git_folder_brings_no_settings_to_the_host(native, planted):
    main = enter_worktree(native)
    git(native, "config", "extensions.worktreeConfig", "true")
    native.run("--stage", "s", "-c", f"echo planted > {main}/.git/{planted}")
    native("apply", "s")
    path = main / ".git" / planted
    assert not path.exists() or "planted" not in path.read_text()


def test_commits_in_a_linked_worktree_are_applied_live_and_atomically(native):
    enter_worktree(native)
    with started(native, "--stage", "s") as run:
        for count in [2, 3]:
            run("-c", COMMIT, check=True)
            native("apply", "s", check=True)
            assert (len(subjects(native)), git(native, "status", "-s")) == (count, "")
    assert changed(native) == set()
    native.run("--atomic", "-c", COMMIT + "; false")
    native.run("--atomic", "-c", COMMIT, check=True)
    assert (len(subjects(native)), git(native, "status", "-s")) == (4, "")
