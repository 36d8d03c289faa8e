"""The comparison that make test-parity rests on. The suites themselves are too slow for CI."""

import pytest

from parity.compare import Known, Tally, read_go, read_junit, read_rust, read_table
from parity.run import choose
from parity.suites import SUITES
from support.runner import REPOSITORY

JUNIT = """<testsuites><testsuite>
<testcase name="test.test_os.A.good"><system-out/></testcase>
<testcase name="test.test_os.A.bad"><failure/></testcase>
<testcase name="test.test_os.A.bad"/>
<testcase/>
<testcase classname="tests.b" name="broken[1]"><error/></testcase>
<testcase classname="tests.b" name="unfit"><skipped/></testcase>
</testsuite></testsuites>"""
GO = "=== RUN   TestA\n--- FAIL: TestA (0.00s)\n    --- PASS: TestA/b (0.00s)\n--- SKIP: TestC (0.00s)\nFAIL\n"
RUST = "test a ... ok\ntest b - should panic ... FAILED\ntest c ... ignored, slow\ntest result: FAILED. 1 passed\n"


@pytest.mark.parametrize(
    ("read", "text", "expected"),
    [
        (read_junit, JUNIT, {"A.good": "pass", "A.bad": "fail", "tests.b.broken[1]": "fail", "tests.b.unfit": "skip"}),
        (read_junit, JUNIT[:-9], {}),
        (read_go, GO, {"TestA": "fail", "TestA/b": "pass", "TestC": "skip"}),
        (read_rust, RUST, {"a": "pass", "b": "fail", "c": "skip"}),
    ],
    ids=["junit", "cut-short", "go", "rust"],
)
def test_results_are_read(read, text, expected):
    assert read(text) == expected


def tally_of(outside, inside, known=(), same=1000):
    tally = Tally("docker root", list(known))
    common = {f"same{number}": "pass" for number in range(same)}
    tally.add("job", common | outside, common | inside)
    return tally


@pytest.mark.parametrize("inside", [{"x": "fail"}, {"x": "skip"}, {}])
def test_a_test_that_fails_is_skipped_or_never_runs_is_lost(inside):
    tally = tally_of({"x": "pass"}, inside)
    assert (tally.passed_both, tally.passed_outside, tally.is_good) == (1000, 1001, False)
    assert tally.differences == [f"job:x: pass outside, {inside.get('x', 'absent')} inside; NOT IN THE MANUAL"]


def test_a_test_that_passes_only_inside_is_listed_and_does_not_raise_the_rate():
    tally = tally_of({"x": "fail", "y": "fail"}, {"x": "pass", "y": "fail"})
    assert (tally.passed_both, tally.passed_outside, len(tally.differences), tally.is_good) == (1000, 1000, 1, False)


@pytest.mark.parametrize(
    ("pattern", "modes", "is_good"),
    [
        *[("job:*", modes, True) for modes in ["all", "root", "docker", "docker root"]],
        *[("job:*", modes, False) for modes in ["ordinary", "native root"]],
        ("other:*", "all", False),
    ],
)
def test_a_row_explains_only_its_own_tests_and_modes(pattern, modes, is_good):
    assert tally_of({"x": "pass"}, {}, [Known([pattern], modes, "a wall")]).is_good == is_good


@pytest.mark.parametrize(("same", "is_good", "rate"), [(199, True, "99.50%"), (198, False, "99.49%")])
def test_explained_differences_still_count_against_the_target(same, is_good, rate):
    tally = tally_of({"x": "pass"}, {}, [Known(["*"], "all", "a wall")], same)
    assert tally.is_good == is_good
    assert rate in tally.summary()


def test_comparing_nothing_is_no_success():
    assert not tally_of({}, {}, same=0).is_good


def test_words_choose_suites_and_modes():
    jobs, backends, users = choose(["rust", "posix", "docker"])
    assert ({job.name for job in jobs}, backends, users) == (
        {"posix", "walkdir", "filetime"},
        ["docker"],
        ["root", "ordinary"],
    )
    with pytest.raises(SystemExit, match="unknown: dokcer"):
        choose(["dokcer"])


def test_each_row_of_the_manual_names_real_jobs_and_modes():
    rows = read_table((REPOSITORY / "docs/parity.md").read_text())
    jobs = {job.name for members in SUITES.values() for job in members}
    assert rows
    for row in rows:
        assert {pattern.split(":")[0] for pattern in row.patterns} <= jobs
        assert set(row.modes.split()) <= {"all", "native", "docker", "root", "ordinary"}
