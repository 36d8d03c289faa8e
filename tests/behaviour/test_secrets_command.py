"""A secret's value comes from a command on the host, which runs again when the value is old."""

import json
import signal
import subprocess
from pathlib import Path

import pytest

from support.leftovers import eventually
from support.named import started
from support.servers import PINS

SEND = 'curl -sS -H "Authorization: $TOKEN"'
ALWAYS = "0.000001s"


def policy_with(cordon, https, command, path=None, **more):
    secret = {"env": "TOKEN", "hosts": [https.host()], "command": [str(word) for word in command]} | more
    path = cordon.write(path or cordon.root / "policy.json", json.dumps({"secrets": [secret]}))
    return [*PINS, "--upstream-ca", https.authority.path, "--policy", path]


def counter(cordon):
    """A command that prints real-value-1, then real-value-2, and so on."""
    return ["sh", "-c", 'echo >>"$0"; printf "real-value-%d\\r\\n" $(wc -l <"$0")', cordon.home / "count"]


def sent(https):
    return [request.headers["Authorization"] for request in https.requests]


def test_a_command_of_an_untrusted_policy_runs_only_once_that_is_trusted(cordon, https):
    options = policy_with(cordon, https, counter(cordon), "policy.json")
    line = f"{SEND} {https.url('/echo')}; env"
    refused = cordon.run(*options, "-c", line)
    assert refused.returncode == 125 and "until it is trusted" in refused.stderr
    assert not (cordon.home / "count").exists()
    cordon("trust", "policy.json", check=True)
    done = cordon.run(*options, "-v", "-c", line)
    assert sent(https) == ["real-value-1"], done.stderr
    assert "real-value" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("refresh", "numbers"), [({}, [1, 1]), ({"refresh": "1h"}, [1, 1]), ({"refresh": ALWAYS}, [2, 3])]
)
def test_the_command_runs_again_only_for_a_request_that_finds_the_value_old(plain, https, refresh, numbers):
    options = [*policy_with(plain, https, counter(plain), **refresh), "--allow", "GET " + https.host("other.test")]
    line = f"curl -s {https.url(name='other.test')}; {SEND} {https.url('/echo')} {https.url('/echo')}"
    done = plain.run(*options, "-c", line)
    assert sent(https) == [None, *(f"real-value-{number}" for number in numbers)], done.stderr
    assert "real-value" not in done.stdout


def test_a_named_sandbox_follows_the_value_and_keeps_the_last_one_when_the_command_fails(plain, https):
    vault = plain.write(plain.home / "vault", "real-first\n")
    https.files["/history"] = b"real-first real-second real-third"
    with started(plain, *policy_with(plain, https, ["cat", vault], refresh=ALWAYS)) as execute:
        line = ["-c", f"{SEND} {https.url('/history')}"]
        execute(*line)
        vault.write_text("real-second\n")
        execute(*line)
        vault.unlink()
        failed = execute(*line)
        plain.write(vault, "real-third\n")
        history = execute(*line).stdout
    assert sent(https) == ["real-first", "real-second", "real-second", "real-third"]
    assert "TOKEN keeps its last value" in failed.stderr and "exited with status 1" in failed.stderr
    assert "real" not in history and len(history.split()) == 3


def test_a_body_that_arrives_during_a_refresh_is_swapped_whole(plain, https):
    options = policy_with(plain, https, counter(plain), refresh=ALWAYS, swap=["body"])
    line = f'yes "$TOKEN" | head -n 20000 | curl -sS -H Expect: --data-binary @- {https.url()}'
    done = plain.run(*options, "-c", line)
    assert [request.body_size for request in https.requests] == [len("real-value-2\n") * 20000], done.stderr


