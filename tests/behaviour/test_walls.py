"""What the kernel keeps from the command, each beside proof that the same attempt works outside."""

import contextlib
import os
import platform
import secrets
import socket
import struct
import subprocess
from pathlib import Path

import pytest

from support.probes import attempt
from support.runner import REPOSITORY, unavailable

CONNECT = "python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"{}\")'"
NAMESPACES = ["mnt", "pid", "net", "ipc", "uts"]
WALLS, HELLO, FAILED = 7, 64, 66


def on_host(cordon):
    return lambda *arguments: cordon.host("sh", *arguments)


def compile_into(cordon, name, source, *flags):
    subprocess.run(["cc", "-D_GNU_SOURCE", *flags, source, "-o", cordon.workspace / name], check=True)
    return f"./{name}"


def test_dangerous_system_calls_never_reach_the_kernel(cordon):
    program = compile_into(cordon, "calls", REPOSITORY / "tests/programs/calls.c")
    assert cordon.run("--", program).stdout.split() == ["harmless"]
    outside = set(cordon.host(program).stdout.split())
    assert outside >= {"mount", "setns", "unshare", "clone", "clone3", "vsock", "inject", "inject-high-bits"}


def test_only_the_usual_socket_families_reach_the_kernel(cordon):
    """The kernel checks the type's flags first, so it answers EINVAL for any family and loads no module."""
    probe = """
import ctypes, errno
libc = ctypes.CDLL(None, use_errno=True)
def reaches(call, family, protocol):
    return call(family, -1, protocol, (ctypes.c_int * 2)()) < 0 and ctypes.get_errno() != errno.EAFNOSUPPORT
for call in libc.socket, libc.socketpair:
    print([family for family in range(-1, 64) if reaches(call, family, 0)])
    print([protocol for protocol in range(32) if reaches(call, 16, protocol)])
"""
    assert cordon.host("python3", "-c", probe).stdout == f"{list(range(-1, 64))}\n{list(range(32))}\n" * 2
    assert cordon.run("--", "python3", "-c", probe).stdout == "[1, 2, 10, 16]\n[0, 4, 15]\n" * 2


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the other ABI that is tried is x86's")
def test_a_call_through_another_abi_kills_the_process(cordon):
    source = cordon.write("abi.c", "#include <unistd.h>\nint main(void) { syscall(0x40000000 | 39); return 0; }")
    program = compile_into(cordon, "abi", source)
    assert cordon.host(program).returncode == 0
    assert cordon.report("--", program)["signal"] == 31
    assert "another ABI" in cordon.run("-c", f"{program} || exit 1").stderr


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 has a 32-bit ABI that is allowed")
def test_a_32_bit_program_runs_behind_the_same_walls(cordon):
    flags = ["-m32", "-static", "-nostdlib", "-fno-pie", "-fno-stack-protector", "-Wl,-e,run"]
    program = compile_into(cordon, "calls", REPOSITORY / "tests/programs/calls_32.c", *flags)
    if cordon.host("sh", "-c", f"{program}; exit $?").returncode != 4:
        unavailable("this kernel runs no 32-bit programs")
    (cordon.workspace / "folder").rmdir()
    (cordon.workspace / "file").unlink()
    assert cordon.build("--", program).returncode == 0


def test_the_filters_walls_are_named_once_and_only_after_a_failure(cordon):
    program = """
import ctypes, os, sys
libc = ctypes.CDLL(None)
open("/tmp/file", "w").close()
for _ in range(3):
    libc.unshare(0x10000000), libc.umount(b"/none"), libc.socket(40, -1, 0), libc.chmod(b"/tmp/file", 0o4755)
    libc.ptrace(16, 1, 0, 0), libc.ioctl(-1, 0x5412, 0), libc.klogctl(10, 0, 0), libc.syscall(425, 0, 0)
os._exit(int(sys.argv[1]))
"""
    walls = ["syslog", "--allow-namespaces", "a mount", "setuid", "AF_VSOCK", "TIOCSTI", "PID 1"]
    said = cordon.run("--", "sh", "-c", 'python3 -c "$0" 1 || exit 1', program).stderr
    refusals = [line for line in said.splitlines() if "refused" in line]
    assert len(refusals) == len(walls), said
    assert all(wall in line for wall, line in zip(walls, refusals, strict=True)), said
    assert "refused" not in cordon.run("--", "python3", "-c", program, "0").stderr
    assert "refused" not in cordon.run("--", "false").stderr


