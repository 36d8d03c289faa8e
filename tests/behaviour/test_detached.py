"""cordon exec --detach, ps, kill, logs and shell NAME: the commands of a sandbox that is running."""

import json
import os
import signal

import pytest

from support.leftovers import eventually
from support.named import listed, started
from support.python import script
from support.servers import PINS

EVERYWHERE = [(backend, user) for backend in ["native", "docker"] for user in ["root", "ordinary"]]
everywhere = pytest.mark.parametrize("plain", EVERYWHERE, indirect=True, ids="-".join)
once = pytest.mark.parametrize("plain", [("auto", None)], indirect=True, ids=["auto"])
MIB = 1 << 20
HOLDS_MEMORY = """
import time
held = b"x" * (64 << 20)
while time.process_time() < 0.3: pass
print("holding", flush=True)
time.sleep(600)
"""


def detach(run, line, *options):
    return run("--detach", *options, "-c", line, check=True).stdout.strip()


def ps(cordon):
    return json.loads(cordon("ps", "dev", "--json", check=True).stdout)


def entry(cordon, id):
    return next(each for each in ps(cordon)["processes"] if each["id"] == int(id))


def ending(cordon, id):
    cordon("logs", "dev", id, "-f", check=True)
    found = entry(cordon, id)
    return found["outcome"], found["exit_code"]


def await_output(cordon, id, text):
    eventually(lambda: text in cordon("logs", "dev", id, check=True).stdout)


def sleepers(run):
    return run("-c", "cat /proc/[0-9]*/comm").stdout.split().count("sleep")


def check_life_cycle(cordon, *options):
    with started(cordon, *options) as run:
        big = run("-d", "--", "python3", "-c", HOLDS_MEMORY, check=True).stdout.strip()
        small = detach(run, "setsid sleep 600 & echo out; echo err >&2; sleep 600")
        await_output(cordon, big, "holding")
        eventually(lambda: entry(cordon, small)["process_count"] >= 2 and cordon("logs", "dev", small).stderr)
        logs = cordon("logs", "dev", small)
        assert (logs.stdout, logs.stderr) == ("out\n", "err\n")
        assert 64 * MIB < entry(cordon, big)["memory_bytes"] < 128 * MIB and entry(cordon, big)["cpu_ms"] >= 250
        assert entry(cordon, small)["memory_bytes"] < 16 * MIB and entry(cordon, small)["cpu_ms"] < 250
        assert ps(cordon)["usage"]["memory_bytes"] > 64 * MIB

        cordon("kill", "dev", big, check=True)
        assert [each["state"] for each in ps(cordon)["processes"]] == ["ended", "running"]
        usage = ps(cordon)["usage"]
        assert usage["memory_bytes"] < 32 * MIB < usage["peak_memory_bytes"] and usage["cpu_ms"] >= 250
        cordon("kill", "dev", small, check=True)
        assert ps(cordon)["usage"]["process_count"] == 0
        assert ending(cordon, small) == ("cancelled", 130)
        assert entry(cordon, detach(run, "sleep 600"))["cpu_ms"] < 250


@everywhere
def test_detached_commands_are_measured_read_and_killed_one_by_one(plain):
    check_life_cycle(plain)


@pytest.mark.xdist_group("remote")
def test_detached_commands_on_a_remote_engine(remote):
    check_life_cycle(remote)


@once
def test_with_no_sandbox_only_its_own_processes_count(plain):
    check_life_cycle(plain, "--policy", "full-access", "--allow-full-access")


