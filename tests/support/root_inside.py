"""The mode of the fixtures that runs the threat model's tests natively, as root in a writable image.

`make test-images` asks for it. The ordinary user has a range of ids.
"""

import os
import re
import shutil
import subprocess

import pytest

from support.runner import Cordon
from support.subids import with_subordinate_ids
from support.threat_model import NAMED_TESTS

MODE = "image+root"
MODES = [MODE] if os.environ.get("CORDON_TEST_IMAGES") == "all" else []
IMAGE = "localhost/cordon-test-debian"
OPTIONS = ["--image", IMAGE, "--writable-root", "--user", "root", "--pull", "never"]

CANNOT_APPLY = {
    r"test_(code|wasm)\.py": "programs and modules have commands of their own, to which this mode adds no image",
    r"test_a_cache_outlasts": "a writable root keeps no caches",
    r"test_host\.py": "full-access runs on the host, and refuses an image",
    r"test_what_only_root_may_read": "/etc is the image's, and root inside may read it",
    r"test_the_command_has_no_privileges": "root inside has eight capabilities, as test_root_inside.py shows",
    r"test_landlock_repeats": "every folder lies beneath the writable root, and the report claims no Landlock",
    r"test_every_scratch_folder": "/tmp and the home lie in the root, which --disk caps",
}


class RootInsideCordon(Cordon):
    has_root_inside = True
    options = OPTIONS

    def __init__(self, installation, root, user):
        super().__init__(installation, root, user, "native")
        if user.uid != 0:
            with_subordinate_ids(self)

    def argv(self, *arguments):
        if arguments and arguments[0] in {"run", "build", "start"}:
            return super().argv(arguments[0], *self.options, *arguments[1:])
        return super().argv(*arguments)

    def lend_libraries(self):
        """Lets cordon itself start in the image."""
        needed = re.findall(r"=> (/\S+)", subprocess.check_output(["ldd", self.program], text=True))
        for path in needed:
            shutil.copy(path, self.folder("libraries"))
        self.options = [*OPTIONS, "-e", f"LD_LIBRARY_PATH={self.workspace}/libraries"]

    def link_images_of(self, other, state=None):
        """An import for each test would take too long. Layers never change, so hard links are as good as a copy."""
        subprocess.run(["cp", "-al", other.state / "images", self.folder(state or self.state)], check=True)
        return self


def choose_root_inside_tests(items):
    for item in list(items):
        if not hasattr(item, "callspec") or MODE not in item.callspec.id:
            continue
        if item.originalname not in NAMED_TESTS:
            items.remove(item)
        elif reason := next((why for pattern, why in CANNOT_APPLY.items() if re.search(pattern, item.nodeid)), None):
            item.add_marker(pytest.mark.skip(reason=reason))
