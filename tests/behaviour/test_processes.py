"""A command behaves inside as it would outside: its arguments, streams, signals and exit status."""

import json
import os
import random
import signal
import stat
import time

import pytest

from support.leftovers import eventually, processes_with, unique_seconds

REPORT_KEYS = {"version", "id", "backend", "policy", "attempts", "outcome", "exit_code", "signal", "duration_ms"}
REPORT_KEYS |= {"stdout", "stderr", "output", "truncated", "stdout_bytes", "stderr_bytes"}
REPORT_KEYS |= {"usage", "guarantees", "network", "error"}


def ending(report):
    return report["outcome"], report["exit_code"], report["signal"]


def test_arguments_arrive_byte_for_byte(cordon):
    words = ["x y", "", "hi!", "$HOME", "--json", "a\nb", "é'\"\\", os.fsdecode(b"\xff")]
    done = cordon.run("--", "printf", "[%s]", *words, text=False)
    assert done.stdout == b"".join(b"[" + os.fsencode(word) + b"]" for word in words)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize("status", [3, 125])
def test_the_exit_status_is_the_commands_own(cordon, status):
    done = cordon.run("--json", "-c", f"exit {status}")
    report = json.loads(done.stdout)
    assert (done.returncode, done.stderr) == (status, "")
    assert (ending(report), report["error"]) == (("exited", status, None), None)


def test_a_program_that_cannot_start_gives_126_or_127_and_is_named(cordon):
    script = cordon.write("script", "#!/bin/sh\necho ran\n")
    for program, status in [("no-such-program", 127), ("./script", 126)]:
        done = cordon.run("--", program)
        assert (done.returncode, done.stdout) == (status, "")
        assert program in done.stderr
    script.chmod(0o755)
    assert cordon.run("--", "./script").stdout == "ran\n"


def test_death_by_a_signal_gives_128_plus_its_number(cordon):
    done = cordon.run("--json", "-c", "echo before; kill -KILL $$")
    report = json.loads(done.stdout)
    assert (done.returncode, report["outcome"], report["signal"]) == (137, "signaled", signal.SIGKILL)
    assert report["stdout"] == "before\n"


def test_three_flooded_streams_carry_exact_bytes_and_never_cross(cordon):
    generator = random.Random(1)
    through_stdin, from_file = generator.randbytes(8 << 20), generator.randbytes(8 << 20)
    cordon.write("data", from_file)
    done = cordon.run("-c", "cat data >&2 & cat; wait", input=through_stdin, text=False)
    assert (done.returncode, done.stdout == through_stdin, done.stderr == from_file) == (0, True, True)


def test_a_command_may_leave_its_input_unread(cordon):
    done = cordon.run("--", "head", "-c", "3", input="x" * (4 << 20))
    assert (done.returncode, done.stdout, done.stderr) == (0, "xxx", "")


def test_the_streams_can_be_reopened_by_name_but_the_callers_file_cannot(cordon):
    outside = cordon.write(cordon.root / "input", "original\n", mode=0o666)
    line = "cat; echo x > /dev/stdout; echo y > /dev/stderr; (echo changed > /dev/stdin) 2>/dev/null; true"
    with outside.open() as stdin:
        done = cordon.run("-c", line, stdin=stdin)
    assert (done.stdout, done.stderr) == ("original\nx\n", "y\n")
    assert outside.read_text() == "original\n"

    with outside.open() as stdin:
        cordon.host("sh", "-c", "echo changed > /dev/stdin", stdin=stdin, check=True)
    assert outside.read_text() == "changed\n"


def test_a_reader_that_leaves_ends_the_command(cordon):
    with cordon.start("--", "yes") as running:
        assert running.stdout.readline() == "y\n"
        running.stdout.close()
        assert running.wait(timeout=20) == 128 + signal.SIGPIPE


def test_a_reader_that_pauses_loses_no_byte(cordon):
    """The amount fits in the pipes on the way, so that the command has ended long before the reader returns."""
    with cordon.start("-c", "echo started; head -c 100000 /dev/zero", text=False) as running:
        assert os.read(running.stdout.fileno(), 8) == b"started\n"
        time.sleep(5)
        assert running.stdout.read() == bytes(100000)
        assert running.wait() == 0


