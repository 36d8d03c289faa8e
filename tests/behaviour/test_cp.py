import os

import pytest

from support.named import started


def test_files_and_folders_go_both_ways(cordon):
    content = os.urandom(300_000)
    tree = cordon.folder(cordon.root / "tree")
    cordon.write(tree / "deep/er/data", content)
    cordon.write(tree / "odd\nname: é", "")
    cordon.write(tree / "script", "#!/bin/sh\necho ran\n", 0o755)
    cordon.folder(tree / "empty")
    (tree / "link").symlink_to(cordon.write(cordon.root / "private", "private"))
    with started(cordon) as run:
        cordon("cp", tree, "dev:/tmp", check=True)
        assert run("-c", "/tmp/tree/script; cat /tmp/tree/link").stdout == "ran\n"
        cordon("cp", "dev:/tmp/tree", "back", check=True)
        cordon.host("diff", "-r", "--no-dereference", tree, "back", check=True)
        assert cordon.host("back/script").stdout == "ran\n"

        cordon("cp", "dev:/tmp/tree/deep/.", ".", check=True)
        assert (cordon.workspace / "er/data").read_bytes() == content
        assert "cannot write" in cordon("cp", tree / "script", "dev:script").stderr
        assert "No such file" in cordon("cp", "dev:/tmp/tree/link", "stolen").stderr
        assert sorted(os.listdir(cordon.workspace)) == ["back", "er"]


@pytest.mark.parametrize("options", [[], ["-e", "HOME=/var/tmp"]])
def test_a_tilde_is_the_home_inside(cordon, options):
    cordon.write("file", "sent")
    with started(cordon, "--policy", "workspace-write", *options) as run:
        for destination in ["~", "~/", "~/a/other"]:
            cordon("cp", "file", f"dev:{destination}", check=True)
        assert run("-c", "cat ~/file ~/a/other").stdout == "sentsent"
        cordon("cp", "dev:~/a/other", "back", check=True)
        assert sorted(os.listdir(cordon.workspace)) == ["back", "file"]
        for name in ["./~", "~draft"]:
            cordon("cp", "file", f"dev:{name}", check=True)
        assert "cannot write /usr/file:" in cordon("cp", "file", "dev:/usr/").stderr
    files = {path.name: path.read_text() for path in cordon.workspace.iterdir()}
    assert files == dict.fromkeys(["back", "file", "~", "~draft"], "sent")


def test_a_tilde_is_refused_where_an_older_cordon_recorded_no_home(plain):
    plain.write("file", "sent")
    with started(plain, "--policy", "workspace-write"):
        record = plain.state / "sandboxes/dev.json"
        record.write_text(record.read_text().replace('"home"', '"none"'))
        done = plain("cp", "file", "dev:~/")
        assert (done.returncode, "give the whole path" in done.stderr) == (125, True), done.stderr
        plain("cp", "file", "dev:/tmp/", check=True)
    assert os.listdir(plain.workspace) == ["file"]


def test_nothing_is_written_through_a_link(plain):
    outside = plain.folder(plain.root / "outside")
    victim = plain.write(outside / "file", "mine")
    with started(plain, "--policy", "rw") as run:
        plant = f"mkdir out; ln -s {outside} out/sub; ln -s {outside} dir; ln -s {victim} file"
        run("-c", f"mkdir -p /tmp/out/sub; echo theirs > /tmp/out/sub/file; {plant}", check=True)
        for source, destination in [
            ("/tmp/out", "."),
            *(("/tmp/out/sub/file", to) for to in ["file", "dir/", "dir/x"]),
        ]:
            done = plain("cp", f"dev:{source}", destination)
            assert (done.returncode, "link" in done.stderr) == (125, True)
        assert "link" in plain("cp", "dir/file", "dev:/tmp").stderr
        os.link(victim, plain.workspace / "hard")
        plain("cp", "dev:/tmp/out/sub/file", "hard", check=True)
        assert (os.listdir(outside), victim.read_text()) == (["file"], "mine")

        plain("cp", "dev:/tmp/out/sub/file", outside, check=True)
        assert victim.read_text() == "theirs\n"


def test_a_file_copied_onto_itself_survives(plain):
    file = plain.write("file", "content")
    with started(plain, "--policy", "rw"):
        plain("cp", "file", "dev:", check=True)
        plain("cp", "dev:file", ".", check=True)
        assert file.read_text() == "content"
        plain("cp", plain.write("other", "CONTENT"), "dev:file", check=True)
        assert file.read_text() == "CONTENT"


def test_a_fifo_is_left_out_and_named(plain):
    with started(plain) as run:
        run("-c", "mkdir /tmp/d; cd /tmp/d; touch a z; mkfifo m", check=True)
        done = plain("cp", "dev:/tmp/d", ".")
        assert (done.returncode, "/tmp/d/m is not a file" in done.stderr) == (125, True)
        assert sorted(os.listdir(plain.workspace / "d")) == ["a", "z"]


def test_one_side_must_name_a_sandbox(plain):
    for operands in [("a", "./b:c"), ("a:x", "b:y")]:
        assert "exactly one side" in plain("cp", *operands).stderr
