"""CPU time is counted, and limited, over the whole process tree."""

import json

from support.leftovers import processes_with, unique_seconds

BURN = "python3 -c 'import time\nwhile time.process_time() < 0.2: pass'"


def test_cpu_time_stops_the_tree_and_names_its_flag(cordon):
    """No single process reaches the limit, and none is a child of the command, which only sleeps."""
    seconds = unique_seconds()
    line = f"echo begun; for i in 1 2 3 4; do (setsid {BURN} &); done; sleep {seconds}"
    done = cordon.run("--cpu-time", "400ms", "--timeout", "30s", "--report", cordon.root / "report", "-c", line)
    report = json.loads((cordon.root / "report").read_text())
    assert (done.returncode, done.stdout, report["outcome"]) == (124, "begun\n", "cpu_time")
    assert "--cpu-time" in done.stderr
    assert report["usage"]["cpu_ms"] >= 400
    assert {"name": "cpu_time", "level": "supervised", "mechanism": "polling"} in report["guarantees"]
    assert processes_with(seconds) == []


def test_waiting_uses_no_cpu_time(cordon):
    report = cordon.report("--cpu-time", "400ms", "--", "sleep", "0.5")
    assert (report["outcome"], report["exit_code"]) == ("exited", 0)
    assert report["usage"]["cpu_ms"] < 400
    assert 0 < report["usage"]["peak_memory_bytes"] < 64 << 20


def test_usage_counts_a_process_that_outlives_the_command(cordon):
    line = f'mkfifo /tmp/done; (setsid sh -c "{BURN}; echo > /tmp/done; sleep 60" &); read line < /tmp/done'
    report = cordon.report("-c", line)
    assert (report["outcome"], report["exit_code"]) == ("exited", 0)
    whole = report["closing"] if cordon.is_long_lived else report  # the process outlives the exec too
    assert 180 <= whole["usage"]["cpu_ms"] < 2000
