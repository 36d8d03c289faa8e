"""--home keeps HOME between runs, apart from the user's own and from every other."""

import json
import re

import pytest

from support.images import busybox_tar
from support.named import started
from support.python import script
from support.subids import with_subordinate_ids


def files_of(cordon, name):
    return cordon.state / f"homes/{name}/files-{cordon.user.uid}"


def test_a_home_lasts_under_its_name_and_shows_nothing_else(cordon):
    cordon.write(cordon.home / "private", "mine")
    cordon.run("--home", "a", "-c", "echo kept > ~/login; touch $XDG_RUNTIME_DIR/socket", check=True)
    line = f"cat ~/login ~/private ~/socket ~/../home.json {cordon.state}/homes/a/home.json"
    assert cordon.run("--home", "a", "--read", cordon.home, "-c", line).stdout == "kept\n"
    assert cordon.run("--home", "b", "--read", cordon.home, "-c", f"{line} {files_of(cordon, 'a')}/login").stdout == ""
    assert cordon.run("-c", line).stdout == ""
    assert (files_of(cordon, "a") / "login").stat().st_uid == cordon.user.uid


def test_a_link_planted_in_a_home_leads_cordon_nowhere(cordon):
    victim = cordon.folder(cordon.root / "victim")
    cordon.write(victim / "file", "")
    setup = {"files": {"/run/cordon/home/.config/tool/settings": "a mirror"}}
    cordon.write(cordon.home / ".config/cordon/config.json", json.dumps({"setup": {"managers": {"tool": setup}}}))
    assert cordon.build("--home", "a", "-c", "cat ~/.config/tool/settings; touch ~/.config/own").stdout == "a mirror"
    cordon.build(
        "--home", "a", "-c", f"cd; rm -r .cache .config; ln -s {victim} .cache; ln -s {victim} .config", check=True
    )
    cordon.build("--home", "a", "-c", "touch ~/.cache/new", check=True)
    assert [path.name for path in victim.iterdir()] == ["file"]


def test_caches_stay_with_the_workspace_and_git_settings_with_the_home(plain):
    plain.write(plain.home / ".gitconfig", "[user]\nname = Outside\n")
    plain.build("--home", "a", "-c", "touch ~/.cache/fetched; git config --global user.email a@example.com", check=True)
    line = "ls ~/.cache/; git config user.name; git config user.email"
    assert plain.build("--home", "a", "-c", line).stdout == "fetched\nOutside\na@example.com\n"
    other = plain.folder(plain.root / "other")
    assert plain.build("--home", "a", "-c", line, cwd=other).stdout == "Outside\na@example.com\n"


def test_sandboxes_share_a_home_which_only_rm_removes(make_cordon, user):
    cordon = make_cordon(user, "auto")
    with started(cordon, "--home", "a"):
        cordon.run("--home", "a", "-c", "mkdir -p ~/d/e; echo shared > ~/f; chmod 0 ~/d", check=True)
        assert cordon("exec", "dev", "-c", "cat ~/f").stdout == "shared\n"
        [home] = json.loads(cordon("home", "ls", "--json").stdout)
        assert (home["name"], home["in_use"]) == ("a", True)
        assert "a sandbox is using the home 'a'" in cordon("home", "rm", "a").stderr
    cordon("gc", "--caches", check=True)
    assert cordon("home", "ls").stdout.split()[2] == "a"
    done = cordon("home", "rm", "missing", "a")
    assert done.returncode == 125 and "there is no home 'missing'" in done.stderr
    assert list((cordon.state / "homes").iterdir()) == []


def test_a_home_counts_for_the_disk_cap(plain):
    fill = "head -c 24M /dev/zero > ~/%s"
    assert plain.report("--home", "a", "--disk", "32M", "-c", fill % "old")["outcome"] == "exited"
    report = plain.report("--home", "a", "--disk", "8M", "-c", fill % "new")
    assert (report["outcome"], report["home"]) == ("out_of_disk", "a")


