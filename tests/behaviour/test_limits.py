"""Each limit stops what exceeds it, and the same command succeeds when given more."""

import json

from support.leftovers import eventually, processes_with, unique_seconds

HOG = "print('before', flush=True); block = b'x' * (160 << 20); print('after')"
FORKS = """
import os, time
count = 0
try:
    while count < 60:
        if os.fork() == 0:
            time.sleep(60)
            os._exit(0)
        count += 1
except BlockingIOError:
    pass
print(count)
"""
SPIN = """
import time
wall, used = time.monotonic(), time.process_time()
while time.process_time() - used < 0.15:
    pass
print(time.monotonic() - wall)
"""
CPU_SETTING = "cd /sys/fs/cgroup; cat {} 2>/dev/null || cat cpu/{}"


def test_a_memory_hog_is_stopped_and_the_flag_is_named(cordon):
    done = cordon.run("--memory", "64M", "--report", cordon.root / "report", "--", "python3", "-c", HOG)
    assert (done.returncode, done.stdout) == (137, "before\n")
    assert done.stderr.startswith("cordon: ")
    assert "--memory" in done.stderr
    assert json.loads((cordon.root / "report").read_text())["outcome"] == "out_of_memory"

    report = cordon.report("--memory", "512M", "--", "python3", "-c", HOG)
    assert (report["outcome"], report["stdout"]) == ("exited", "before\nafter\n")
    assert report["usage"]["peak_memory_bytes"] >= 160 << 20


def test_a_hog_below_a_shell_is_out_of_memory_too(cordon):
    report = cordon.report("--memory", "64M", "-c", f'python3 -c "{HOG}" || exit $?')
    assert (report["outcome"], report["exit_code"], report["stdout"]) == ("out_of_memory", 137, "before\n")


def test_exit_137_is_not_taken_for_out_of_memory(cordon):
    done = cordon.run("--memory", "64M", "--json", "-c", "exit 137")
    assert (done.returncode, done.stderr, json.loads(done.stdout)["outcome"]) == (137, "", "exited")


def test_the_number_of_processes_is_limited(cordon):
    done = cordon.run("--pids", "20", "--", "python3", "-c", FORKS)
    assert 15 <= int(done.stdout) < 20
    assert cordon.run("--pids", "100", "--", "python3", "-c", FORKS).stdout == "60\n"


def test_every_scratch_folder_is_capped(cordon):
    line = 'for d in /tmp /var/tmp /dev/shm "$HOME"; do head -c 8M /dev/zero > "$d/f"; echo $?; rm "$d/f"; done'
    done = cordon.run("--tmp-size", "4M", "-c", line)
    assert done.stdout.split() == ["1"] * 4
    assert done.stderr.count("No space left") == 4
    assert cordon.run("--tmp-size", "16M", "-c", line).stdout.split() == ["0"] * 4


def test_a_fraction_of_a_cpu_slows_the_command(cordon):
    """Only a lower bound is timed, which a busy machine cannot break. The twin reads the kernel's setting."""
    assert float(cordon.run("--cpus", "0.1", "--", "python3", "-c", SPIN).stdout) > 1


def test_without_a_cpu_limit_there_is_no_quota(docker):
    quota = docker.run("-c", CPU_SETTING.format("cpu.max", "cpu.cfs_quota_us")).stdout
    assert quota.split()[0] in {"max", "-1"}


def test_cpu_shares_reach_the_kernel(docker):
    line = CPU_SETTING.format("cpu.weight", "cpu.shares")
    few, many = (int(docker.run("--cpu-shares", shares, "-c", line).stdout) for shares in [256, 2048])
    assert few < many


def test_a_time_out_kills_everything_and_keeps_the_output(cordon):
    seconds = unique_seconds()
    line = f"trap '' TERM INT; echo out; echo err >&2; setsid sleep {seconds} & sleep {seconds}"
    done = cordon.run("--timeout", "1s", "--json", "-c", line)
    report = json.loads(done.stdout)
    assert (done.returncode, report["outcome"], report["attempts"]) == (124, "timeout", 1)
    assert (report["stdout"], report["stderr"]) == ("out\n", "err\n")
    assert report["duration_ms"] >= 1000
    assert processes_with(seconds) == []


def test_a_time_out_names_its_flag_and_zero_means_none(cordon):
    line = "sleep 0.7; echo finished"
    done = cordon.run("--timeout", "100ms", "-c", line)
    assert (done.returncode, done.stdout) == (124, "")
    assert "--timeout" in done.stderr
    done = cordon.run("--timeout", "0", "-c", line)
    assert (done.returncode, done.stdout, done.stderr) == (0, "finished\n", "")


def test_a_time_out_ends_a_command_whose_reader_has_stalled(cordon):
    seconds = unique_seconds()
    with cordon.start("--timeout", "1s", "--", "yes", seconds) as running:
        assert running.stdout.readline() == f"{seconds}\n"
        assert eventually(lambda: set(processes_with(seconds)) <= set(processes_with(str(cordon.program))))
        running.communicate(timeout=20)
        assert running.returncode == 124
