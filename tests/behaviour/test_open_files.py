"""cordon uses the hard limit on open files, commands get the caller's soft limit, and running out is named."""

import json


def limited(cordon, limits, *arguments):
    return cordon.host("prlimit", f"--nofile={limits}", cordon.program, *arguments)


def test_a_command_gets_the_soft_limit_on_open_files_of_its_caller(cordon):
    done = limited(cordon, "321:", "run", "--backend", cordon.backend, "-c", "ulimit -Sn")
    assert done.stdout == "321\n", done.stderr
    assert limited(cordon, "123:", "start", "dev", "--backend", cordon.backend).returncode == 0
    try:
        assert cordon("exec", "dev", "-c", "ulimit -Sn").stdout == "123\n"
    finally:
        cordon("stop", "dev")


def test_a_soft_limit_too_low_for_cordon_itself_is_raised(plain):
    done = limited(plain, "10:", "run", "--backend", "native", "--", "prlimit", "--nofile", "--raw", "-o", "SOFT")
    assert done.stdout.split() == ["SOFT", "10"], done.stderr


def test_running_out_of_descriptors_is_named_at_every_step_and_nothing_runs(make_cordon, user):
    cordon = make_cordon(user, "native")
    for limit in range(6, 64):
        options = ["--backend", "native", "--retries", "0", "--json", "--audit", cordon.home / "audit.jsonl"]
        done = limited(cordon, limit, "build", *options, "-c", ": >ran")
        error = json.loads(done.stdout)["error"]
        if not error:
            break
        assert "Too many open files" in error["message"], (limit, error)
        assert error["retryable"], (limit, error)
        assert "ulimit -n" in error["hint"], (limit, error)
        assert not (cordon.workspace / "ran").exists(), (limit, error)
    assert limit > 6
    assert (cordon.workspace / "ran").exists()
