"""A command that fails at a wall is told the flag that opens it, and that flag works."""

import shlex

import pytest

from support.runner import SYSTEM_PATH


def hints(done):
    return [line for line in done.stderr.splitlines() if line.startswith("cordon: ")]


def proposed(done, flag):
    (hint,) = hints(done)
    return shlex.split(hint[hint.rindex(flag) :])[:2]


def test_a_program_that_only_the_host_has_names_the_read_that_shows_it(cordon):
    program = cordon.write(cordon.home / "my tools/bin/tool", "#!/bin/sh\necho ran\n", 0o755)
    done = cordon.run("--", program)
    assert done.returncode == 127
    assert proposed(done, "--read") == ["--read", str(program.parents[1])]
    assert cordon.run(*proposed(done, "--read"), "--", program).stdout == "ran\n"


@pytest.mark.parametrize("argv", [["--", "tool"], ["-c", "tool"], ["--", "make"], ["--", "./script"], ["--", "./link"]])
def test_the_read_is_named_however_the_program_was_reached_and_is_never_the_home(plain, argv):
    program = plain.write(plain.home / "tool", "#!/bin/sh\necho ran\n", 0o755)
    plain.write("Makefile", "all:\n\t@tool\n")
    plain.write("script", f"#!{program}\n", 0o755)
    (plain.workspace / "link").symlink_to(program)
    env = {"PATH": f"{plain.home}:{SYSTEM_PATH}"}
    assert proposed(plain.run(*argv, env=env), "--read") == ["--read", str(program)]
    assert plain.run("--read", program, *argv, env=env).stdout == "ran\n"


def test_a_write_to_a_read_only_workspace_names_cordon_build(cordon):
    assert ("cordon start" if cordon.is_long_lived else "cordon build") in hints(cordon.run("--", "touch", "f"))[0]
    done = cordon.build("--", "touch", "f")
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    "line",
    [
        "echo x > {}",
        "touch {}",
        "cp /etc/passwd {}",
        'python3 -c \'open("{}", "w")\'',
        'node -e \'fs.writeFileSync("{}", "")\'',
        "yes | head -c 100000 >&2; touch {}",
    ],
)
def test_a_write_outside_names_the_write_that_allows_it(plain, line):
    folder = plain.folder(plain.root / "data")
    line = line.format(folder / "new")
    assert proposed(plain.build("--read", folder, "-c", line), "--write") == ["--write", str(folder)]
    assert plain.build("--write", folder, "-c", line).returncode == 0


@pytest.mark.parametrize("line", ["echo x > {}", "touch {}", "cp /etc/passwd {}", "mkdir {}"])
def test_a_new_file_in_a_folder_that_is_not_shown_names_the_write(plain, line):
    folder = plain.folder(plain.home / "data")
    assert hints(plain.build("-c", line.format(folder / "absent/new"))) == []
    assert proposed(plain.build("-c", line.format(folder / "new")), "--write") == ["--write", str(folder)]
    assert plain.build("--write", folder, "-c", line.format(folder / "new")).returncode == 0


def test_making_folders_in_the_home_folder_says_that_it_is_not_shown(cordon):
    (hint,) = hints(cordon.build("--", "mkdir", "-p", cordon.home / "data/new"))
    assert "does not show your home folder; --write FOLDER" in hint
    cordon.build("--write", cordon.folder(cordon.home / "data"), "--", "mkdir", cordon.home / "data/new", check=True)
    assert (cordon.home / "data/new").is_dir()


def test_a_home_folder_that_is_shown_is_not_called_unseen(plain):
    line = f"echo \"mkdir: cannot create directory '{plain.home}': Read-only file system\"; false"
    assert "does not show your home folder" in plain.build("-c", line).stderr
    assert "does not show your home folder" not in plain.build("--read", plain.home, "-c", line).stderr


def test_a_folder_beside_the_workspace_fails_loudly_and_is_named(cordon):
    done = cordon.build("--", "mkdir", "../out")
    assert done.returncode != 0
    assert proposed(done, "--write") == ["--write", str(cordon.root / "out")]


def test_a_full_scratch_folder_names_tmp_size(cordon):
    line = "head -c 2000000 /dev/zero > /tmp/big"
    assert "--tmp-size" in hints(cordon.run("--tmp-size", "1M", "-c", line))[0]
    assert cordon.run("--tmp-size", "4M", "-c", line).returncode == 0


def test_a_run_that_met_no_wall_or_got_past_it_gets_no_hint(plain):
    for line in ["false", "touch f; true", "no-such-program"]:
        assert hints(plain.run("-c", line)) == []


def test_a_command_cannot_have_a_private_path_proposed(plain):
    plain.write(plain.home / ".ssh/config", "")
    for path in [plain.home, plain.home / ".ssh/config", plain.home / ".bashrc", plain.state, "/"]:
        assert hints(plain.build("-c", f"echo '{path}: Read-only file system' >&2; false")) == []
