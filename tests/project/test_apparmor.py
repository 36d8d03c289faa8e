import os
import re
import shutil
import subprocess

import pytest

from support.make import BUILD_SECONDS, make
from support.runner import BUILD, REPOSITORY, SYSTEM_PATH

pytestmark = [pytest.mark.timeout(BUILD_SECONDS + 10), pytest.mark.xdist_group("apparmor")]


@pytest.fixture(scope="module")
def staging(tmp_path_factory):
    path = tmp_path_factory.mktemp("staging")
    make(f"BUILD={os.path.relpath(BUILD, REPOSITORY)}", "install", "PREFIX=/opt/cordon", f"DESTDIR={path}")
    return path


@pytest.fixture
def profile(staging):
    return staging / "opt/cordon/share/cordon/apparmor/cordon-init"


def test_the_profile_names_the_installed_helper(staging, profile):
    programs = re.findall(r'^profile \S+ "/(.+)" ', profile.read_text(), re.MULTILINE)
    assert programs == [f"opt/cordon/libexec/cordon/cordon-{name}" for name in ["init", "image"]]
    assert all(os.access(staging / program, os.X_OK) for program in programs)


def test_apparmor_accepts_the_profile(profile):
    parser = shutil.which("apparmor_parser", path=SYSTEM_PATH)
    if not parser or not os.path.exists("/etc/apparmor.d/abi/4.0"):
        pytest.skip("AppArmor 4 is not installed, and older parsers do not know the userns rule")
    subprocess.run([parser, "--skip-kernel-load", "--skip-cache", profile], check=True)
