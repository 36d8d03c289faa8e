"""Root inside a pod, which is the node's root."""

import errno
import platform

import pytest

from support.named import started
from support.runner import unavailable

full = pytest.mark.kubernetes_full
# It asks for the mode and owner that each file has already, since a change in /proc would be the whole machine's.
SET_AS_IT_IS = """
import ctypes, os, sys
if sys.argv[1] == "undumpable":
    ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)
for path in sys.argv[2:]:
    fd, was = os.open(path, os.O_RDONLY), os.stat(path)
    done = 0
    for target in [path, fd, f"/proc/self/fd/{fd}"]:
        for call, *values in [(os.chmod, was.st_mode & 0o7777), (os.chown, was.st_uid, was.st_gid)]:
            try:
                call(target, *values)
                done += 1
            except PermissionError:
                pass
    print(done)
sys.exit(1)
"""


def test_root_in_a_pod_changes_no_mode_or_owner_in_the_nodes_proc(kubernetes):
    with started(kubernetes, "--user", "root") as run:
        made = run("sh", "-c", "cd /tmp; touch own; ln -s /proc/meminfo link; chmod 604 own; stat -c %a own")
        assert made.stdout == "604\n", made.stderr
        paths = ["/tmp/own", "/proc/meminfo", "/tmp/link", "/proc/sysvipc"]
        done = run("python3", "-c", SET_AS_IT_IS, "plain", *paths)
        assert done.stdout.split() == ["6", "0", "0", "0"], done.stderr
        assert "which the whole node shares" in done.stderr
        done = run("python3", "-c", SET_AS_IT_IS, "undumpable", "/proc/meminfo")
        assert (done.stdout, "undumpable process" in done.stderr) == ("0\n", True), done.stderr
        assert run("--user", "1234", "touch", "/tmp/other").returncode == 0
        done = run("--user", "1234", "python3", "-c", SET_AS_IT_IS, "undumpable", "/tmp/other", "/proc/meminfo")
        assert done.stdout.split()[1:] == ["0"], done.stderr
        line = "import ctypes, os; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0); os.chmod('/tmp/other', 0o600)"
        assert run("--user", "1234", "python3", "-c", line).returncode == 0


@full
@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 has calls with 16-bit ids")
def test_root_in_a_pod_cannot_use_the_chown_with_16_bit_ids(kubernetes):
    source = """
        void run(void)
        {
            long result = 182;
            __asm__ volatile("int $0x80" : "+a"(result) : "b"("/tmp"), "c"(0xffff), "d"(0xffff) : "memory");
            __asm__ volatile("int $0x80" : : "a"(1), "b"(-result));
        }
    """
    flags = ["-m32", "-static", "-nostdlib", "-fno-pie", "-fno-stack-protector", "-Wl,-e,run"]
    kubernetes.host("cc", *flags, kubernetes.write("old.c", source), "-o", "old", check=True)
    if kubernetes.run("./old").returncode != 0:
        unavailable("this kernel runs no 32-bit programs")
    done = kubernetes.run("--user", "root", "./old")
    assert (done.returncode, "chown16" in done.stderr) == (errno.EPERM, True), done.stderr


@full
def test_files_and_secrets_reach_a_pod_with_root_inside_and_apt_stays_root(kubernetes):
    kubernetes.write("given", "new\n")
    options = ["--writable-root", "--secret", "TOKEN=api.example.test"]
    with started(kubernetes, *options, env={"TOKEN": "made-up-value"}) as run:
        assert run("sh", "-c", "echo old >/tmp/kept; chmod 604 /tmp/kept; test -s $SSL_CERT_FILE").returncode == 0
        kubernetes("cp", "given", "dev:/tmp/kept", check=True)
        assert run("sh", "-c", "cat /tmp/kept; stat -c %a /tmp/kept").stdout == "new\n604\n"
        assert 'APT::Sandbox::User "root"' in run("sh", "-c", "cat $APT_CONFIG").stdout
