"""--private: what a command saves at a path of the workspace goes to its home, where nothing on the host obeys it."""

import pytest

SAVED = ".claude/settings.local.json"
PRIVATE = ["--home", "mine", "--private", SAVED, "--private", ".claude/worktrees/"]
GIT = "git -c user.name=a -c user.email=a@example.com"


@pytest.fixture(params=["native", "docker"])
def local(request, make_cordon, user):
    return make_cordon(user, request.param)


@pytest.fixture
def native(make_cordon, user):
    return make_cordon(user, "native")


def make_repository(cordon):
    cordon.write("file", "one\n")
    cordon.host("sh", "-ec", f"git init -q; git add .; {GIT} commit -qm first", check=True)


def inside(cordon, line, *options, check=True, **more):
    return cordon.build(*PRIVATE, *options, "-c", line, check=check, **more)


def status(cordon):
    return cordon.host("git", "status", "--porcelain", check=True).stdout


def test_a_private_save_lasts_in_the_home_and_never_reaches_the_workspace(cordon):
    cordon.write(".claude/settings.json", "checked in\n")
    make_repository(cordon)
    done = inside(cordon, f"echo saved > {SAVED}; git worktree add -q .claude/worktrees/new; git status --porcelain")
    assert (done.stdout, done.stderr) == ("", "")
    assert (cordon.workspace / SAVED).read_text() == "{}\n"
    assert not any((cordon.workspace / ".claude/worktrees").iterdir())
    assert status(cordon) == ""
    cordon.host("git", "worktree", "prune", check=True)

    line = f"cat {SAVED} .claude/settings.json; cd .claude/worktrees/new; echo two > file; {GIT} commit -qam second"
    done = inside(cordon, line)
    assert (done.stdout, done.stderr) == ("saved\nchecked in\n", "")
    assert cordon.host("git", "show", "new:file").stdout == "two\n"
    inside(cordon, "git worktree unlock new && git worktree remove new")
    assert not (cordon.workspace / ".git/worktrees/new").exists()

    for attempt in ["echo x > .claude/settings.json", "mkdir .claude/hooks", "mv .claude moved", f"rm {SAVED}"]:
        assert inside(cordon, attempt, check=False).returncode != 0, attempt
    cordon.build("--write", ".claude", "-c", f"echo saved > {SAVED}", check=True)
    assert (cordon.workspace / SAVED).read_text() == "saved\n"


def test_private_files_belong_to_one_home_and_one_workspace(native):
    inside(native, f"echo saved > {SAVED}")
    assert inside(native, f"cat {SAVED}", "--home", "other").stdout == "{}\n"
    assert inside(native, f"cat {SAVED}", cwd=native.folder(native.root / "second")).stdout == "{}\n"
    assert inside(native, f"cat {SAVED}", "--mount-at", "/project").stdout == "saved\n"


def test_a_private_file_follows_the_users_own_until_the_command_changes_it(native):
    for text in ["the first\n", "next\n"]:
        native.write(SAVED, text)
        assert inside(native, f"cat {SAVED}").stdout == text
    inside(native, f"echo saved >> {SAVED}")
    native.write(SAVED, "last\n")
    assert inside(native, f"cat {SAVED}").stdout == "next\nsaved\n"
    assert inside(native, f"cat {SAVED}", "--hide", SAVED, check=False).stdout == ""


def test_the_workspaces_file_stays_out_of_reach_when_the_host_replaces_it(local):
    local("start", "--backend", local.backend, "--policy", "workspace-write", "one", *PRIVATE, check=True)
    try:
        local.write("new", "the host's\n").rename(local.workspace / SAVED)
        assert local("exec", "one", "-c", f"echo saved > {SAVED}").returncode != 0
    finally:
        local("stop", "one")
    assert (local.workspace / SAVED).read_text() == "the host's\n"


def test_the_hosts_worktrees_in_a_private_folder_stay_whole(local):
    make_repository(local)
    local.host("git", "worktree", "add", "-q", ".claude/worktrees/hosts", check=True)
    local.write(".claude/worktrees/hosts/.env", "hidden\n")
    local.write(".claude/worktrees/.env", "hidden\n")
    line = "git worktree prune; cd .claude/worktrees/hosts; cat file .env ../.env; ! echo two > file"
    assert inside(local, line, "--hide", "**/.env").stdout == "one\n"
    assert local.host("git", "-C", ".claude/worktrees/hosts", "status", "--porcelain").stdout == "?? .env\n"


def test_a_tracked_or_linked_path_is_read_only_instead(cordon):
    cordon.write(SAVED, "checked in\n")
    make_repository(cordon)
    elsewhere = cordon.folder("elsewhere")
    (cordon.workspace / ".claude/worktrees").symlink_to(elsewhere)
    done = inside(cordon, f"! echo saved > {SAVED} && ! touch .claude/worktrees/new")
    assert f"{SAVED} is read-only, and not private, because git tracks it" in done.stderr
    assert ".claude/worktrees is read-only, and not private, because it leads through a link" in done.stderr


def test_nothing_is_made_through_a_link_or_by_a_run_that_may_not_write(native):
    elsewhere = native.folder(native.root / "elsewhere")
    native.run(*PRIVATE, "--", "true", check=True)
    native("explain", "--policy", "workspace-write", *PRIVATE, check=True)
    inside(native, "true", "--stage", "trial")
    assert not any(native.workspace.iterdir())
    make_repository(native)
    (native.workspace / ".claude").symlink_to(elsewhere)
    (native.workspace / ".git/info/exclude").unlink()
    (native.workspace / ".git/info/exclude").symlink_to(elsewhere / "exclude")
    inside(native, "true", "--private", "notes.txt")
    assert not any(elsewhere.iterdir())


def test_a_private_path_needs_a_home_and_a_place_in_the_workspace(native):
    assert "add --home NAME" in native.build("--private", SAVED, "--", "true").stderr
    assert "does not lie in the workspace" in inside(native, "true", "--private", "../other", check=False).stderr


def test_a_counterpart_that_the_command_closed_opens_again(native):
    inside(native, f"echo saved > {SAVED}; chmod 0 {SAVED} .claude/worktrees")
    assert inside(native, f"cat {SAVED}; ls .claude/worktrees").stdout == "saved\n"


def test_a_path_outside_a_protected_folder_is_closed_when_it_cannot_be_private(cordon):
    make_repository(cordon)
    assert inside(cordon, "echo two > file", "--private", "file", check=False).returncode != 0
    assert (cordon.workspace / "file").read_text() == "one\n"
    inside(cordon, "echo two > file")
    assert (cordon.workspace / "file").read_text() == "two\n"