def test_a_signal_that_cuts_the_output_short_is_not_reported_as_success(plain):
    seconds = unique_seconds()
    with plain.start("-c", f"echo started; head -c 100000 /dev/zero; : {seconds}", text=False) as running:
        assert os.read(running.stdout.fileno(), 8) == b"started\n"
        assert eventually(lambda: processes_with(seconds) in ([], [running.pid]))
        # One that comes before cordon has heard of the command's end is only passed on.
        assert eventually(lambda: running.terminate() or running.poll() is not None)
        assert running.returncode == 128 + signal.SIGTERM
        assert len(running.stdout.read()) < 100000


def test_a_background_process_does_not_hold_up_the_run_or_outlive_it(cordon):
    seconds = unique_seconds()
    done = cordon.run("-c", f"sleep {seconds} & setsid sleep {seconds} & echo done", timeout=30)
    assert (done.returncode, done.stdout) == (0, "done\n")
    assert processes_with(seconds) == []


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP"])
def test_a_signal_reaches_the_command_which_may_handle_it(cordon, name):
    line = f"trap 'echo bye; exit 7' {name}; (echo ready; exec sleep 99)"
    with cordon.start("-c", line) as running:
        assert running.stdout.readline() == "ready\n"
        running.send_signal(signal.Signals[f"SIG{name}"])
        assert running.wait(timeout=20) == 7
        assert running.stdout.read() == "bye\n"


def test_a_second_interrupt_kills_a_command_that_outlasts_the_first(cordon):
    line = "trap 'echo staying' INT; echo ready; while :; do sleep 0.1; done"
    with cordon.start("-c", line) as running:
        assert running.stdout.readline() == "ready\n"
        running.send_signal(signal.SIGINT)
        assert running.stdout.readline() == "staying\n"
        running.send_signal(signal.SIGINT)
        assert running.wait(timeout=20) in {128 + signal.SIGINT, 128 + signal.SIGKILL}


def test_the_report_describes_the_run(cordon):
    report = cordon.report("-c", r"printf 'a\377b\0c'; printf oops >&2; sleep 0.1")
    assert set(report) >= REPORT_KEYS
    assert (report["version"], report["backend"], report["policy"]) == (1, cordon.backend, "readonly")
    assert (ending(report), report["attempts"], report["error"]) == (("exited", 0, None), 1, None)
    assert (report["stdout"], report["stderr"]) == ("a\ufffdb\0c", "oops")
    assert report["output"] == "a\ufffdb\0c\n\n--- stderr ---\noops"
    assert (report["stdout_bytes"], report["stderr_bytes"], report["truncated"]) == (5, 4, False)
    assert report["duration_ms"] >= 100
    assert report["usage"]["peak_memory_bytes"] > 0
    unused = {"allowed": [], "denied": [], "sent_bytes": 0, "received_bytes": 0, "capped": None, "published": []}
    assert report["network"] == unused | {"rules": {"allow": [], "deny": [], "added": []}}
    memory = next((each["level"], each["mechanism"]) for each in report["guarantees"] if each["name"] == "memory")
    polled = ("supervised", "polling, which estimates unmapped shared memory and misses some kernel buffers")
    assert memory == ("enforced", "cgroup") or (cordon.backend, memory) == ("native", polled)


def test_a_saved_report_leaves_the_output_streaming(cordon):
    done = cordon.run("--report", cordon.root / "report.json", "-c", "echo out; echo err >&2; exit 4")
    report = json.loads((cordon.root / "report.json").read_text())
    assert (done.returncode, done.stdout, done.stderr) == (4, "out\n", "err\n")
    assert (report["exit_code"], report["stdout_bytes"], report["stderr_bytes"]) == (4, 4, 4)


