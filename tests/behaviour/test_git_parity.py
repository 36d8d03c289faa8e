"""git inside gives the result that it gives outside, or cordon says that it did not."""

import re
import shutil

import pytest

from support.runner import unavailable

IDENTITY = "[user]\nname = A Name\nemail = user@example.com\n"
DATES = {"GIT_AUTHOR_DATE": "1700000000 +0100", "GIT_COMMITTER_DATE": "1700000001 +0100"}
OBJECTS = "git for-each-ref && git rev-list --all --objects"

SETTINGS = """
[core]
autocrlf = input
[i18n]
commitEncoding = ISO-8859-1
[commit]
template = ~/template
[trailer "ack"]
key = Acked-by
[merge]
suppressDest = none
[merge "mine"]
driver = true
[filter "backwards"]
clean = tac
[apply]
whitespace = fix
[notes]
rewriteRef = refs/notes/*
[includeIf "onbranch:side"]
path = side
[includeIf "hasconfig:remote.*.url:https://example.com/**"]
path = remote
"""
HISTORY = r"""set -e
printf 'a\r\nb\r\n' > crlf; printf '1\n2\n' > list.back; echo 0 > kept.mine; echo x > x.log; echo x > run; chmod +x run
git add -A; GIT_EDITOR='sed -i 1s/$/!/' git commit -q
git switch -qc side; echo side > kept.mine; git commit -qam side --trailer ack:someone
git switch -q main; echo main > kept.mine; git commit -qam main; git merge -q --no-edit side
printf -- '--- /dev/null\n+++ b/patched\n@@ -0,0 +1 @@\n+space  \n' | git apply --index
git commit -qm patch; git notes add -m note; git commit -q --amend -m amended; git tag -am tag v1
"""


def shell(cordon, script, **options):
    return cordon.host("sh", "-ec", script, check=True, **options).stdout


def repository(cordon, config="", script=":"):
    cordon.write(cordon.home / ".gitconfig", IDENTITY + config)
    shell(cordon, f"git init -qb main; {script}")


def run_twice(cordon, prepare, history, env):
    """Runs the history inside and in a twin outside, compares all objects, and returns the run inside."""
    twin = cordon.folder(cordon.root / "twin")
    for folder in [twin, cordon.workspace]:
        shell(cordon, f"git init -qb main; {prepare}", cwd=folder, env=env)
    shell(cordon, history, cwd=twin, env=env)
    done = cordon.build("-c", history, env=env)
    assert done.returncode == 0, done.stderr
    assert shell(cordon, OBJECTS) == shell(cordon, OBJECTS, cwd=twin) != ""
    return done


def test_a_history_has_the_same_objects_inside_as_outside(cordon):
    for name, content in {
        ".gitconfig": IDENTITY + SETTINGS,
        ".config/git/attributes": "*.back filter=backwards\n*.mine merge=mine\n",
        ".config/git/ignore": "*.log\n",
        "template": "from the template\n",
        "side": "[author]\nname = On Side\n",
        "remote": "[author]\nemail = remote@example.com\n",
        "system": "[committer]\nname = From System\n",
    }.items():
        cordon.write(cordon.home / name, content)
    env = DATES | {
        "GIT_CONFIG_SYSTEM": cordon.home / "system",
        "GIT_CONFIG_COUNT": 1,
        "GIT_CONFIG_KEY_0": "core.fileMode",
        "GIT_CONFIG_VALUE_0": "false",
        "GIT_CONFIG_PARAMETERS": r"'committer.email'='o'\''hara@example.com' 'merge.log'",
    }
    done = run_twice(cordon, "git remote add origin https://example.com/a/b", HISTORY, env)
    assert "cordon:" not in done.stderr


def test_lfs_commits_the_pointer(cordon):
    if not shutil.which("git-lfs"):
        unavailable("git-lfs is not installed")
    cordon.write(cordon.home / ".gitconfig", IDENTITY)
    env = DATES | {"GIT_CONFIG_NOSYSTEM": 1}
    prepare = "git lfs install --skip-repo; echo '*.bin filter=lfs -text' > .gitattributes"
    history = "seq 1000 > big.bin; git add -A; git commit -qm big; rm big.bin; git restore big.bin; tail -1 big.bin"
    done = run_twice(cordon, prepare, history, env)
    assert done.stdout == "1000\n"
    assert "oid sha256:" in shell(cordon, "git show HEAD:big.bin")
    assert "git lfs update" in done.stderr
    shell(cordon, "git lfs update")
    done = cordon.build("-c", "seq 9 > big.bin; git commit -qam again", env=env)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("scope", ["--global", "--local"])
def test_a_filter_whose_program_is_missing_stops_the_commit(plain, scope):
    program = plain.write(plain.home / "tools/upper", "#!/bin/sh\ntr a-z A-Z\n", 0o755)
    repository(plain, script=f"git config {scope} filter.upper.clean {program}; echo 'f filter=upper' > .gitattributes")
    script = "echo text > f && git add f && git commit -qm inside"
    done = plain.build("-c", script)
    assert done.returncode != 0
    assert "filter 'upper' failed" in done.stderr
    assert plain.build("--read", program, "-c", script).returncode == 0
    assert shell(plain, "git show HEAD:f") == "TEXT\n"


