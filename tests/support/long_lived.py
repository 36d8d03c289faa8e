"""The long-lived mode of the fixtures, and which behaviour tests run in it. CORDON_TEST_MODES=all asks for all."""

import os
import re

import pytest

from support.named import listed
from support.runner import REPOSITORY, Cordon
from support.threat_model import NAMED_TESTS

WRAPPER = REPOSITORY / "tests/programs/long_lived_run.py"
SUFFIX = "+exec"

USUAL = r"test_(audit|autorun|filesystem|git|git_parity|hints|limits|network|network_caps|secrets|usage|walls)\.py"
USUAL += r"|test_(owners|following_hints)\.py"
USUAL += r"|test_a_stage_names_what_may_run"
USUAL_ON_DOCKER = r"test_(what_a_run_plants|a_write_to_a_read_only|files_that_a_checkout|cpu_time_stops)"
CANNOT_APPLY = {
    r"test_a_killed_callers_sandbox": "a named sandbox outlives its callers; test_named.py kills the keeper",
    r"atomic": "--atomic needs the status of one command",
    r"test_(code|code_workers|wasm)\.py": "programs and modules have no `cordon exec`",
    r"test_a_build_goes_on_when_no_cache": "a named sandbox needs the state folder for its socket",
    r"test_nothing_remains_after": "its log stays, for `cordon logs`",
    r"test_the_terminal_is_restored_while": "it suspends the wrapper, and not `cordon exec`",
    r"test_(the_report_is_never_written_through|a_pipe_left_in_the_reports)": "the wrapper writes the merged report",
    r"test_cordon_json_is_used_unasked": "the wrapper does a build with --policy, which replaces cordon.json",
    r"test_command_line\.py": "start and exec have command lines of their own",
    r"test_variables_rank_between": "`cordon exec` reads SANDBOX_TIMEOUT_SECS anew, above the --timeout of the start",
}


class LongLivedCordon(Cordon):
    """Each `run` and `build` is a `cordon start`, a `cordon exec` and a `cordon stop`."""

    is_long_lived = True
    was_used = False

    def argv(self, *arguments):
        if arguments and arguments[0] in {"run", "build"}:
            self.was_used = True
            return ["/usr/bin/python3", "-IS", self.installation / WRAPPER.name, self.program, *arguments]
        self.was_used |= arguments[:1] == ("start",)
        return super().argv(*arguments)

    def owner_of(self, run):
        [keeper] = [sandbox["pid"] for sandbox in listed(self) if sandbox["name"] == f"test-{run.pid}"]
        return keeper

    def close(self):
        """A test that fails may have killed the wrapper before it stopped its sandbox."""
        if (self.state / "sandboxes").exists():
            for sandbox in listed(self):
                self("stop", sandbox["name"])


def wants_all_modes():
    return os.environ.get("CORDON_TEST_MODES") == "all"


def why_not(address):
    return next((why for pattern, why in CANNOT_APPLY.items() if re.search(pattern, address)), None)


def is_usual(item, backend, user):
    is_named = item.originalname in NAMED_TESTS
    if backend == "docker":
        return user == "ordinary" and (is_named or re.search(USUAL_ON_DOCKER, item.nodeid))
    return is_named or re.search(USUAL, item.nodeid)


def choose_long_lived_tests(items):
    for item in list(items):
        choices = item.callspec.params if hasattr(item, "callspec") else {}
        where, user = choices.get("plain") or (choices.get("cordon") or choices.get("local", ""), choices.get("user"))
        if not where.endswith(SUFFIX):
            continue
        reason = "a callback cannot follow into a keeper" if "approver" in item.fixturenames else why_not(item.nodeid)
        is_wanted = wants_all_modes() or is_usual(item, where.removesuffix(SUFFIX), user)
        if not is_wanted or item.path.parent.name != "behaviour":
            items.remove(item)
        elif reason:
            item.add_marker(pytest.mark.skip(reason=reason))
