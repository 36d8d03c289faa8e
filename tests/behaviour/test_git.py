"""git works inside, and the host's git is left with nothing that a command planted."""

import pytest

from support.probes import attempt, paused

IDENTITY = '[user]\n\tname = "A \\"Quoted\\" Name" ; comment\n\temail = user@example.com\n'
COMMIT = "touch f && git add f && git commit -qm inside"


def git(cordon, *arguments, **options):
    return cordon.host("git", "-c", "protocol.file.allow=always", *arguments, check=True, **options).stdout.strip()


def repository(cordon, path=None):
    path = cordon.folder(path or cordon.workspace)
    cordon.write(cordon.home / ".gitconfig", IDENTITY)
    cordon.write(path / "tracked", "text\n")
    cordon.host("sh", "-c", "git init -qb main && git add . && git commit -qm first", cwd=path, check=True)
    return path


def files(folder):
    return sorted(folder.rglob("*"))


def git_level(report):
    return {each["name"]: each["level"] for each in report["guarantees"]}.get("git")


def test_a_commit_is_the_users_own_without_signing_or_credentials(cordon):
    repository(cordon)
    cordon.write(cordon.home / "ignores", "*.log\n")
    cordon.write(cordon.home / "here", "[user]\nemail = here@example.com\n[alias]\nsave = commit -qm inside\n")
    cordon.write(cordon.home / "elsewhere", "[user]\nemail = elsewhere@example.com\n")
    config = f"""{IDENTITY}signingKey = private-key
        [commit] gpgSign = true
        [http] extraHeader = private-header
        [url "https://private-token@example.com/"] insteadOf = https://example.com/
        [core] excludesFile = ~/ignores
        [includeIf "gitdir:{cordon.workspace}/"] path = here
        [includeIf "gitdir:/elsewhere/"] path = elsewhere
    """
    cordon.write(cordon.home / ".gitconfig", config)
    done = cordon.build("-c", "touch f x.log && git add -A && git save && git config --global a.b c && git config -l")
    [warning] = done.stderr.splitlines()
    assert done.returncode == 0
    assert "not signed" in warning
    assert "private" not in done.stdout
    shown = git(cordon, "show", "--format=%an <%ae>", "--name-only")
    assert shown == 'A "Quoted" Name <here@example.com>\n\nf'


def test_a_config_is_read_as_git_reads_it(plain):
    lines = [
        "\ufeff# comment",
        "[ALIAS] One = log  --oneline   # comment",
        'two = "  padded ; # " tail',
        "three = first \\",
        "second",
        r'four = \"\\\n\t" "',
        'five = "" x',
        "six =",
        "seven=é]",
        "[rerere]enabled",
    ]
    plain.write(plain.home / ".gitconfig", "\r\n".join(lines))
    listing = ["git", "config", "-z", "--get-regexp", "^(alias|rerere)"]
    outside = plain.host(*listing, check=True).stdout
    assert outside.count("\0") == 8
    assert plain.run("--", *listing).stdout == outside


def test_git_init_works_in_an_empty_workspace(cordon):
    cordon.write(cordon.home / ".gitconfig", IDENTITY)
    done = cordon.build("-c", f"git init -qb main && git remote add origin ../x && {COMMIT}")
    assert (done.returncode, done.stderr) == (0, "")
    assert git(cordon, "log", "--format=%s") == "inside"


def test_no_file_of_cordons_is_ever_in_the_workspace(cordon):
    repository(cordon)
    before = files(cordon.workspace)
    with paused(cordon, "--protect", "missing/file", "--hide", ".env", then="true") as run:
        assert files(cordon.workspace) == before
        run.process.kill()
    assert files(cordon.workspace) == before
    assert cordon.build("-c", "git add -A && git status --porcelain").stdout == ""


