"""Starting `cordon serve`, and who may talk to it."""

import pytest

from support.server import VERSIONS, e2b, served


@pytest.fixture
def native(make_cordon, user):
    return make_cordon(user, "native")


@pytest.mark.parametrize("version", VERSIONS)
def test_the_sdk_creates_and_kills_a_sandbox_with_the_printed_variables(native, version):
    def create_and_kill():
        sandbox = e2b.Sandbox.create()
        return [sandbox.is_running(), sandbox.kill(), sandbox.is_running(), sandbox.kill()]

    with served(native) as server:
        assert server.sdk(create_and_kill, version=version) == [True, True, False, False]
