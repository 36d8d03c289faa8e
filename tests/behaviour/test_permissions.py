"""Permissions, and the policy plugin, which holds none."""

import os
import stat
import subprocess

import pytest

from support.runner import unavailable

PLUGIN = ["--policy", "plugin"]
NODES = {"gpu": "/dev/dri/renderD128", "audio": "/dev/snd/pcmC0D0p", "video": "/dev/video0"}
DEVICE_GROUP = 61988
# A /dev of the test's own. Its stand-ins are links, because an engine does not share this mount namespace.
PRIVATE_DEV = """
set -e; node=$1; shift; dev=$node.dev; mkdir -p "$dev"; mount -t tmpfs -o mode=755 none "$dev"
cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty "$dev"; mkdir "$dev/dri" "$dev/snd"
for name in dri/renderD128 snd/pcmC0D0p video0; do ln -s "$node" "$dev/$name"; done
mount -n --bind "$dev" /dev; exec "$@"
"""


def test_a_plugin_has_no_workspace_and_no_proxy_until_they_are_permitted(cordon):
    file = cordon.write("file", "seen\n")
    line = f"cat {file}; echo ${{http_proxy:+proxy}}; pwd"
    assert cordon.run(*PLUGIN, "-c", line).stdout.split() == ["/run/cordon/home"]
    permitted = cordon.run(*PLUGIN, "--permit", "network,filesystem", "-c", line)
    assert permitted.stdout.split() == ["seen", "proxy", str(cordon.workspace)]


def test_a_plugin_gets_only_the_listed_paths(cordon):
    cordon.write("in/a", "listed\n")
    cordon.write("b", "unlisted\n")
    out = cordon.folder("out")
    done = cordon.run(*PLUGIN, "--permit", "filesystem", "--read", "in", "--write", "out", "-c", "cat in/a b >out/c")
    assert (done.returncode, (out / "c").read_text()) == (1, "listed\n")


def test_readonly_keeps_its_workspace_beside_listed_paths(plain):
    plain.write("b", "kept")
    assert plain.run("--read", plain.folder(plain.root / "data"), "--", "cat", "b").stdout == "kept"


def test_only_a_policy_without_a_workspace_runs_from_the_home_folder(plain):
    assert plain.run(*PLUGIN, "--", "test", "!", "-e", plain.home, cwd=plain.home).returncode == 0
    assert "your home folder" in plain.run(*PLUGIN, "--permit", "filesystem", "--", "true", cwd=plain.home).stderr


@pytest.mark.parametrize(
    ("flags", "name"),
    [
        ("--allow example.com", "network"),
        ("--secret LANG=example.com", "network"),
        ("--read .", "filesystem"),
        ("--memory 257M", "memory-large"),
        ("--memory 0", "memory-large"),
        ("--policy full --allow-full-access --permit no-network", "network"),
    ],
)
def test_a_contradiction_names_the_permission_that_resolves_it(plain, flags, name):
    refused = plain.run(*PLUGIN, *flags.split(), "--", "true")
    assert refused.returncode == 125
    assert f"--permit {name}" in refused.stderr
    assert plain.run(*PLUGIN, *flags.split(), "--permit", name, "--", "true").returncode == 0


@pytest.mark.parametrize("flags", [PLUGIN, ["--policy", "rw", "--permit", "none"]])
def test_memory_stops_at_256m_without_memory_large(plain, flags):
    hog = ["--", "dd", "if=/dev/zero", "of=/dev/null", "bs=300M", "count=20"]
    assert plain.report(*flags, *hog)["outcome"] == "out_of_memory"
    assert plain.report(*flags, "--permit", "memory-large", "--memory", "1G", *hog[:-1], "count=1")["exit_code"] == 0


@pytest.mark.parametrize("name", [*NODES, "all"])
def test_a_file_in_the_workspace_grants_devices_only_once_trusted(plain, name):
    plain.write("p.json", f'{{"permissions": ["{name}"]}}')
    assert "may not grant devices" in plain.run("--policy", "p.json", "--", "true").stderr
    assert plain.run("--policy", "p.json", "--trust-policy", "--", "true").returncode == 0


def test_each_device_permission_exposes_its_own_nodes(cordon):
    if os.geteuid() != 0:
        unavailable("only root can make a device node")
    node = cordon.root / "node"
    os.mknod(node, stat.S_IFCHR, os.stat("/dev/null").st_rdev)
    os.chown(node, 0, DEVICE_GROUP)
    node.chmod(0o660)
    groups = ",".join(map(str, [DEVICE_GROUP, *cordon.user.credentials.get("extra_groups", [])]))
    argv = ["unshare", "--mount", "sh", "-c", PRIVATE_DEV, "sh", node, "setpriv", f"--reuid={cordon.user.uid}"]
    argv += [f"--regid={cordon.user.gid}", f"--groups={groups}", cordon.program, "run", "--backend", cordon.backend]
    line = f"for n in {' '.join(NODES.values())}; do test -c $n && echo x >$n && echo $n; done"
    for permit, expected in [("network", []), *((name, [path]) for name, path in NODES.items())]:
        command = [*argv, "--permit", permit, "-c", line]
        done = subprocess.run(command, env=cordon.env, cwd=cordon.workspace, input="", capture_output=True, text=True)
        if cordon.is_remote and expected:
            assert (done.returncode, done.stdout) == (125, "")
            place = "a pod" if cordon.backend == "kubernetes" else "a remote engine"
            assert f"{place} cannot reach this machine's" in done.stderr
        else:
            assert (done.stdout.split(), done.stderr) == (expected, "")
