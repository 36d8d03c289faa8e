"""cordon learn writes a policy under which the same command passes, and little else does."""

import json
import os
import subprocess

import pytest

from support import images
from support.leftovers import eventually, processes_with, unique_seconds
from support.runner import REPOSITORY, SYSTEM_PATH, User
from support.servers import PINS


def learn(cordon, *arguments, **options):
    path = cordon.home / "learnt.json"
    done = cordon("learn", "--backend", cordon.backend, "--output", path, *arguments, **options)
    return done, path


def test_the_command_passes_under_what_was_learnt_and_reaches_no_other_host(cordon, http):
    line = f"curl -sf {http.url()} > page && cat page"
    done, path = learn(cordon, *PINS, "--allow", f"*.test:{http.port}", "-c", line)
    assert done.stdout == "hello\n"
    assert "warning: every public host is open" in done.stderr
    assert json.loads(path.read_text())["network"]["allow"] == [http.host()]
    assert cordon.run("--policy", path, "-c", line).stdout == "hello\n"
    assert cordon.run("--policy", path, "--", "curl", "-sf", http.url(name="other.test")).returncode != 0


def test_a_host_that_no_rule_names_is_open_only_while_learning(plain):
    """The address is denied, so nothing is sent. The reason shows whether the name itself got through."""
    asked = ["--json", "--resolve", "api.test=127.0.0.1", "--deny", "127.0.0.1", "--", "curl", "-s", "https://api.test"]
    reason = lambda text: json.loads(text)["network"]["denied"][0]["reason"]  # noqa: E731
    assert reason(plain.build(*asked).stdout) == "not on the allowlist"
    assert reason(learn(plain, *asked)[0].stdout) == "denied by the rule '127.0.0.1'"


def test_a_command_that_only_reads_gets_no_host_and_no_writing(plain):
    plain.write("notes", "text")
    plain.write(".env", "key")
    _, path = learn(plain, "--hide", ".env", "-e", "KEY=value", "--", "cat", "notes")
    policy = json.loads(path.read_text())
    assert policy["filesystem"] == {"workspace": "read-only", "hide": [".env"]}
    assert policy["network"] == {"allow": []}
    assert policy["limits"]["memory"] == "256M"
    assert "value" not in path.read_text()
    assert plain.run("--policy", path, "--", "cat", "notes").stdout == "text"


def test_memory_follows_what_was_used(plain):
    command = ["--", "python3", "-c", "import time; block = b'x' * (300 << 20); time.sleep(0.3)"]
    _, path = learn(plain, *command)
    assert json.loads(path.read_text())["limits"]["memory"] in ["640M", "704M", "768M"]
    assert plain.run("--policy", path, *command).returncode == 0


def test_a_failed_command_leaves_the_old_policy(plain):
    plain.write(plain.home / "learnt.json", "{}")
    done, path = learn(plain, "-c", "exit 3")
    assert (done.returncode, path.read_text()) == (3, "{}")
    assert "was not written" in done.stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--secret", "TOKEN=api.test"], "takes no secret"),
        (["--policy", "secret.json", "--trust-policy"], "takes no secret"),
        (["--policy", "full-access", "--allow-full-access"], "nothing to learn"),
        (["--output", "missing/policy.json"], "cannot write"),
        (["--output", "."], "not a regular file"),
    ],
)
def test_refusals_come_before_the_command_runs(plain, options, cause):
    plain.write("secret.json", '{"secrets": [{"env": "TOKEN", "hosts": ["api.test"]}]}')
    done, _ = learn(plain, *options, "--", "echo", "ran", env={"TOKEN": "value"})
    assert (done.returncode, done.stdout) == (125, "")
    assert cause in done.stderr


def test_the_output_must_be_named(plain):
    assert "--output FILE" in plain("learn", "--", "true").stderr


@pytest.mark.parametrize("call", ["learn", "setup"])
def test_shutting_the_manager_down_cancels_learn_and_setup(plain, installation, call):
    program = installation / "bin" / f"shutdown-{call}"
    source = [f"-I{REPOSITORY}/include", REPOSITORY / "tests/programs/shutdown.c"]
    libraries = [f"-L{installation}/lib", f"-Wl,-rpath,{installation}/lib", "-lcordon"]
    subprocess.run(["cc", "-Wall", "-Werror", "-pthread", *source, "-o", program, *libraries], check=True)
    seconds = unique_seconds()
    npm = plain.write(plain.root / "tools/npm", f"#!/bin/sh\nexec sleep {seconds}\n", 0o755)
    argv = [program, plain.backend, call, f"exec sleep {seconds}" if call == "learn" else "npm"]
    options = plain._options(stdin=subprocess.PIPE, env={"PATH": f"{npm.parent}:{SYSTEM_PATH}"})
    with subprocess.Popen(argv, **options) as process:
        eventually(lambda: processes_with(seconds))
        output, _ = process.communicate(timeout=60)
    assert (process.returncode, output) == (0, "cancelled\n")
    assert not processes_with(seconds)
    assert not (plain.workspace / "learnt.json").exists()
    assert not (plain.home / ".config/cordon/config.json").exists()


def test_a_policy_that_is_there_is_named_before_the_run_and_keeps_its_mode(plain):
    done, path = learn(plain, "--", "true")
    assert "is replaced" not in done.stderr
    path.chmod(0o600)
    done, path = learn(plain, "-c", "echo running >&2")
    assert done.stderr.index("is replaced") < done.stderr.index("running")
    assert path.stat().st_mode & 0o777 == 0o600


def test_the_report_is_kept_when_the_policy_cannot_be_written(plain):
    done = plain(
        "learn", "--backend", plain.backend, "--json", "--output", "out.json", "-c", "echo ran; mkdir out.json"
    )
    report = json.loads(done.stdout)
    assert (done.returncode, report["exit_code"], report["outcome"], report["stdout"]) == (125, 125, "failed", "ran\n")
    assert "cannot write" in report["error"]["message"]


def test_what_was_chosen_about_the_image_and_the_other_limits_is_kept(make_cordon):
    cordon = make_cordon(User(os.geteuid(), os.getegid()), "native")
    cordon("image", "import", images.oci_layout(cordon.root / "layout", [images.busybox_layer()]), "task", check=True)
    chosen = [
        "--policy",
        "container",
        "--image",
        "task",
        "--user",
        "0",
        "--cpus",
        "1.5",
        "--cpu-time",
        "90",
        "--disk",
        "1G",
    ]
    _, path = learn(cordon, *chosen, "-c", "touch /made")
    limits = json.loads(path.read_text())["limits"]
    assert (limits["cpus"], limits["cpu_time"], limits["disk"]) == ("1.500", "90s", "1G")
    assert cordon.run("--policy", path, "-c", "touch /made && id -u").stdout == "0\n"