def test_a_refusal_is_named_only_to_the_exec_that_met_it(make_cordon, user):
    cordon = make_cordon(user, "native")
    cordon("start", "--backend", "native", "shared", check=True)
    try:
        waiting = cordon.argv("exec", "shared", "-c", "echo ready; read line; exit 1")
        with cordon.spawn(*waiting, stdin=subprocess.PIPE) as other:
            assert other.stdout.readline() == "ready\n"
            assert "refused" in cordon("exec", "shared", "-c", "(unshare --user true); exit 1").stderr
            assert "refused" not in other.communicate("\n", timeout=20)[1]
        assert "refused" not in cordon("exec", "shared", "--", "false").stderr
    finally:
        cordon("stop", "shared")


def test_harmless_calls_that_an_engine_would_refuse_work(cordon):
    probes = {"personality": "setarch --addr-compat-layout -R true", "limits": "prlimit --pid 1 --nofile"}
    probes["unshare"] = "python3 -c 'import ctypes; exit(ctypes.CDLL(None).unshare(0x400))'"
    assert attempt(cordon.run, probes) == set(probes)


@pytest.mark.parametrize("plain", [("native", None)], indirect=True)
def test_the_filter_holds_where_another_listener_exists(plain):
    source = plain.write(
        "outer.c",
        """#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
int main(int argc, char **argv) {
    struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    if (syscall(SYS_seccomp, 1, SECCOMP_FILTER_FLAG_NEW_LISTENER, &(struct sock_fprog){1, &allow}) < 0) return 9;
    return fork() ? wait(0) < 0 : execvp(argv[1], argv + 1);
}""",
    )
    outer = compile_into(plain, "outer", source)
    probes = {"setuid": "touch x; chmod u+s x", "namespace": "unshare --user true", "owner": "chown 1234 x"}
    expected = {"owner"} if plain.user.uid == 0 else set()
    assert attempt(lambda *words: plain.host(outer, *plain.argv("build", *words)), probes) == expected
    assert "second seccomp listener" in plain.run("--", outer, "true").stderr


def test_namespaces_can_be_made_only_when_the_policy_allows_them(cordon):
    probes = {"user": "unshare --user true", "nested": "unshare --user --pid --net --fork true"}
    probes["mount"] = "unshare --user --mount mount -t tmpfs none /tmp"
    assert attempt(cordon.run, probes) == set()
    assert attempt(cordon.run, probes, "--allow-namespaces") == {"user", "nested"}


def test_a_workspace_policy_needs_trust_to_allow_namespaces(plain):
    policy = plain.write("policy.json", '{"allow_namespaces": true}')
    assert "cordon trust" in plain.run("--policy", policy, "--", "true").stderr
    assert plain.run("--policy", policy, "--trust-policy", "--", "unshare", "--user", "true").returncode == 0


def test_the_command_has_namespaces_of_its_own(cordon):
    names = NAMESPACES + (["user", "cgroup"] if cordon.backend == "native" else [])
    paths = [f"/proc/self/ns/{name}" for name in names]
    inside = cordon.run("--", "readlink", *paths).stdout.split()
    assert len(inside) == len(paths)
    assert set(inside).isdisjoint(os.readlink(path) for path in paths)


def test_pid_1_cannot_be_traced_read_or_killed_but_a_child_can(cordon):
    seize = "python3 -c 'import ctypes; exit(ctypes.CDLL(None).ptrace(0x4206, {}, 0, 0))'"
    probes = {}
    for name, pid, before in [("init", "1", ""), ("child", "'$!'", "sleep 9 & ")]:
        probes[f"trace-{name}"] = before + seize.format(pid)
        probes[f"fds-{name}"] = before + f"readlink /proc/{pid.strip(chr(39))}/fd/0"
    probes["capable"] = "grep '^CapPrm:.*[1-9a-f]' /proc/1/status"
    if cordon.has_root_inside:  # PID 1 needs its eight capabilities, and SYS_PTRACE
        probes["capable"] = "! grep '^CapPrm:.0*804fb$' /proc/1/status"
    elif cordon.backend == "kubernetes":  # in a network namespace of its own, it binds low ports
        probes["capable"] = "! grep -E '^CapPrm:.0*(400)?$' /proc/1/status"
    probes["survives"] = "kill -KILL 1; kill -STOP 1; kill -TERM 1; true"
    assert attempt(cordon.run, probes) == {"trace-child", "fds-child", "survives"}


def test_the_hosts_processes_are_out_of_reach(cordon):
    with subprocess.Popen(["sleep", "60"], **cordon.user.credentials) as sleeper:
        try:
            probes = {"signal": f"kill -0 {sleeper.pid}", "see": f"test -e /proc/{sleeper.pid}"}
            assert attempt(on_host(cordon), probes) == {"signal", "see"}
            assert attempt(cordon.run, probes) == set()
        finally:
            sleeper.kill()


