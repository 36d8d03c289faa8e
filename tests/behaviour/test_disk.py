"""--disk stops what adds too much to a stage or a cache, and the same command succeeds when given more."""

import json

import pytest

from support.named import started

WRITE = "dd if=/dev/zero of={} bs=1M count=24 2>/dev/null"
# Each of these ends by itself only if the cap has missed it for a minute.
HIDING = {
    "deleted": "exec 3> f; rm f; dd if=/dev/zero bs=1M count=24 >&3; sleep 50",
    "closed-folder": "mkdir d; exec 3> d/f; chmod 0 d; dd if=/dev/zero bs=1M count=24 >&3; sleep 50",
    "old-times": f"{WRITE.format('f')}; touch -d 2001-01-01 f; sleep 50",
    "fallocate": "fallocate -l 24M f; sleep 50",
}


def level(report):
    return {each["name"]: each["level"] for each in report["guarantees"]}["disk"]


def test_the_disk_cap_stops_a_writer_and_names_the_flag(cordon):
    line = WRITE.format("big")
    done = cordon.build("--stage", "a", "--disk", "8M", "--json", "-c", f"{line}; sleep 20; echo after")
    report = json.loads(done.stdout)
    assert (done.returncode, report["outcome"], report["stdout"]) == (137, "out_of_disk", "")
    assert "raise --disk" in done.stderr
    assert level(report) == "supervised"

    report = cordon.report("--stage", "b", "--disk", "32M", "-c", f"{line}; echo after", verb="build")
    assert (report["outcome"], report["stdout"]) == ("exited", "after\n")


@pytest.mark.parametrize("trick", HIDING)
def test_the_disk_cap_counts_what_a_listing_would_miss(plain, trick):
    assert plain.report("--stage", "a", "--disk", "8M", "-c", HIDING[trick], verb="build")["outcome"] == "out_of_disk"


def test_the_disk_cap_counts_only_what_is_added_to_a_cache(plain):
    def outcome(disk, line):
        return plain.report("--disk", disk, "-c", line, verb="build")["outcome"]

    assert outcome("32M", WRITE.format("$HOME/.cache/old")) == "exited"
    assert outcome("8M", f"chmod 600 ~/.cache/old && {WRITE.format('in-the-workspace')}") == "exited"
    assert outcome("8M", WRITE.format("$HOME/.cache/new")) == "out_of_disk"


def test_a_sandbox_over_its_disk_cap_can_clean_up_and_go_on(plain):
    with started(plain, "--policy", "workspace-write", "--disk", "8M"):
        assert plain("exec", "dev", "-c", WRITE.format("$HOME/.cache/big")).returncode == 137
        assert plain("exec", "dev", "-c", "rm ~/.cache/big").returncode == 0
        assert plain("exec", "dev", "-c", "head -c 4M /dev/zero > ~/.cache/small").returncode == 0
        assert plain("exec", "dev", "-c", "head -c 6M /dev/zero > ~/.cache/more").returncode == 137


def test_strict_refuses_a_supervised_disk_cap(plain):
    unlimited = ["--memory", "0", "--pids", "0", "--cpus", "0", "--disk", "8M"]
    done = plain.build("--strict", *unlimited, "--", "true")
    assert done.returncode == 125
    assert "the guarantee disk would be supervised" in done.stderr
    assert level(plain.report(*unlimited, "--no-cache", "--", "true")) == "enforced"
