"""Does `cordon run` or `cordon build` as start, exec and stop: long_lived_run.py CORDON run|build ARGUMENT...

The command's streams are those of `cordon exec`, and all three steps share stderr.
"""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

Report = dict[str, Any]

FOR_EXEC = {"-c", "--command", "-t", "--tty", "-T", "--no-tty", "--json", "--report"}
FOR_EVERY_STEP = {"-q", "--quiet", "-v", "--verbose"}
FORWARDED = [signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2]

PROGRAM, VERB, *ARGUMENTS = sys.argv[1:]
NAME = f"test-{os.getpid()}"
# Python may have added LC_CTYPE to os.environ.
ENV = dict(entry.split(b"=", 1) for entry in Path("/proc/self/environ").read_bytes().split(b"\0") if entry)


def cordon(*arguments: str, **options: Any) -> subprocess.Popen[bytes]:
    return subprocess.Popen([PROGRAM, *arguments], env=ENV, close_fds=False, **options)


def parse(words: list[str]) -> tuple[list[list[str]], list[str]]:
    """Each option with its value, and the command."""
    usage = cordon("run", "--help", stdout=subprocess.PIPE).communicate()[0].decode()
    rows = re.findall(r"^  (?:(-\w), |    )(--[\w-]+) \S", usage, re.MULTILINE)
    with_value = {name for row in rows for name in row}
    options = []
    while words and words[0].startswith("-") and words[0] != "--":
        count = 2 if words[0] in with_value else 1
        options.append(words[:count])
        words = words[count:]
    return options, words


def merge(report: Report, closing: Report) -> None:
    """Adds what `cordon stop` found. Its whole report goes under "closing"."""
    report["closing"] = closing
    for ours, theirs, key in [(report, closing, "notices"), (report["planted"], closing["planted"], "files")]:
        ours[key] += [each for each in theirs[key] if each not in ours[key]]
    # The search at the end covers whatever the one after the command left out.
    report["planted"]["complete"] = closing["planted"]["complete"]
    if closing["error"] and report["outcome"] in {"exited", "signaled"}:
        report |= {key: closing[key] for key in ["outcome", "exit_code", "error"]}


def execute(arguments: list[str], captures: bool) -> tuple[int, bytes]:
    child = cordon("exec", NAME, *arguments, stdout=subprocess.PIPE if captures else None)
    for number in FORWARDED:
        signal.signal(number, lambda received, _: child.send_signal(received))
    output = child.communicate()[0]
    return child.returncode, output


def main() -> int:
    options, command = parse(ARGUMENTS)
    given = {option[0]: option[-1] for option in options}
    for_start = [word for option in options if option[0] not in FOR_EXEC for word in option]
    for_exec = [word for option in options if option[0] in FOR_EXEC | FOR_EVERY_STEP for word in option]
    if VERB == "build" and "--policy" not in given and b"SANDBOX_POLICY" not in ENV:
        for_start += ["--policy", "workspace-write"]
    saved = Path(given["--report"]) if "--report" in given else None

    start = cordon("start", NAME, "--json", *for_start, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    answer = start.communicate()[0]
    if status := start.returncode:
        report = json.loads(answer)
    else:
        status, output = execute([*for_exec, *command], "--json" in given)
        stop = cordon("stop", "--json", NAME, *FOR_EVERY_STEP.intersection(given), stdout=subprocess.PIPE)
        closing = json.loads(stop.communicate()[0])
        if "--json" not in given and not saved:
            return stop.returncode or status
        report = json.loads(output or (saved.read_bytes() if saved else b""))
        merge(report, closing)
        status = stop.returncode or status
    if saved:
        saved.write_text(json.dumps(report))
    if "--json" in given:
        print(json.dumps(report))
    return status


sys.exit(main())
