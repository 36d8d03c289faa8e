import json
import os
import re
import signal

import pytest

from support.terminal import Terminal, until

WHICH = "for fd in 0 1 2; do if test -t $fd; then printf T; else printf p; fi; done; echo ."


def test_a_shell_has_job_control_follows_the_window_and_restores_the_terminal(cordon):
    with Terminal(cordon, "shell", "--backend", cordon.backend) as terminal:
        until(lambda: terminal.modes != terminal.original)
        terminal.type("stty size\n")
        terminal.expect("31 97\r\n")
        terminal.type("""sh -c 'trap "stty size" WINCH; echo wait$((1))ng; while :; do sleep 0.05; done'\n""")
        terminal.expect("wait1ng")
        terminal.resize(40, 120)
        terminal.expect("40 120\r\n")
        terminal.type("\x03")
        terminal.expect(r"[$#] $")
        terminal.type("sh -c 'echo read$((1))ng; exec sed s/^/got-/'\n")
        terminal.expect("read1ng")
        terminal.type("\x1a")
        terminal.expect("Stopped")
        terminal.type("fg\n")
        terminal.expect("sed s")
        terminal.type("it\n")
        terminal.expect("got-it")
        terminal.type("\x03")
        terminal.expect(r"[$#] $")
        terminal.type("exit 7\n")
        assert terminal.wait() == 7
        assert terminal.modes == terminal.original


@pytest.mark.parametrize(("flags", "shown"), [([], "TTT"), (["-T"], "ppp"), (["--json"], "ppp")])
def test_a_terminal_is_the_default_on_a_terminal(plain, flags, shown):
    with Terminal(plain, "run", *flags, "-c", WHICH) as terminal:
        assert terminal.expect(r"([Tp]{3})\.")[1] == shown


def test_the_terminal_is_never_the_callers(plain):
    with Terminal(plain, "run", "-c", "stat -L -c 'at %d:%i.' /dev/stdin") as terminal:
        own = os.fstat(terminal.slave)
        assert terminal.expect(r"at (\d+:\d+)\.")[1] != f"{own.st_dev}:{own.st_ino}"


def test_a_terminal_can_be_asked_for_between_pipes(cordon):
    done = cordon.run("-t", "-c", f"wc -c >&2; {WHICH}; seq 20000", input="no line end")
    assert (done.returncode, done.stderr) == (0, "")
    assert "11\nTTT.\n1\n" in done.stdout
    assert done.stdout.endswith("\n20000\n")


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM, signal.SIGSEGV])
def test_the_terminal_is_restored_however_cordon_ends(plain, ending):
    with Terminal(plain, "run", "-c", "echo ready; exec sleep 60") as terminal:
        terminal.expect("ready")
        assert terminal.modes != terminal.original
        terminal.process.send_signal(ending)
        terminal.wait()
        until(lambda: terminal.modes == terminal.original)


def test_the_terminal_is_restored_while_cordon_is_suspended(plain):
    with Terminal(plain, "run", "-c", "echo ready; exec sleep 60") as terminal:
        terminal.expect("ready")
        terminal.process.send_signal(signal.SIGTSTP)
        os.waitpid(terminal.process.pid, os.WUNTRACED)
        assert terminal.modes == terminal.original
        terminal.process.send_signal(signal.SIGCONT)
        until(lambda: terminal.modes != terminal.original)


FULL_SCREEN = r"printf '\033[?1049h\033[?25l\033[?1000;1006h\033[?2004h\033=\033[>1u\033[31mready'"
UNDONE = "\033[<1u\033[?1049l\033[?25h\033[?1000l\033[?1006l\033[?2004l\033>\033[m"


def shown_after_ready(terminal):
    terminal.wait()
    os.write(terminal.slave, b"the end")
    return terminal.expect(r"(?s)ready(.*)the end")[1]


@pytest.mark.parametrize("flags", [[], ["-T"]])
def test_a_time_out_undoes_the_screen_modes_and_then_says_why(plain, flags):
    with Terminal(plain, "run", *flags, "--timeout", "1s", "-c", f"{FULL_SCREEN}; sleep 60") as terminal:
        _, undone, after = shown_after_ready(terminal).partition(UNDONE)
        assert undone
        assert "--timeout" in after


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_the_screen_modes_are_undone_however_cordon_ends(make_cordon, user, ending):
    with Terminal(make_cordon(user, "native"), "run", "-c", f"{FULL_SCREEN}; exec sleep 60") as terminal:
        terminal.expect("ready")
        terminal.process.send_signal(ending)
        terminal.expect(re.escape(UNDONE))


@pytest.mark.parametrize(
    "line",
    [f"{FULL_SCREEN}; exit 1", "printf ready; kill -9 $$", r"printf '\033[?1049h\033[?1049lready'; kill -9 $$"],
    ids=["exits", "sets-none", "undoes-its-own"],
)
def test_the_screen_is_left_alone_unless_a_killed_command_left_a_mode_on(plain, line):
    with Terminal(plain, "run", "-c", line) as terminal:
        assert "\033" not in shown_after_ready(terminal)


def test_a_shell_outlasts_the_policys_time_out_but_not_the_callers(plain):
    policy = plain.write(plain.root / "short.json", json.dumps({"limits": {"timeout": "50ms"}}))
    assert plain("shell", "--policy", policy, input="sleep 0.3; exit 3\n").returncode == 3
    assert plain("shell", "--timeout", "50ms", input="sleep 30\n").returncode == 124


def test_asking_for_both_is_refused(plain):
    done = plain("run", "-t", "-T", "--", "true")
    assert (done.returncode, "choose one" in done.stderr) == (125, True)