@once
def test_a_detached_command_lasts_until_all_that_it_started_has_ended(plain):
    with started(plain) as run:
        id = detach(run, "(until [ -e /tmp/go ]; do sleep 0.02; done; echo late) & echo early; exit 3")
        await_output(plain, id, "early")
        assert entry(plain, id)["state"] == "running"
        run("--", "touch", "/tmp/go", check=True)
        assert plain("logs", "dev", id, "--follow").stdout == "early\nlate\n"
        assert ending(plain, id) == ("exited", 3)
        assert f"process {id} (/bin/sh) ended: exited, status 3" in plain("logs", "dev").stdout

        for how, expected in [([], "cancelled"), (["--signal", "TERM"], "exited")]:
            id = detach(run, "setsid sleep 600 &")
            eventually(lambda id=id: sleepers(run) == 1 and entry(plain, id)["process_count"] == 1)
            plain("kill", "dev", id, *how, check=True)
            assert ending(plain, id)[0] == expected and sleepers(run) == 0
        assert ending(plain, detach(run, "setsid sleep 600 &", "--timeout", "200ms")) == ("timeout", 124)
        assert sleepers(run) == 0


@once
def test_a_detached_command_takes_the_options_of_one_command_and_no_time_out(plain):
    with started(plain, "--timeout", "50ms") as run:
        id = detach(run, "sleep 0.2; echo $PWD $A; test -t 1 && echo terminal", "-C", "/tmp", "-e", "A=b", "-t")
        assert plain("logs", "dev", id, "-f").stdout.split()[-3:] == ["/tmp", "b", "terminal"]
        assert json.loads(run("-d", "--json", "--", "true").stdout) == {"version": 1, "id": int(id) + 1}


@once
def test_a_signal_reaches_a_detached_command_and_kill_ends_one_in_the_foreground(plain):
    with started(plain) as run:
        id = detach(run, "trap 'echo bye; exit 7' TERM; echo ready; sleep 600 & wait")
        await_output(plain, id, "ready")
        eventually(lambda: sleepers(run) == 1)
        plain("kill", "dev", id, "-s", "sigterm", check=True)
        assert ending(plain, id) == ("exited", 7)
        plain("kill", "dev", id, check=True)

        with plain.spawn(*plain.argv("exec", "dev", "-c", "echo \x1b[2J; sleep 600")) as waiting:
            waiting.stdout.readline()
            (found,) = [each for each in ps(plain)["processes"] if not each["detached"]]
            table = plain("ps", "dev", check=True).stdout
            assert "/bin/sh -c echo ?[2J; sleep 600" in table and "exited (7)" in table and "in all: " in table
            plain("kill", "dev", found["id"], check=True)
            assert waiting.wait(30) == 130


@once
def test_only_the_latest_output_is_kept_and_it_outlasts_the_sandbox(plain):
    expected = "".join(f"{number}\n" for number in range(1, 500_001))
    with started(plain) as run:
        id = detach(run, "seq 500000")
        assert ending(plain, id) == ("exited", 0) and entry(plain, id)["output_bytes"] == len(expected)
        live = plain("logs", "dev", id)
        assert live.stdout == expected[-MIB:] and f"{len(expected) - MIB} earlier bytes are gone" in live.stderr
        other = detach(run, "echo once; sleep 600")
        follower = plain.spawn(*plain.argv("logs", "dev", other, "-f"))
        assert follower.stdout.readline() == "once\n"
    with follower:
        assert follower.communicate(timeout=30) == ("", "") and follower.returncode == 0
    saved = plain("logs", "dev", id, check=True)
    assert (saved.stdout, saved.stderr) == (live.stdout, live.stderr)
    assert "no sandbox named dev is running" in plain("logs", "dev", "99").stderr
    with started(plain):
        assert "has no detached process" in plain("logs", "dev", id).stderr


@once
def test_output_as_json_is_text_even_if_a_character_is_split(plain):
    line = r"printf 'a\303'; until [ -e /tmp/go ]; do sleep 0.02; done; printf '\251\377\355\240\200\0\"\342'"
    with started(plain) as run:
        id = detach(run, line.replace('\\"', '"'))
        with plain.spawn(*plain.argv("logs", "dev", id, "-f", "--json")) as follower:
            assert json.loads(follower.stdout.readline()) == {"version": 1, "stream": "stdout", "text": "a"}
            run("--", "touch", "/tmp/go", check=True)
            rest = "".join(json.loads(each)["text"] for each in follower.stdout)
        assert rest == b'\303\251\377\355\240\200\0"\342'.decode(errors="replace")


