"""What holds wherever the sandbox gets a copy of the workspace: on a remote engine, and in a pod."""

import os

from support.named import started

SECOND = 10**9
WHOLE = 1_700_000_000 * SECOND


def check_times_go_in_and_a_touch_comes_back(cordon):
    """Gives the time that came back with a changed file, and the one that it had inside."""
    files = {name: cordon.write(name, "old\n") for name in ["older", "newer", "stamp", "kept", "edited"]}
    for path in files.values():
        os.utime(path, ns=(WHOLE, WHOLE + SECOND // 10))
    os.utime(files["newer"], ns=(WHOLE, WHOLE + 900_000_007))
    before = {name: path.stat() for name, path in files.items()}
    with started(cordon, "--policy", "workspace-write") as run:
        script = """import os
print(os.stat("newer").st_mtime_ns)
open("made", "w").close()
for name in ["made", "stamp", "edited"]:
    os.utime(name, ns=(0, os.stat("newer").st_mtime_ns + 5 * 10**9))"""
        assert int(run("--", "python3", "-c", script, check=True).stdout) == WHOLE + 900_000_007
        files["edited"].write_text("mine\n")
        mine = files["edited"].stat()
        cordon("stop", "dev", check=True)
    after = {name: path.stat() for name, path in files.items()}
    made = (cordon.workspace / "made").stat().st_mtime_ns
    assert (after["stamp"].st_ino, after["stamp"].st_mtime_ns) == (before["stamp"].st_ino, made)
    assert after["kept"].st_ctime_ns == before["kept"].st_ctime_ns
    assert (files["edited"].read_text(), after["edited"].st_mtime_ns) == ("mine\n", mine.st_mtime_ns)
    return made, WHOLE + 5_900_000_007


def check_the_same_change_on_both_sides_is_no_conflict(cordon):
    edited, gone = cordon.write("edited", "old\n"), cordon.write("gone", "old\n")
    with started(cordon, "--policy", "workspace-write") as run:
        edited.write_text("mine\n")
        gone.unlink()
        cordon("cp", "edited", "dev:edited", check=True)
        run("-c", "rm gone; mkdir out; echo early > out/early; ln -s early out/link", check=True)
        cordon("cp", "dev:out", ".", check=True)
        (cordon.workspace / "out/early").chmod(0o600)
        run("-c", "cat edited > out/late", check=True)
        cordon("stop", "dev", check=True)
    assert [(cordon.workspace / "out" / name).read_text() for name in ["link", "late"]] == ["early\n", "mine\n"]
    assert (edited.read_text(), gone.exists()) == ("mine\n", False)
    assert (cordon.workspace / "out/early").stat().st_mode & 0o777 == 0o600


def check_a_change_after_the_copy_is_still_a_conflict(cordon):
    for number, line in enumerate(["echo later >> {}", "chmod +x {}"]):
        name = f"file{number}"
        with started(cordon, "--policy", "workspace-write") as run:
            run("-c", f"echo early > {name}", check=True)
            cordon("cp", f"dev:{name}", ".", check=True)
            run("-c", line.format(name), check=True)
            done = cordon("stop", "dev")
        assert (done.returncode, f"{name} has changed" in done.stderr) == (125, True), done.stderr
        assert (cordon.workspace / name).read_text() == "early\n"


def check_diff_shows_what_apply_would_bring(cordon):
    kept = cordon.write("kept", "old\n")
    with started(cordon, "--stage", "review") as run:
        run("-c", "echo first > new; rm kept", check=True)
        patch = cordon("diff", "review", check=True).stdout
        assert ("+first" in patch, "-old" in patch, kept.exists()) == (True, True, True), patch
        cordon("apply", "review", check=True)
        assert (os.listdir(cordon.workspace), cordon("diff", "review", check=True).stdout) == (["new"], "")
        run("-c", "echo second >> new", check=True)
        assert "+second" in cordon("diff", "review", check=True).stdout