def test_captured_output_keeps_its_start_and_end_in_whole_characters(cordon):
    text = "first" + "€" * 100000 + "last"
    cordon.write("text", text)
    report = cordon.report("-c", "cat text >&2; exit 9")
    kept = report["stderr"]
    assert (kept[:8], kept[-7:], "\ufffd" in kept) == ("first€€€", "€€€last", False)
    assert 30 << 10 < len(kept.encode()) <= 32 << 10
    assert (report["truncated"], report["stderr_bytes"], report["exit_code"]) == (True, len(text.encode()), 9)
    assert report["output"] == kept

    report = cordon.report("--max-output", "1M", "--", "cat", "text")
    assert (report["truncated"], report["output"] == text) == (False, True)


def test_two_gibibytes_of_captured_output_are_counted_and_keep_the_exit_status(plain):
    report = plain.report("-c", "head -c 2G /dev/zero; exit 5", timeout=110)
    assert (report["stdout_bytes"], report["truncated"], report["exit_code"]) == (2 << 30, True, 5)


def test_shared_memory_and_unix_sockets_work_inside(cordon):
    program = """
import multiprocessing, socket
print(multiprocessing.Pool(2).map(abs, [-1, -2]))
with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
    server.bind("/tmp/socket")
    server.listen()
    client.connect("/tmp/socket")
    client.send(b"by path")
    print(server.accept()[0].recv(9).decode())
"""
    done = cordon.run("--", "python3", "-c", program)
    assert done.stdout == "[1, 2]\nby path\n", done.stderr


def test_the_command_has_no_privileges_and_no_signal_is_blocked_or_ignored(cordon):
    lines = cordon.run("--", "cat", "/proc/self/status").stdout.splitlines()
    status = {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}
    masks = ["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb", "SigBlk"]
    assert {name: int(status[name], 16) for name in masks} == dict.fromkeys(masks, 0)
    # glibc's posix_spawn leaves its own two signals, 32 and 33, ignored in every child.
    assert int(status["SigIgn"], 16) & ~(0b11 << 31) == 0
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    [uid] = {int(each) for each in status["Uid"].split()}
    assert uid >= 200000 if cordon.backend == "kubernetes" else uid == cordon.user.uid


def test_the_command_cannot_make_a_setuid_or_setgid_file(cordon):
    line = """
        touch ordinary user group; chmod 755 ordinary; chmod 4755 user; chmod 2755 group
        python3 -c 'import os; os.open("created-user", os.O_CREAT | os.O_WRONLY, 0o4755)'
        python3 -c 'import os; os.open("created-group", os.O_CREAT | os.O_WRONLY, 0o2755)'
    """

    def special_files():
        return {path.name for path in cordon.workspace.iterdir() if path.stat().st_mode & (stat.S_ISUID | stat.S_ISGID)}

    cordon.build("-c", line)
    assert special_files() == set()
    assert stat.S_IMODE((cordon.workspace / "ordinary").stat().st_mode) == 0o755
    cordon.host("sh", "-c", line, check=True)
    assert special_files() == {"user", "group", "created-user", "created-group"}


def test_the_command_inherits_only_its_three_streams(cordon):
    argv = ["sh", "-c", "ls /proc/$$/fd; true"]
    with open(os.devnull) as extra:
        assert cordon.run("--", *argv, pass_fds=[extra.fileno()]).stdout.split() == ["0", "1", "2"]
        assert str(extra.fileno()) in cordon.host(*argv, pass_fds=[extra.fileno()]).stdout.split()


def test_loopback_is_the_only_network_interface_and_works(cordon):
    program = """
import socket
with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()):
    print(*[name for _, name in socket.if_nameindex()])
"""
    done = cordon.run("--", "python3", "-c", program)
    assert done.stdout == "lo\n", done.stderr


def test_the_command_starts_with_no_signal_ignored_or_blocked(cordon):
    done = cordon.run("--", "grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status")
    assert done.stdout.split() == ["SigBlk:", "0" * 16, "SigIgn:", "0" * 16]


def test_a_script_with_no_interpreter_line_runs_as_it_does_in_a_shell(cordon):
    cordon.write("script", 'echo "$1"\n', mode=0o755)
    assert cordon.run("--", "./script", "x y").stdout == "x y\n"
