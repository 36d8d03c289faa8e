"""`cordon serve --pool`."""

import re

import pytest

from conftest import user_named
from support import images
from support.leftovers import eventually
from support.server import e2b, served


def visit():
    with e2b.Sandbox.create() as sandbox:
        found = sandbox.commands.run("ls /home/user").stdout
        boot = sandbox.commands.run("cat /proc/sys/kernel/random/boot_id").stdout
        sandbox.files.write("mark", "kept")
        snapshot = sandbox.create_snapshot().snapshot_id
    return found, boot, snapshot


def read_mark(snapshot):
    with e2b.Sandbox.create(snapshot) as sandbox:
        return sandbox.files.read("mark")


@pytest.mark.parametrize(("name", "has_image"), [("root", True), ("ordinary", False)])
def test_clients_get_ready_sandboxes_that_are_fresh_and_can_be_stored(make_cordon, name, has_image):
    cordon = make_cordon(user_named(name), "native")
    if has_image:
        bash = images.file("bin/bash", '#!/bin/sh\nexec /bin/sh "$@"\n', mode=0o755)
        cordon("image", "import", images.busybox_tar(cordon.root / "task.tar", bash), "task", check=True)
    with served(cordon, "--pool", "2", "-v", *(["--image", "task"] if has_image else [])) as server:

        def await_ready(count):
            eventually(lambda: server.log.read_text().count("waits in the pool") >= count)

        boots = set()
        for count in [1, 2]:
            await_ready(count + 1)
            found, boot, snapshot = server.sdk(visit)
            assert found == "" and server.log.read_text().count("was ready") == count
            assert re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\n", boot) and boot not in boots
            boots.add(boot)
        await_ready(4)
        assert server.sdk(read_mark, snapshot) == "kept"
    assert not [*cordon.state.glob("servers/*/homes/*")]