def test_the_hosts_sockets_are_out_of_reach_or_the_report_says_otherwise(cordon):
    name = f"cordon-test-{secrets.token_hex(8)}"
    with socket.socket(socket.AF_UNIX) as abstract, socket.socket(socket.AF_UNIX) as in_workspace:
        abstract.bind(f"\0{name}")
        in_workspace.bind(str(cordon.workspace / "host.sock"))
        (cordon.workspace / "host.sock").chmod(0o777)
        abstract.listen()
        in_workspace.listen()
        serve = (
            'python3 -c \'import socket as s; a = s.socket(1); a.bind("own"); a.listen(); s.socket(1).connect("own")\''
        )
        probes = {"abstract": CONNECT.format(f"\\0{name}"), "path": CONNECT.format("host.sock")}
        assert attempt(on_host(cordon), probes) == {"abstract", "path"}
        reached = attempt(cordon.build, probes | {"own": serve})

    level = next(each["level"] for each in cordon.report("--", "true")["guarantees"] if each["name"] == "unix_sockets")
    assert reached == {"enforced": {"own"}, "unsupported": {"own", "path"}}[level]


def test_the_kernels_settings_and_devices_cannot_be_changed(cordon):
    probes = {
        "sysctl": "test -w /proc/sys/kernel/core_pattern",
        "sysrq": "test -w /proc/sysrq-trigger && : >> /proc/sysrq-trigger",
        "device-mode": "chmod 666 /dev/null",
        "device-write": "echo > /dev/null",
        "terminal": "python3 -c 'import os; os.openpty()'",
        "cpus": "lscpu",
    }
    allowed = {"device-write", "terminal", "cpus"}
    if cordon.user.uid == 0:
        assert attempt(on_host(cordon), {"sysctl": probes["sysctl"]}) == {"sysctl"}
    # Under Docker the node is the container's own.
    assert attempt(cordon.run, probes) - ({"device-mode"} if cordon.backend == "docker" else set()) == allowed


def test_landlock_repeats_what_the_mounts_say(cordon):
    """A read-only mount lets a FIFO be written, so only Landlock stands in the way, and not beneath /tmp."""
    os.mkfifo(cordon.workspace / "fifo")
    cordon.user.own(cordon.workspace)
    if not any("Landlock" in each["mechanism"] for each in cordon.report("--", "true")["guarantees"]):
        unavailable("this kernel or engine offers no Landlock")
    assert attempt(cordon.run, {"write": "true 3<> fifo"}, "--mount-at", "/project") == set()
    assert attempt(cordon.build, {"write": "true 3<> fifo"}, "--mount-at", "/project") == {"write"}


def test_auto_is_native_and_needs_no_engine(plain):
    assert plain.report("--", "true", env={"DOCKER_HOST": "unix:///no/such/socket"})["backend"] == "native"


def first_reply(installation, payload, declared_length=None):
    """Hands cordon-init a plan, as the manager would."""
    mode = "native-root" if os.geteuid() == 0 else "native"
    near, far = socket.socketpair()
    argv = ["sh", "-c", 'exec "$0" "$1" 3<&0 </dev/null', installation / "libexec/cordon/cordon-init", mode]
    with subprocess.Popen(argv, stdin=far), near:
        far.close()
        near.sendall(struct.pack(">IHHI3Q", 24, WALLS, 0, 0, 0, 0, 0))  # no cgroups, and no mounts yet
        near.sendall(struct.pack(">IHHI", declared_length or len(payload), WALLS, 0, 0) + payload)
        if declared_length:
            near.shutdown(socket.SHUT_WR)
        with contextlib.suppress(ConnectionResetError, struct.error):
            length, kind, _, _ = struct.unpack(">IHHI", near.recv(12, socket.MSG_WAITALL))
            return kind, near.recv(length, socket.MSG_WAITALL)
        return None, b""


def test_cordon_init_builds_nothing_from_a_plan_that_is_not_whole(installation):
    plan = struct.pack(">4Q", os.geteuid(), os.getegid(), 0, 0)
    assert first_reply(installation, plan)[0] == HELLO
    for payload, declared in [(plan[:-1], None), (plan + b"x", None), (plan[:-1] + b"\1", None), (plan, 1000)]:
        kind, body = first_reply(installation, payload, declared)
        if declared and kind is None:
            continue  # the monitor saw the link close, and killed PID 1 before it could say why
        assert kind == FAILED
        assert b"did not arrive whole" in body


def test_cordon_init_refuses_a_link_that_is_no_socket(installation):
    init = Path(installation / "libexec/cordon/cordon-init")
    done = subprocess.run(["sh", "-c", 'exec "$0" native 3</dev/null', init], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (125, "cordon-init: descriptor 3 is not a link\n")
