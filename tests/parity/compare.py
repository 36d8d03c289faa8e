"""Reads test results, and compares those from inside with those from outside and with the manual's table."""

import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from xml.etree import ElementTree

# A test's name, and "pass", "fail" or "skip".
Results = dict[str, str]

TARGET_PER_THOUSAND = 995
TABLE_HEADING = "## What differs"


def collect(outcomes: list[tuple[str, str]]) -> Results:
    """A name that is reported more than once gets its worst result."""
    return dict(sorted(outcomes, key=lambda outcome: ["skip", "pass", "fail"].index(outcome[1])))


def read_junit(text: str) -> Results:
    try:
        cases = ElementTree.fromstring(text).iter("testcase")
    except ElementTree.ParseError:
        return {}
    outcomes = []
    # CPython leaves a test nameless if a subtest of it fails or is skipped. It then counts as absent.
    for case in (case for case in cases if case.get("name")):
        tags = {child.tag for child in case}
        name = ".".join(filter(None, [case.get("classname"), case.get("name")]))
        # CPython's runner puts the module in front, which the job's name already gives.
        name = re.sub(r"^test\.\w+\.", "", name)
        outcomes.append((name, "fail" if tags & {"failure", "error"} else "skip" if "skipped" in tags else "pass"))
    return collect(outcomes)


def read_go(text: str) -> Results:
    lines = re.findall(r"^ *--- (PASS|FAIL|SKIP): (\S+) \(", text, re.MULTILINE)
    return collect([(name, word.lower()) for word, name in lines])


def read_rust(text: str) -> Results:
    words = {"ok": "pass", "FAILED": "fail", "ignored": "skip"}
    lines = re.findall(r"^test (\S+)(?: - should panic)? \.\.\. (ok|FAILED|ignored)", text, re.MULTILINE)
    return collect([(name, words[word]) for name, word in lines])


@dataclass(frozen=True)
class Known:
    """A row of the manual's table. `modes` is "all", or the words that a mode must have, such as "docker root"."""

    patterns: list[str]
    modes: str
    wall: str

    def covers(self, test: str, mode: str) -> bool:
        in_mode = self.modes == "all" or set(self.modes.split()) <= set(mode.split())
        return in_mode and any(fnmatchcase(test, pattern) for pattern in self.patterns)


def read_table(manual: str) -> list[Known]:
    section = manual.split(f"\n{TABLE_HEADING}\n")[1].split("\n## ")[0]
    rows = [line.strip("| ").split(" | ") for line in section.splitlines() if line.startswith("| `")]
    return [Known(re.findall(r"`([^`]+)`", tests), modes, wall) for tests, modes, wall in rows]


@dataclass
class Tally:
    """What one mode has shown so far."""

    mode: str
    known: list[Known]
    passed_outside: int = 0
    passed_both: int = 0
    differences: list[str] = field(default_factory=list)
    unexplained: int = 0

    def add(self, job: str, outside: Results, inside: Results) -> None:
        for name in sorted(outside.keys() | inside.keys()):
            test, before, after = f"{job}:{name}", outside.get(name, "absent"), inside.get(name, "absent")
            self.passed_outside += before == "pass"
            self.passed_both += before == after == "pass"
            if before != after:
                is_known = any(row.covers(test, self.mode) for row in self.known)
                self.unexplained += not is_known
                note = "" if is_known else "; NOT IN THE MANUAL"
                self.differences.append(f"{test}: {before} outside, {after} inside{note}")

    @property
    def is_good(self) -> bool:
        meets_target = 1000 * self.passed_both >= TARGET_PER_THOUSAND * self.passed_outside > 0
        return meets_target and not self.unexplained

    def summary(self) -> str:
        # Rounded down, so that a miss never reads as the target.
        rate = 10000 * self.passed_both // max(self.passed_outside, 1) / 100
        return (
            f"{self.mode}: {self.passed_both} of {self.passed_outside} ({rate:.2f}%), {len(self.differences)} differ, "
            f"{self.unexplained} not in the manual: {'ok' if self.is_good else 'FAILED'}"
        )