def test_what_the_hosts_git_runs_is_read_only(cordon):
    repository(cordon)
    git(cordon, "submodule", "add", "-q", repository(cordon, cordon.root / "library"), "third/party")
    cordon.write("tools/hooks/pre-push", "")
    cordon.write("tools/check", "")
    cordon.write("shared.config", "[core]\nhooksPath = tools/hooks\n")
    (cordon.workspace / ".git/hooks/pre-push").symlink_to("../../tools/check")
    git(cordon, "config", "include.path", "../shared.config")
    works = {"commit": COMMIT, "submodule": f"cd third/party && {COMMIT}", "gc": "git gc -q", "tools": "touch tools/x"}
    fails = {
        "config": "echo >> .git/config",
        "hook": "touch .git/hooks/post-commit",
        "linked_hook": "echo >> tools/check",
        "included": "echo >> shared.config",
        "hooks_path": "touch tools/hooks/post-commit",
        "submodule_hook": "touch .git/modules/third/party/hooks/post-commit",
        "submodule_config": "echo >> .git/modules/third/party/config",
        "submodule_pointer": "echo >> third/party/.git",
        "rename_modules": "mv .git/modules/third .git/modules/old",
        "rename_tools": "mv tools old-tools",
        "rename": "mv .git old",
        "beside": "git worktree add ../w",
    }
    if cordon.has_root_inside:  # that lands in its own root
        del fails["beside"]
    assert attempt(cordon.build, works | fails) == set(works)


@pytest.mark.parametrize("name", ["commondir", "config.worktree", "objects/info/alternates"])
def test_a_planted_file_is_moved_aside_during_the_run(docker, name):
    repository(docker)
    done = docker.build("--timeout", "20", "-c", f"echo x > .git/{name}; while [ -e .git/{name} ]; do sleep 0.01; done")
    assert done.returncode == 0
    assert f".git/{name} is protected but appeared" in done.stderr
    assert not (docker.workspace / ".git" / name).exists()


def test_a_submodule_that_was_never_cloned_cannot_be_planted(plain):
    origin = repository(plain, plain.root / "origin")
    library = repository(plain, plain.root / "library")
    git(plain, "submodule", "add", "-q", library, cwd=origin)
    git(plain, "commit", "-qm", "second", cwd=origin)
    git(plain, "clone", "-q", origin, plain.workspace)
    plain.build("-c", "mkdir -p library/.git .git/modules/library")
    assert not (plain.workspace / "library/.git").exists()
    assert not (plain.workspace / ".git/modules/library").exists()

    for folder in plain.workspace.glob("library/.git.blocked-*"):
        folder.rmdir()
    update = "git -c protocol.file.allow=always submodule update -q --init"
    for _ in range(2):
        done = plain.build("--write", ".git/config", "--read", library, "-c", update)
        assert (done.returncode, done.stderr) == (0, "")
    probes = {"commit": COMMIT, "config": "git config a.b c", "outer": "cat ../tracked"}
    assert attempt(plain.build, probes, cwd=plain.workspace / "library") == {"commit"}


def test_a_bare_repository_opened_with_write_keeps_its_hooks(plain):
    repository(plain)
    remote = plain.root / "remote.git"
    git(plain, "init", "-q", "--bare", remote)
    probes = {"push": f"git push -q {remote} main", "hook": f"touch {remote}/hooks/update"}
    assert attempt(plain.run, probes, "--write", remote) == {"push"}


def test_a_replaced_link_to_the_hooks_is_put_back(plain):
    repository(plain)
    hooks = plain.workspace / ".git/hooks"
    hooks.rename(plain.workspace / "hooks")
    hooks.symlink_to("../hooks")
    done = plain.build(
        "-c", "touch hooks/post-commit; mkdir mine; ln -s ../mine new; cp -P new .git/n; mv -T .git/n .git/hooks"
    )
    assert "moved aside" in done.stderr
    assert str(hooks.readlink()) == "../hooks"
    assert not (hooks / "post-commit").exists()


def test_a_refused_config_write_names_the_opt_in_even_when_git_succeeds(cordon):
    repository(cordon)
    git(cordon, "init", "-q", "--bare", "remote.git")
    git(cordon, "remote", "add", "origin", "remote.git")
    push = ["--", "git", "push", "-qu", "origin", "main"]
    done = cordon.build(*push)
    assert done.returncode == 0
    assert done.stderr.count("--write .git/config") == 1
    assert "branch.main" not in git(cordon, "config", "--list")

    for line in ["git remote add other ../other", "git checkout --track -b other origin/main"]:
        assert "--write .git/config" in cordon.build("-c", line).stderr

    done = cordon.build("--write", ".git/config", *push)
    assert (done.returncode, done.stderr) == (0, "")
    assert git(cordon, "config", "branch.main.remote") == "origin"


