"""A whole Debian, with packages from this machine's own mirror. `make test-images` runs these."""

import os

import pytest

from support.runner import ORDINARY_UID, User
from support.subids import with_subordinate_ids

pytestmark = pytest.mark.skipif(os.environ.get("CORDON_TEST_IMAGES") != "all", reason="make test-images runs it")

FOR_EVERY_CALLER = """
apt-get update -qq && apt-get install -qqy jq >&2 && echo '{"a": 7}' | jq .a
pip install -q --break-system-packages six && python3 -c 'import six; print(six.__name__)'
useradd -m guest && tar -cf /tmp/t.tar --owner=guest /etc/passwd && tar -xpf /tmp/t.tar -C /tmp && echo unpacked
"""
WITH_A_RANGE = """
echo 'guest ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/guest && su guest -c 'id -un && sudo id -un'
DEBIAN_FRONTEND=noninteractive apt-get install -qqy --no-install-recommends postgresql >&2
service postgresql start >&2 && su postgres -c "psql -Atc 'select 6 * 7'"
"""


@pytest.mark.timeout(900)
@pytest.mark.parametrize("ids", ["root", "range", "single"])
def test_packages_and_accounts_work_in_debian(make_cordon, debian, ids):
    cordon = make_cordon(User(0, 0) if ids == "root" else User(ORDINARY_UID, ORDINARY_UID), "auto")
    if ids != "root":
        with_subordinate_ids(cordon, 65536 if ids == "range" else 0)
    cordon.env |= {name: os.environ[name] for name in ["PIP_CERT", "PIP_INDEX_URL"] if name in os.environ}
    cordon("setup", "--yes", "apt", "pip", timeout=300, check=True)
    cordon("image", "import", debian, "debian", timeout=300, check=True)
    script = "set -e" + FOR_EVERY_CALLER + ("" if ids == "single" else WITH_A_RANGE)
    done = cordon.run("--policy", "container", "--image", "debian", "-c", script, timeout=600, check=True)
    assert done.stdout == "7\nsix\nunpacked\n" + ("" if ids == "single" else "guest\nroot\n42\n"), done.stderr
