"""--ssh-agent, with a real ssh-agent, ssh and sshd, and keys of the test's own."""

import json
import os
import pwd
import shutil
import socketserver
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.leftovers import eventually
from support.python import script
from support.runner import SYSTEM_PATH, unavailable
from support.servers import PINS, serving

COMMIT = "git init -q && git -c user.name=test -c user.email=test@example.com commit -q --allow-empty -m first"
# Sends each argument, in hex, on a connection of its own, and prints the type of every reply.
ASK = """
import os, socket, sys
for request in sys.argv[1:]:
    with socket.socket(socket.AF_UNIX) as agent:
        agent.connect(os.environ["SSH_AUTH_SOCK"])
        replies, types = agent.makefile("rb"), []
        try:
            agent.sendall(bytes.fromhex(request))
            agent.shutdown(socket.SHUT_WR)
            while length := replies.read(4):
                types.append(replies.read(int.from_bytes(length, "big"))[0])
        except ConnectionError:
            pass
        print(types)
"""


@dataclass
class Agent:
    key: Path
    fingerprint: str
    process: subprocess.Popen


def make_key(path):
    """As the tests' own user, since ssh-keygen needs an account."""
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return path


@pytest.fixture
def agent_of():
    """Starts an agent for a user, with one key whose private file is gone."""
    started = []

    def start(cordon):
        if not shutil.which("ssh-agent", path=SYSTEM_PATH):
            unavailable("ssh-agent is not installed")
        path, key = cordon.root / "agent", cordon.root / "key"
        started.append(cordon.spawn("ssh-agent", "-D", "-a", path))
        cordon.env["SSH_AUTH_SOCK"] = str(path)
        cordon.user.own(make_key(key))
        eventually(lambda: cordon.host("ssh-add", key).returncode == 0)
        key.unlink()
        return Agent(key.with_suffix(".pub"), cordon.host("ssh-add", "-l").stdout.split()[1], started[-1])

    yield start
    for each in started:
        each.kill()
        each.communicate()


def sshd_for(cordon, agent):
    """A real sshd for each connection. It runs as the tests' own user."""
    if not (program := shutil.which("sshd", path=SYSTEM_PATH)):
        unavailable("sshd is not installed")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    key = make_key(cordon.root / "host-key")
    settings = f"HostKey {key}\nAuthorizedKeysFile {agent.key}\nStrictModes no\n"
    settings += f"PasswordAuthentication no\nKbdInteractiveAuthentication no\nUsePAM no\nSetEnv HOME={cordon.root}\n"
    argv = [program, "-ie", "-f", cordon.write(cordon.root / "sshd.conf", settings)]

    class Session(socketserver.BaseRequestHandler):
        def handle(self):
            subprocess.run(argv, stdin=self.request, stdout=self.request, timeout=60, check=False)

    return serving(handler=Session)


def events(log, kind, key):
    return [line[key] for line in map(json.loads, log.read_text().splitlines()) if line["event"] == kind]


def test_git_pushes_over_ssh_only_with_the_callers_agent(cordon, agent_of):
    agent, origin, log = agent_of(cordon), cordon.root / "origin", cordon.root / "audit"
    subprocess.run(["git", "init", "-q", "--bare", origin], check=True)
    cordon.host("sh", "-c", COMMIT, check=True)
    with sshd_for(cordon, agent) as sshd:
        name, port = sshd.host().split(":")
        cordon.write(
            cordon.home / ".ssh/known_hosts", f"[{name}]:{port} {(cordon.root / 'host-key.pub').read_text()}", 0o600
        )
        url = f"ssh://{pwd.getpwuid(origin.stat().st_uid).pw_name}@{sshd.host()}{origin}"
        push = [*PINS, "--allow", sshd.host(), "--", "git", "push", "-q", url, "HEAD:refs/heads/pushed"]

        without = cordon.run(*push)
        assert without.returncode != 0
        assert "add --ssh-agent" in without.stderr
        assert not (origin / "refs/heads/pushed").exists()
        pushed = cordon.run("--ssh-agent", "--audit", log, *push)
    assert pushed.returncode == 0, pushed.stderr
    assert (origin / "refs/heads/pushed").read_text() == cordon.host("git", "rev-parse", "HEAD").stdout
    assert events(log, "ssh_signature", "key") == [agent.fingerprint]
    assert events(log, "ssh_refusal", "request") == []