@once
def test_following_the_log_shows_a_denial_at_once_and_ps_counts_traffic(plain, http):
    with started(plain, *PINS, "--allow", http.host()) as run:
        follower = plain.spawn(*plain.argv("logs", "dev", "-f"))
        assert ps(plain)["usage"]["received_bytes"] == 0
        id = detach(run, f"curl -s {http.url()} {http.url(name='other.test')}; echo done; sleep 600")
        assert "cordon allow dev other.test" in next(line for line in follower.stdout if "denied" in line)
        await_output(plain, id, "done")
        usage = ps(plain)["usage"]
        assert usage["sent_bytes"] > 0 and usage["received_bytes"] > 0
    with follower:
        assert follower.stdout.read().endswith("the sandbox was stopped\n") and follower.wait(30) == 0


@once
def test_following_ends_when_the_keeper_is_killed(plain):
    with started(plain) as run:
        detach(run, "true")
        with plain.spawn(*plain.argv("logs", "dev", "-f", "--json")) as follower:
            assert any("process 1" in json.loads(line)["message"] for line in follower.stdout)
            os.kill(listed(plain)[0]["pid"], signal.SIGKILL)
            assert follower.wait(30) == 0
    plain("gc", check=True)


@once
def test_following_loses_and_repeats_no_line_when_the_older_half_goes(plain):
    def padding(number):
        return json.dumps({"version": 1, "time": "", "level": "notice", "message": f"{number} {'x' * 1000}"}) + "\n"

    log = plain.state / "logs/dev.jsonl"
    with started(plain) as run:
        with log.open("a") as file:
            file.writelines(map(padding, range(1100)))
        before = log.read_text()
        follower = plain.spawn(*plain.argv("logs", "dev", "-f", "--json"))
        assert follower.stdout.read(len(before)) == before
        ending(plain, detach(run, "true"))
        assert log.stat().st_size < MIB
    with follower:
        messages = [json.loads(line)["message"] for line in follower.stdout]
    assert messages == ["process 1 (/bin/sh) ended: exited, status 0", "the sandbox was stopped"]


@once
def test_a_detached_command_keeps_its_sandbox_from_idling(plain):
    def attempt():
        """On a loaded machine, the sandbox may be idle for too long before the command starts."""
        with started(plain, "--idle", "300ms") as run:
            done = run("-d", "-c", "sleep 1; echo finished")
            assert plain("logs", "dev", "-f").stdout.endswith("(--idle)\n")
        return done.stdout.strip()

    assert plain("logs", "dev", eventually(attempt), check=True).stdout == "finished\n"


@once
def test_shell_opens_in_a_named_sandbox(plain):
    with started(plain, "--timeout", "50ms") as run:
        run("--timeout", "0", "-c", "echo kept > /tmp/note", check=True)
        done = plain("shell", "dev", "-C", "/tmp", input="sleep 0.2; cat note; exit 3\n")
        assert (done.stdout, done.returncode) == ("kept\n", 3)
        assert "--memory is fixed when a sandbox starts" in plain("shell", "dev", "--memory", "1G").stderr
    assert "no sandbox named dev is running" in plain("shell", "dev").stderr


@once
def test_shell_gives_a_named_sandbox_a_terminal(plain):
    with started(plain):
        assert "/dev/pts/" in plain("shell", "dev", "-t", input="tty; exit\n", check=True).stdout


@once
def test_a_detached_command_that_runs_out_of_memory_says_so_and_spares_the_others(plain):
    with started(plain, "--memory", "64M") as run:
        other = detach(run, "sleep 600")
        id = run("-d", "--", "python3", "-c", "import time; a = b'x' * (256 << 20); time.sleep(600)").stdout.strip()
        assert ending(plain, id) == ("out_of_memory", 137) and entry(plain, other)["state"] == "running"
        assert "--memory" in plain("logs", "dev").stdout


