"""The threat model and the list of removals stay true to the tests and the source."""

import subprocess
import sys

import pytest

from support.runner import REPOSITORY
from support.threat_model import NAMED_TESTS, ROWS, WALL_TESTS, address_of
from walls.removals import REMOVALS


def test_each_protection_names_tests_that_run_on_each_backend_as_each_user_in_each_mode():
    assert len(ROWS) > 20 and [row for row in ROWS if "`test_" not in row] == []
    argv = [sys.executable, "-m", "pytest", "--collect-only", "--quiet", *map(address_of, NAMED_TESTS)]
    cases = subprocess.run(argv, cwd=REPOSITORY, capture_output=True, text=True, check=True).stdout.splitlines()
    for name in NAMED_TESTS:
        one_shot = ["docker-root", "docker-ordinary", "native-root", "native-ordinary"]
        long_lived = ["docker+exec-ordinary", "native+exec-root", "native+exec-ordinary"]
        for where in one_shot + long_lived:
            assert any(f"::{name}[" in case and where in case for case in cases), (name, where)


@pytest.mark.parametrize("name", REMOVALS)
def test_a_removal_fits_the_source_in_one_place(name):
    removal = REMOVALS[name]
    for path, old, _ in removal.edits:
        assert (REPOSITORY / path).read_text().count(old) == 1
    assert any(removal.likely in test and address_of(test) for test in WALL_TESTS)
