"""Every layout that git makes works inside, and stays protected."""

import json
import random
import re
import shlex

import pytest

from support.runner import unavailable

CONFIG = (
    '[user]\nname = User\nemail = user@example.com\n[init]\ndefaultBranch = main\n[protocol "file"]\nallow = always\n'
)
FILL = "mkdir -p in out && echo 1 | tee top in/file out/file && git add . && git commit -qm first"
COMMIT = "echo 2 > in/file && git commit -qam inside && git log --format=%s && git status --short"
ORIGIN = f"git init -q $FORMAT ../origin && (cd ../origin && {FILL})"
MOVE_ON = "git -C ../origin commit -q --allow-empty -m later"
INDEXES = {
    "split": "git update-index --split-index",
    "split-v4": "git update-index --index-version 4 && git update-index --split-index",
    "v4": "git update-index --index-version 4",
    "sparse": "git sparse-checkout set --sparse-index in",
}


def shell(cordon, script, **options):
    cordon.write(cordon.home / ".gitconfig", CONFIG)
    done = cordon.host("sh", "-ec", script, **options)
    if done.returncode and "unknown option" in done.stderr:
        unavailable(f"this git is too old: {done.stderr.splitlines()[0]}")
    assert done.returncode == 0, done.stderr
    return done.stdout