def test_a_command_that_may_hold_a_credential_is_named_and_stays_outside(plain):
    config = """[filter "crypt"]
        clean = openssl enc -aes-256-cbc -k private-word
        [alias] up = push https://private-word@example.com/
    """
    repository(plain, config, "echo 'f filter=crypt' > .gitattributes")
    env = {"GIT_CONFIG_COUNT": 1, "GIT_CONFIG_KEY_0": "http.extraHeader", "GIT_CONFIG_VALUE_0": "private-word"}
    done = plain.build("-c", "git config -l; env; git up; echo text > f; git add f", env=env)
    assert done.returncode != 0
    assert "private-word" not in done.stdout + done.stderr
    assert "filter.crypt.clean is left out" in done.stderr
    assert "alias.up is left out" in done.stderr


def test_missing_signatures_and_hooks_are_named_only_when_a_commit_was_made(plain):
    hook = plain.write(plain.home / "hooks/commit-msg", '#!/bin/sh\necho hooked > "$1"\n', 0o755)
    config = "[commit]\ngpgSign = true\n[tag]\ngpgSign\n[core]\nhooksPath = ~/hooks\n"
    repository(plain, config, "git commit -q --no-gpg-sign --allow-empty -m first")
    assert plain.build("-c", "git status; git switch -qc other").stderr == ""
    commit = ["--", "git", "commit", "-q", "--allow-empty", "-m", "inside"]
    said = plain.build(*commit).stderr
    assert said.count("commit.gpgSign") == said.count(f"--read {hook.parent}") == 1
    assert "tag.gpgSign" not in said
    assert "--env GIT_INDEX_FILE" in plain.build(*commit, env={"GIT_INDEX_FILE": "other"}).stderr
    assert "hooksPath" not in plain.build("--read", hook.parent, *commit).stderr
    assert shell(plain, "git log -1 --format=%s") == "hooked\n"
    assert "tag.gpgSign" in plain.build("--", "git", "tag", "-am", "tag", "v1").stderr


BRANCHES = """mkdir .vscode; for f in .vscode/settings.json .vscode/gone .envrc secret; do echo old > $f; done
git add -A; git commit -qm old; git switch -qc next
for f in .vscode/settings.json ".vscode/it's new" .envrc; do echo newer > "$f"; done; rm .vscode/gone
git add -A; git commit -qm new; git switch -qc secrets main; echo newer > secret; git commit -qam secret
git switch -q main"""


def repair(cordon, said):
    for command in re.findall(r"is stale: .* run `(.*)`", said):
        shell(cordon, command)


def test_files_that_a_checkout_could_not_update_are_named_with_their_repair(cordon):
    repository(cordon, script=BRANCHES)
    said = cordon.build("--", "git", "switch", "next").stderr
    assert said.count("is stale") == 4, said
    repair(cordon, said)
    assert shell(cordon, "git branch --show-current; git status --porcelain") == "next\n"

    flags = [word for path in set(re.findall(r"pass --write (\S+)", said)) for word in ["--write", path]]
    done = cordon.build(*flags, "--", "git", "switch", "-q", "main")
    assert (done.returncode, done.stderr) == (0, "")
    assert shell(cordon, "git status --porcelain") == ""


def test_an_atomic_checkout_names_its_stale_files_too(plain):
    repository(plain, script=BRANCHES)
    said = plain.build("--atomic", "--", "git", "switch", "next").stderr
    assert said.count("is stale") == 4, said
    repair(plain, said)
    assert shell(plain, "git branch --show-current; git status --porcelain") == "next\n"


def test_the_apply_of_a_stage_names_the_stale_files_again(plain):
    repository(plain, script=BRANCHES)
    plain.run("--stage", "s", "--", "git", "switch", "next", check=True)
    said = plain("apply", "s", check=True).stderr
    assert said.count("is stale") == 4, said
    repair(plain, said)
    assert shell(plain, "git branch --show-current; git status --porcelain") == "next\n"

    plain.run("--stage", "s", "--write", ".vscode", "--write", ".envrc", "--", "git", "switch", "main", check=True)
    assert "is stale" not in plain("apply", "s", "--write", ".vscode", "--write", ".envrc", check=True).stderr


def test_a_hidden_file_that_a_checkout_could_not_update_is_named(plain):
    repository(plain, script=BRANCHES)
    said = plain.build("--hide", "secret", "--", "git", "switch", "-f", "secrets").stderr
    assert re.search("secret is stale.*--hide", said), said
    repair(plain, said)
    assert (plain.workspace / "secret").read_text() == "newer\n"


def test_a_commit_right_after_such_a_checkout_is_named(plain):
    repository(plain, script=BRANCHES)
    said = plain.build("-c", "git switch next; git commit -qam undone").stderr
    assert "-newer" in shell(plain, re.search(r"if `(git diff .*envrc)`", said)[1])


def test_the_users_own_edit_to_a_protected_file_is_not_called_stale(plain):
    repository(plain, script=f"{BRANCHES}; echo mine > .vscode/settings.json; echo mine > .envrc")
    done = plain.build("-c", "git add .envrc && git rm -q --cached .vscode/gone && git commit -qm inside")
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("value", [":(optional)hk", "%(prefix)/../../..{workspace}/hk", "~root/..{workspace}/hk"])
def test_every_spelling_of_a_path_is_protected(plain, value):
    value = value.format(workspace=plain.workspace)
    repository(plain, script=f"mkdir hk; touch hk.inc; git config core.hooksPath '{value}'")
    shell(plain, f"git config include.path '{value.replace(')hk', ')../hk')}.inc'")
    done = plain.build("-c", "touch hk/pre-commit; echo '#' >> hk.inc; touch other")
    assert done.stderr.count("Read-only file system") == 2, done.stderr
    assert (plain.workspace / "other").exists()