def test_a_home_works_in_an_image(make_cordon, user):
    cordon = make_cordon(user, "native")
    cordon("image", "import", busybox_tar(cordon.root / "image.tar"), "localhost/cordon-homes", check=True)
    for options in [[], ["--writable-root"], ["--policy", "container"], ["--user", "app"]]:
        cordon.run("--image", "localhost/cordon-homes", "--home", "a", *options, "-c", "echo x >> ~/f", check=True)
    assert cordon.run("--home", "a", "-c", "cat ~/f").stdout == "x\n" * 4
    cordon("home", "rm", "a", check=True)


def test_an_engines_image_has_a_home_but_not_for_its_own_accounts(docker, image_of_machine):
    options = ["--image", image_of_machine, "--home", "a"]
    docker.run(*options, "-c", "echo kept > ~/f", check=True)
    assert docker.run(*options, "-c", "cat ~/f").stdout == "kept\n"
    done = docker.run(*options, "--user", "root", "-c", "")
    assert done.returncode == 125 and "does not mount for an image's accounts" in done.stderr


def test_a_range_of_ids_leaves_a_home_that_its_owner_can_remove(make_cordon, user):
    cordon = make_cordon(user, "native")
    if user.uid:
        with_subordinate_ids(cordon)
    cordon("image", "import", busybox_tar(cordon.root / "image.tar"), "localhost/cordon-homes", check=True)
    options = ["--image", "localhost/cordon-homes", "--home", "a", "--user"]
    cordon.run(*options, "root", "-c", "mkdir -m 700 ~/d; touch ~/d/f; chown -R app ~/d", check=True)
    done = cordon.run(*options, "app", "-c", "touch ~/g")
    assert (done.returncode, "could not use the home" in done.stderr) == ((125, True) if user.uid else (0, False))
    cordon("home", "rm", "a", check=True)
    assert list((cordon.state / "homes").iterdir()) == []


def test_a_remote_engine_refuses_a_home(remote):
    done = remote.run("--home", "a", "-c", "")
    assert done.returncode == 125 and "a remote sandbox cannot mount" in done.stderr


@pytest.mark.parametrize("name", ["", "..", "a/b", "~", ".hidden", "x" * 65])
def test_a_bad_name_is_refused(make_cordon, user, name):
    cordon = make_cordon(user, "auto")
    for done in [cordon.run("--home", name, "-c", ""), cordon("home", "rm", name)]:
        assert done.returncode == 125 and "is not the name of a home" in done.stderr


def test_a_workspace_policy_needs_trust_to_name_a_home(plain):
    policy = ["--policy", plain.write("policy.json", '{"filesystem": {"home": "a"}}')]
    assert "may not use a home that lasts" in plain.run(*policy, "-c", "").stderr
    assert json.loads(plain("explain", "--json", "--trust-policy", *policy).stdout)["home"] == "a"


def test_a_placeholder_keeps_only_a_known_prefix_and_lasts_with_its_home(plain):
    def placeholder(value, *options):
        return plain.run(*options, "--secret", "KEY=a.test", "-c", "echo $KEY", env={"KEY": value}).stdout.strip()

    for prefix in ["sk-ant-api03-", "sk-proj-", "ghp_", "AIza", ""]:
        assert re.fullmatch(f"{prefix}cordon-[0-9a-f]{{32}}", placeholder(f"{prefix}made-up_value"))
    file = plain.write(plain.home / "key", "ghp_made-up\n")
    assert placeholder(None, "--secret-file", f"KEY={file}").startswith("ghp_cordon-")
    kept = placeholder("sk-proj-one", "--home", "a")
    assert placeholder("sk-proj-two", "--home", "a") == kept
    assert kept not in {placeholder("sk-proj-one", "--home", "b"), placeholder("sk-proj-one")}


def test_python_makes_lists_and_removes_homes(plain):
    source = """
        cordon.run(["sh", "-c", "echo kept > ~/f"], home="a")
        print(cordon.run(["sh", "-c", "cat ~/f"], home="a").stdout, [home["name"] for home in cordon.homes.list()])
        cordon.homes.remove("a")
        print(cordon.homes.list())
    """
    plain.run("-c", "", check=True)
    assert script(plain, source).split() == ["kept", "['a']", "[]"]
