import shutil
import subprocess

import pytest

from support.runner import REPOSITORY

# These and the portable builds start early in a worker of their own, and take the time that other tests leave idle.
pytestmark = pytest.mark.xdist_group("compilers")
FAULTS = {
    "clang-format": ("spaced.h", "int  number ;\n"),
    "clang-tidy": ("null.c", "int main(void)\n{\n    int *nothing = 0;\n    return *nothing;\n}\n"),
    "shellcheck": ("unquoted.sh", "#!/bin/sh\nls $1\n"),
    "ruff": ("unused.py", "import os\n"),
    "mypy": ("untyped.py", "def double(number):\n    return 2 * number\n"),
}


def lint(*files):
    return subprocess.run(["nice", REPOSITORY / "scripts/lint.sh", *files], capture_output=True, text=True)


@pytest.mark.timeout(1500)
def test_the_project_passes_lint():
    done = lint()
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_linter_reports_a_fault_of_its_kind(tmp_path):
    for settings in [".clang-format", ".clang-tidy"]:
        shutil.copy(REPOSITORY / settings, tmp_path)
    for name, content in FAULTS.values():
        (tmp_path / name).write_text(content)
    done = lint(tmp_path)
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1] == "lint: findings from " + " ".join(FAULTS)