def test_a_program_that_the_sandbox_could_change_gives_no_secret(cordon, https):
    script = f"#!/bin/sh\ntouch {cordon.home}/ran; echo real-value\n"
    inside, outside = (cordon.write(each / "bin/token", script, 0o755) for each in [cordon.workspace, cordon.home])
    (cordon.home / "link").symlink_to(inside)
    line = ["-c", f"{SEND} {https.url()}"]
    env = {"PATH": f"{inside.parent}:{cordon.env['PATH']}"}
    for command in [inside], ["token"], ["~/link"], ["sh", inside]:
        done = cordon.run(*policy_with(cordon, https, command), *line, env=env)
        assert done.returncode == 125 and "a sandbox could have changed" in done.stderr, done.stderr
    assert not (cordon.home / "ran").exists()
    done = cordon.run(*policy_with(cordon, https, [outside]), *line, env=env)
    assert sent(https) == ["real-value"], done.stderr


def test_the_command_loads_nothing_from_the_workspace(plain, https):
    plain.write("json.py", "print('planted', end='')")
    plain.write("bin/cat", "#!/bin/sh\necho planted", 0o755)
    command = ["sh", "-c", "python3 -c 'import json; print(\"real-value\")' | cat"]
    env = {"PYTHONPATH": plain.workspace, "PATH": f"{plain.workspace}/bin:bin:{plain.env['PATH']}"}
    done = plain.run(*policy_with(plain, https, command), "-c", f"{SEND} {https.url()}", env=env)
    assert sent(https) == ["real-value"], done.stderr


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["no-such-program"], "cannot find no-such-program"),
        (["true"], "printed nothing"),
        (["sh", "-c", "echo real-$0; echo real-$0 >&2; exit 3", "value"], "exited with status 3"),
        (["printf", "real-%s\\nmore", "value"], "line break"),
        (["head", "-c", "20000", "/dev/zero"], "more than 16 KiB"),
    ],
)
def test_a_command_that_gives_no_value_stops_the_run(plain, https, command, cause):
    done = plain.run(*policy_with(plain, https, command), "-c", "echo started")
    assert (done.returncode, done.stdout) == (125, "") and cause in done.stderr, done.stderr
    assert "real-value" not in done.stderr


def test_an_interrupt_ends_a_command_that_waits(plain, https):
    pid = plain.home / "pid"
    options = policy_with(plain, https, ["sh", "-c", 'echo $$ >"$0"; exec sleep 50', pid])
    with plain.start(*options, "-c", "echo started") as run:
        eventually(lambda: pid.exists() and pid.read_text())
        run.send_signal(signal.SIGTERM)
        assert run.communicate(timeout=30)[0] == ""
    assert not Path(f"/proc/{int(pid.read_text())}").exists()


def test_explain_shows_the_command_and_a_secret_file_replaces_it(plain, https):
    options = policy_with(plain, https, counter(plain), refresh=ALWAYS)
    explained = json.loads(plain("explain", "--json", *options, check=True).stdout)
    assert explained["network"]["secrets"][0]["command"] == [str(word) for word in counter(plain)]
    file = plain.write(plain.root / "token", "from-a-file")
    plain.run(*options, "--secret-file", f"TOKEN={file}", "-c", f"{SEND} {https.url()}", check=True)
    assert sent(https) == ["from-a-file"]
    assert not (plain.home / "count").exists()


def test_a_refresh_that_hangs_holds_up_no_other_host_and_ends_with_the_sandbox(plain, https):
    pid = plain.home / "pid"
    command = ["sh", "-c", 'mkdir "$0.once" && echo real-value || { echo $$ >"$0"; exec sleep 50; }', pid]
    options = [*policy_with(plain, https, command, refresh=ALWAYS), "--allow", "GET " + https.host("other.test")]
    line = f"{SEND} {https.url()} & read _; curl -sS {https.url(name='other.test')}"
    with plain.start(*options, "-c", line, stdin=subprocess.PIPE) as run:
        eventually(lambda: pid.exists() and pid.read_text())
        assert "hello" in run.communicate("\n", timeout=30)[0]
    assert None in sent(https)
    assert not Path(f"/proc/{int(pid.read_text())}").exists()