@once
def test_mistakes_about_processes_name_their_cause(plain):
    with started(plain) as run:
        id = detach(run, "sleep 600")
        for arguments, cause in [
            (["exec", "dev", "-d", "--", "no-such-program"], "cannot run no-such-program: No such file"),
            (["exec", "dev", "-d", "-C", "/no/where", "--", "true"], "cannot enter /no/where"),
            (["exec", "dev", "-d", "--report", "a", "--", "true"], "has no report"),
            (["kill", "dev"], "'cordon stop NAME' ends the whole sandbox"),
            (["kill", "dev", "99"], "has no process 99"),
            (["kill", "dev", id, "1x"], "'1x' is not a process id"),
            (["kill", "dev", id, "-s", "0"], "--signal takes a name"),
            (["kill", "dev", id, "-s", "99"], "99 is not a signal"),
            (["logs", "dev", "9" * 30], "is not a process id"),
            (["logs", "none", "-f"], "no log of a sandbox named none"),
            (["ps", "none"], "no sandbox named none"),
        ]:
            done = plain(*arguments)
            assert done.returncode == 125 and cause in done.stderr, done
        plain("pause", "dev", check=True)
        assert [each["state"] for each in ps(plain)["processes"]] == ["paused"]
        assert "the sandbox is paused" in plain("kill", "dev", id).stderr


@once
@pytest.mark.parametrize("opening", ["cordon.Sandbox(backend=BACKEND)", "cordon.Sandbox.start('dev', backend=BACKEND)"])
def test_python_spawns_waits_reads_and_kills(plain, opening):
    source = f"""
        box = {opening}
        try:
            done = box.spawn("cat; echo é >&2; exit 4", input="given")
            result = done.wait()
            assert (result.exit_code, result.stdout) == (4, "given")
            assert {{each.stream: each.text for each in done.output()}} == dict(stdout="given", stderr="é\\n")

            server = box.spawn("echo up; exec sleep 600")
            assert next(server.output(follow=True)).text == "up\\n" and server.wait(0.05) is None
            before = box.usage()["memory_bytes"]
            box.write_file("/tmp/big", bytes(8 << 20))
            assert box.usage()["memory_bytes"] - before > 7 << 20
            box.process(server.id).kill(signal.SIGTERM)
            assert server.wait().exit_code == 143

            running = [box.spawn(["sleep", "600"]) for _ in range(64)]
            with raises(cordon.Error) as caught:
                box.spawn("true")
            assert "64 detached commands" in str(caught[0])
            for each in running:
                each.kill()
            box.spawn(["sleep", "600"])
            assert [each["state"] for each in box.processes()] == ["ended"] * 64 + ["running"]
            with raises(cordon.Error) as caught:
                done.wait()
            assert caught[0].code == "not_found"
        finally:
            assert box.shutdown().error is None
    """
    script(plain, source)


@once
def test_asyncio_follows_output_and_the_log(plain):
    source = """
        async def main():
            box = await cordon.AsyncSandbox.start("dev", backend=BACKEND)
            try:
                entries = cordon.AsyncSandbox.follow_logs("dev")
                process = await box.spawn("echo up; exec sleep 600")
                assert (await anext(process.output(follow=True))).text == "up\\n"
                with raises(asyncio.TimeoutError):
                    await asyncio.wait_for(process.wait(), 0.05)
                assert (await box.usage())["process_count"] == 1 and len(await box.processes()) == 1
                await box.process(process.id).kill()
                assert (await process.wait()).outcome == "cancelled"
            finally:
                await box.shutdown()
            seen = [entry async for entry in entries]
            assert seen[-1]["reason"] == "stopped" and seen == [*cordon.Sandbox.follow_logs("dev")]

        asyncio.run(main())
    """
    script(plain, source)