def test_the_report_says_how_firmly_git_is_protected(plain):
    repository(plain)
    assert git_level(plain.report("--", "true", verb="build")) == "supervised"
    assert git_level(plain.report("--write", ".git/config", "--", "true", verb="build")) is None
    report = plain.report("--protect", ".git", "-c", "touch f && ! touch .git/commondir", verb="build")
    assert (report["exit_code"], git_level(report)) == (0, "enforced")


def test_a_linked_worktree_can_commit_but_not_steer_its_repository(cordon):
    main = repository(cordon, cordon.root / "main")
    git(cordon, "worktree", "add", "-q", cordon.workspace, cwd=main)
    fails = {
        "config": f"echo >> {main}/.git/config",
        "hook": f"touch {main}/.git/hooks/post-commit",
        "commondir": f"echo >> {main}/.git/worktrees/workspace/commondir",
        "pointer": "echo >> .git",
        "checkout": f"cat {main}/tracked",
    }
    assert attempt(cordon.build, {"commit": COMMIT} | fails) == {"commit"}
    assert git(cordon, "log", "-1", "--format=%s") == "inside"
    assert attempt(cordon.build, {"config": "git config a.b c"}, "--write", ".git/config") == {"config"}
    assert attempt(cordon.run, {"tag": "git tag one"} | fails, "--write", ".git") == {"tag"}

    cordon.write("policy.json", '{"filesystem": {"write": [".git/config"]}}')
    done = cordon.run("--policy", "./policy.json", "--", "true")
    assert done.returncode == 125
    assert "cordon trust" in done.stderr


def test_pointers_that_prove_nothing_show_nothing(plain):
    other = repository(plain, plain.root / "other")
    git(plain, "worktree", "add", "-q", plain.root / "theirs", cwd=other)
    probes = {"git": f"ls {other}/.git", "file": f"cat {other}/tracked"}
    for target in [".git", ".git/worktrees/theirs"]:
        plain.write(".git", f"gitdir: {other}/{target}\n")
        assert attempt(plain.build, probes) == set()

    (plain.workspace / ".git").unlink()
    repository(plain)
    plain.write(".git/objects/info/alternates", f"{other}\n")
    plain.write(".git/commondir", f"{other}/.git\n")
    assert attempt(plain.build, probes) == set()


def test_an_unrelated_repository_named_as_an_alternate_needs_the_flag(plain):
    objects = repository(plain, plain.root / "private") / ".git/objects"
    plain.write("other", "")
    repository(plain)
    plain.write(".git/objects/info/alternates", f"{objects}\n")
    done = plain.run("--", "ls", objects)
    assert done.returncode != 0
    assert f"--read {objects}" in done.stderr
    done = plain.run("--read", objects, "--", "ls", objects)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_shared_clone_works_from_a_subfolder(cordon):
    origin = repository(cordon, cordon.root / "origin")
    git(cordon, "clone", "-q", "--shared", origin, cordon.workspace)
    package = cordon.folder("packages/one")
    works = {"status": "git status", "log": "git show HEAD:tracked", "commit": COMMIT}
    fails = {"borrowed": f"touch {origin}/.git/objects/x", "origin": f"cat {origin}/.git/config"}
    assert attempt(cordon.build, works | fails, cwd=package) == set(works)


def test_npm_test_works_from_a_subfolder_of_a_monorepo(cordon):
    repository(cordon)
    cordon.write("shared.js", "console.log('shared')")
    package = cordon.write("packages/one/package.json", '{"scripts": {"test": "node ../../shared.js"}}').parent
    done = cordon.run("--", "npm", "--silent", "--no-update-notifier", "test", cwd=package)
    assert (done.returncode, done.stdout) == (0, "shared\n")


@pytest.mark.parametrize("version", ["2", "4"])
def test_a_hidden_tracked_file_is_not_committed_empty(cordon, version):
    for name in ["a" * 200, "track", "untracked"]:
        cordon.write(name, "")
    cordon.write(".gitignore", "untracked\n")
    repository(cordon)
    git(cordon, "update-index", "--index-version", version)
    done = cordon.build("--hide", "tracked", "--hide", "untracked", "-c", "echo x > track; git commit -am inside")
    assert "cordon: tracked is hidden, but git tracks it" in done.stderr.replace("warning: ", "")
    assert "untracked is hidden" not in done.stderr
    assert git(cordon, "show", "HEAD:tracked") == "text"