def test_the_command_cannot_add_remove_or_lock_the_agents_keys(cordon, agent_of):
    agent, log = agent_of(cordon), cordon.root / "audit"
    cordon.write("key.pub", agent.key.read_text())
    cordon.user.own(make_key(cordon.workspace / "other"))
    cordon.write("askpass", "#!/bin/sh\necho word\n", 0o755)
    tries = """export SSH_ASKPASS=./askpass SSH_ASKPASS_REQUIRE=force
        for change in -T\\ key.pub other -d\\ key.pub -D -x -X; do ssh-add $change >/dev/null 2>&1; echo $?; done"""
    inside = cordon.run("--ssh-agent", "--audit", log, "-c", tries)
    assert inside.stdout.split() == ["0", "1", "1", "1", "1", "1"], inside.stderr
    assert set(events(log, "ssh_refusal", "request")) == {"add", "remove", "lock", "unlock"}
    assert [line.split()[1] for line in cordon.host("ssh-add", "-l").stdout.splitlines()] == [agent.fingerprint]
    assert cordon.host("sh", "-c", tries).stdout.split() == ["0"] * 6


def test_only_whole_and_known_requests_reach_the_agent(cordon, agent_of):
    agent = agent_of(cordon)
    listing, remove_all = "000000010b", "0000000113"
    expected = {
        listing + remove_all + listing: [12, 5, 12],
        "000000060b" + remove_all: [5],  # one request inside another
        "0000000a1b00000005" + b"query".hex(): [5],
        "000000050dffffffff": [5],
        "00000000" + listing: [],
        "00040001" + "0b" * 100: [],
        "0000000513": [],
    }
    done = cordon.run("--ssh-agent", "--", "python3", "-c", ASK, *expected)
    assert [json.loads(line) for line in done.stdout.splitlines()] == list(expected.values()), done.stderr
    assert agent.fingerprint in cordon.host("ssh-add", "-l").stdout


def test_more_clients_than_the_bound_wait_and_are_served(plain, agent_of):
    agent_of(plain)
    program = """
import os, socket
clients = [socket.socket(socket.AF_UNIX) for _ in range(100)]
for each in clients:
    each.connect(os.environ["SSH_AUTH_SOCK"])
    each.sendall(bytes.fromhex("000000010b"))
for each in clients:
    print(each.recv(5, socket.MSG_WAITALL)[4])
    each.close()
"""
    assert plain.run("--ssh-agent", "--", "python3", "-c", program).stdout.split() == ["12"] * 100


def test_an_agent_that_cannot_be_offered_refuses_the_run(plain, agent_of):
    def refusal(*options):
        done = plain.run(*options, "--", "true")
        assert done.returncode == 125
        return done.stderr

    assert "SSH_AUTH_SOCK is not set" in refusal("--ssh-agent")
    agent = agent_of(plain)
    assert "the network is off" in refusal("--ssh-agent", "--no-network")
    policy = plain.write("policy.json", '{"ssh_agent": true}')
    assert "use your SSH agent" in refusal("--policy", policy)
    report = plain.report("--policy", policy, "--trust-policy", "--", "ssh-add", "-l")
    assert agent.fingerprint in report["stdout"]
    assert [each["level"] for each in report["guarantees"] if each["name"] == "ssh_agent"] == ["mediated"]
    assert json.loads(plain("explain", "--json", "--ssh-agent").stdout)["network"]["ssh_agent"] is True
    agent.process.kill()
    agent.process.wait()
    assert "no agent answers" in refusal("--ssh-agent")


def test_python_offers_the_agent(plain, agent_of):
    agent = agent_of(plain)
    assert agent.fingerprint in str(script(plain, 'print(cordon.run(["ssh-add", "-l"], ssh_agent=True).stdout)'))


def test_a_named_sandbox_keeps_the_agent_that_it_started_with(make_cordon, user, agent_of):
    cordon = make_cordon(user, "native")
    agent = agent_of(cordon)
    cordon("start", "dev", "--ssh-agent", check=True)
    del cordon.env["SSH_AUTH_SOCK"]
    try:
        assert agent.fingerprint in cordon("exec", "dev", "--", "ssh-add", "-l").stdout
    finally:
        cordon("stop", "dev", check=True)