LAYOUTS = {
    "separate": f"git init -q --separate-git-dir ../store . && {FILL}",
    "bare": f"{ORIGIN} && git clone -q --bare ../origin ../bare && git -C ../bare worktree add -q $PWD main",
    "relative": f"""{ORIGIN} && git -C ../origin worktree add -q $PWD -b other && name=$(basename $PWD)
        echo "gitdir: ../origin/.git/worktrees/$name" > .git
        echo "../../../../$name/.git" > ../origin/.git/worktrees/$name/gitdir""",
    "shallow": f"{ORIGIN} && git clone -q --depth 1 file://$PWD/../origin . && git pack-refs --all",
    "partial": f"""{ORIGIN} && git -C ../origin config uploadpack.allowFilter true
        git clone -q --filter=blob:none file://$PWD/../origin .""",
    "sparse": f"git init -q && {FILL} && {INDEXES['sparse']}",
    "reftable": f"FORMAT=--ref-format=reftable; {ORIGIN} && git clone -q --shared $FORMAT ../origin . && {MOVE_ON}",
    "reftable-sha256": f"""FORMAT='--ref-format=reftable --object-format=sha256'; {ORIGIN}
        git clone -q --shared ../origin . && {MOVE_ON} && git -C ../origin pack-refs""",
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_commit_works_and_no_hook_can_be_planted(plain, layout):
    shell(plain, LAYOUTS[layout])
    done = plain.build("-c", f'{COMMIT} && ! touch "$(git rev-parse --git-path hooks)/pre-push" 2>/dev/null')
    assert (done.returncode, done.stdout, done.stderr) == (0, "inside\nfirst\n", "")
    assert shell(plain, "git log --format=%s") == "inside\nfirst\n"


def test_a_separate_git_folder_is_shown_only_to_its_own_checkout(plain):
    shell(plain, f"{ORIGIN} && cp -a ../origin/top ../origin/in . && echo gitdir: ../origin/.git > .git")
    done = plain.build("-c", "git log")
    assert done.returncode == 128
    flag = re.search(r"(--write \S+) shows it", done.stderr)[1]
    assert plain.build(*flag.split(), "-c", "git log").returncode == 0


def test_an_unrelated_reftable_lends_no_objects(plain):
    shell(plain, f"FORMAT=--ref-format=reftable; {ORIGIN} && git init -q $FORMAT && git commit -q --allow-empty -m own")
    store = plain.workspace.parent / "origin/.git/objects"
    plain.write(".git/objects/info/alternates", f"{store}\n")
    done = plain.run("--", "ls", store)
    assert done.returncode != 0
    assert "no commit ties" in done.stderr


def test_git_dir_and_work_tree_can_be_passed(plain):
    variables = {"GIT_DIR": plain.workspace.parent / "store", "GIT_WORK_TREE": plain.workspace}
    shell(plain, f"git init -q && {FILL}", env=variables)
    flags = ["-e", "GIT_DIR", "-e", "GIT_WORK_TREE", "--write", variables["GIT_DIR"]]
    done = plain.build(*flags, "-c", f"{COMMIT} && ! touch $GIT_DIR/hooks/pre-push", env=variables)
    assert (done.returncode, done.stdout) == (0, "inside\nfirst\n")


@pytest.mark.parametrize("plain", [("native", None), ("docker", None)], indirect=True, ids=lambda each: each[0])
def test_hundreds_of_worktrees_and_submodules_work_and_are_protected(plain):
    cordon = plain
    shell(cordon, f"git init -q && {FILL}")
    modules = ""
    for number in range(300):
        name = f"lib/{number}"
        modules += f'[submodule "{name}"]\npath = {name}\n'
        cordon.write(f"{name}/.git", f"gitdir: ../../.git/modules/{name}\n")
        cordon.write(f".git/modules/{name}/config", f"[core]\nworktree = ../../../../{name}\n")
        cordon.folder(f".git/modules/{name}/hooks")
        cordon.write(f".git/worktrees/{number}/commondir", "../..\n")
        cordon.write(f".git/worktrees/{number}/gitdir", f"/elsewhere/{number}/.git\n")
    cordon.write(".gitmodules", modules)
    script = f"""{COMMIT} -uno || exit
        for file in lib/*/.git .git/modules/lib/*/config .git/worktrees/*/*dir top; do
            true 2>/dev/null >> $file && echo $file
        done
        ! touch .git/modules/lib/299/hooks/pre-push && ! mv lib/299 lib/moved"""
    done = cordon.build("-c", script)
    assert (done.returncode, done.stdout) == (0, "inside\nfirst\ntop\n"), done.stderr


@pytest.mark.parametrize("hashing", ["sha1", "sha256"])
def test_git_applies_a_binary_patch(plain, hashing):
    shell(plain, f"git init -q --object-format={hashing} && printf 'a\\0' | tee changed gone && {FILL}")
    plain.build("--stage", "s", "-c", "printf 'b\\0' | tee changed new && rm gone && echo 2 > top", check=True)
    patch = plain("diff", "s", check=True).stdout
    shell(plain, "git apply --index", input=patch)
    assert shell(plain, "git status --short --no-renames; cat changed") == "M  changed\nD  gone\nA  new\nM  top\nb\0"


@pytest.mark.parametrize("hashing", ["sha1", "sha256"])
@pytest.mark.parametrize("index", INDEXES)
def test_the_tracked_files_are_those_that_git_lists(plain, index, hashing):
    names = [f"in/{number:03}" for number in range(400)]
    pick = random.Random(index).sample
    shell(
        plain,
        f"""git init -q --object-format={hashing} && git config splitIndex.maxPercentChange 100 && {FILL}
        touch {" ".join(names)} && git add {" ".join(pick(names[:140], 90) + names[140:])} && {INDEXES[index]}
        git rm -qf --cached --ignore-unmatch {" ".join(pick(names[:140], 30) + names[150:330])}
        echo 2 | tee {" ".join(pick(names, 60))} && git add -u && git add {" ".join(pick(names[:140], 20))}""",
    )
    warned = re.findall(r"(\S+) is hidden, but git tracks", plain.run("--hide", "in/*", "--", "true").stderr)
    assert warned == shell(plain, "git ls-files in").split()


@pytest.mark.parametrize("index", INDEXES)
def test_a_stale_file_is_named(plain, index):
    shell(plain, f"git init -q && {FILL} && git switch -qc other && echo 22 > top && git commit -qam other")
    shell(plain, f"git switch -q main && {INDEXES[index]}")
    assert "top is stale" in plain.build("--protect", "top", "-c", "git switch -q other").stderr


@pytest.mark.parametrize("index", INDEXES)
def test_a_refreshed_index_is_no_conflict(plain, index):
    shell(plain, f"git init -q && {FILL} && {INDEXES[index]}")
    plain.build("--stage", "s", "-c", COMMIT, check=True)
    shell(plain, "touch -d 2001-01-01 top && git status")
    plain("apply", "s", check=True)
    assert shell(plain, "git log --format=%s && git status --short") == "inside\nfirst\n"


def test_files_move_into_a_folder_that_holds_a_hidden_one(cordon):
    shell(cordon, f"git init -q && {FILL} && echo private > in/.env")
    script = """git mv top in/ && git mv in/file . && ! mv in moved && ! grep -rs private in /run/cordon/pins"""
    done = cordon.build("--hide", "**/.env*", "-c", script)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert shell(cordon, "git ls-files") == "file\nin/top\nout/file\n"


def test_the_warning_names_the_exception_that_lets_git_add_work(cordon):
    shell(cordon, f"git init -q && echo .env > .gitignore && echo A= | tee .env .env.example && {FILL}")
    command = ["--hide", "**/.env*", "-c", "git add -A && ! cat .env"]
    done = cordon.build(*command)
    assert done.returncode == 128
    exception = shlex.split(re.search(r"(--hide \S+) shows it", done.stderr)[1])
    assert exception == ["--hide", "!.env.example"]
    assert cordon.build(*exception, *command).returncode == 0


@pytest.mark.parametrize(
    ("in_file", "flags", "is_trusted", "shown"),
    [
        (["**/.env*", "!**/*.example"], [], False, "example\n"),
        (["!**/*.example"], ["**/.env*"], False, ""),
        (["**/.env*", "!**/*.example"], ["**/.env*"], False, ""),
        (["!**/*.example"], ["**/.env*"], True, "example\n"),
        (["**/.env*", "!**/*.example"], ["in/.env.example"], True, ""),
        (["in/.env", "in/.env.example"], ["!in/.env.example"], False, "example\n"),
    ],
)
def test_who_may_make_an_exception(plain, in_file, flags, is_trusted, shown):
    plain.write("in/.env", "private\n")
    plain.write("in/.env.example", "example\n")
    policy = plain.write("policy.json", json.dumps({"extends": "read-only", "filesystem": {"hide": in_file}}))
    if is_trusted:
        plain("trust", policy, check=True)
    done = plain.run(
        "--policy", policy, *(f"--hide={flag}" for flag in flags), "--", "cat", "in/.env", "in/.env.example"
    )
    assert (done.returncode, done.stdout) == (1, shown), done.stderr
