"""Which behaviour tests also run over the stream link. CORDON_TEST_REMOTE=all asks for all that can."""

import os
import re

import pytest

USUAL = (
    r"test_(state_lasts|read_and_write_open|hidden_and_protected_paths|only_allowed_hosts_are|three_flooded"
    r"|death_by_a_signal|a_command_gets_the_soft_limit|mcp_names_planted|mcp_replaces)"
)
CANNOT_APPLY = {
    r"test_(nothing_written_to_a_config_that_lost|a_sandbox_that_has_ended_says_why)": (
        "a change on this machine cannot undo a mount on a remote engine, as test_remote.py shows"
    ),
    r"test_(a_program_that_only_the_host_has|npm_test_works)": "an image stands in for this machine's programs",
    r"test_(git_pushes_over_ssh|the_command_cannot_add_remove)": "the image has no ssh",
    r"test_a_refused_config_write_names": "that hint comes from watching this machine's repository",
    r"test_wasm\.py": "a module is refused on a remote engine",
    r"test_landlock_repeats": "a FIFO is not copied",
    r"test_(homes|private_paths)\.py": "--home is refused in a remote sandbox",
    r"test_(lfs_commits|apt_updates_and_downloads)": "the image has neither git-lfs nor apt",
    r"test_a_denial_between_commands": "it signals through a file of this machine's, which is copied only at the start",
    r"test_nothing_runs_in_a_paused": "it watches a file of this machine's, which comes back only at the end",
    r"test_a_planted_file_is_named_at_its_exec": "a remote sandbox's files are searched when they come back",
    r"test_caches\.py": "a remote engine keeps no caches",
    r"test_(toolchains|projects|setup)\.py": "a remote engine has none of this machine's toolchains",
}


def choose_remote_tests(items):
    """The usual ones run in one worker, which makes the image once."""
    wants_all = os.environ.get("CORDON_TEST_REMOTE") == "all"
    for item in list(items):
        choices = item.callspec.params if hasattr(item, "callspec") else {}
        if choices.get("cordon") != "remote":
            continue
        reason = next((why for pattern, why in CANNOT_APPLY.items() if re.search(pattern, item.nodeid)), None)
        if not (wants_all or re.search(USUAL, item.nodeid)):
            items.remove(item)
        elif reason:
            item.add_marker(pytest.mark.skip(reason=reason))
        elif not wants_all:
            item.add_marker(pytest.mark.xdist_group("remote"))
