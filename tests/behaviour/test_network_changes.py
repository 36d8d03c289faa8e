"""cordon allow, deny and publish, and --ask: the network of a sandbox that is running."""

import json
import re
import shlex
import socket
import socketserver

import pytest

from support.leftovers import eventually
from support.named import started
from support.python import script
from support.servers import PINS, serving

once = pytest.mark.parametrize("plain", [("auto", None)], indirect=True, ids=["auto"])
STATUS = "curl -s -o /dev/null -w '%{http_code} '"
# Ends once it listens, and leaves a server that greets each client.
GREETER = """python3 -ISc "
import os, socket
server = socket.create_server(('127.0.0.1', 3000))
if not os.fork():
    os.close(1), os.close(2)
    while True:
        server.accept()[0].sendall(b'HTTP/1.0 200 OK\\r\\n\\r\\ninside')
" """
WEBSOCKET_CLIENT = r"""
import os, socket, sys
proxy = socket.create_connection(("127.0.0.1", int(os.environ["http_proxy"].rstrip("/").split(":")[-1])))
upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: a2V5\r\n"
proxy.sendall(f"GET http://{sys.argv[1]}/ HTTP/1.1\r\nHost: {sys.argv[1]}\r\n{upgrade}\r\n".encode())
lines = proxy.makefile()
assert " 101 " in lines.readline()
while lines.readline().strip():
    pass
for line in lines:
    print(line, end="", flush=True)
"""


def statuses(run, *urls):
    return run("-c", "\n".join(f"{STATUS} {url}" for url in urls)).stdout.split()


def begin(cordon, line):
    return cordon.spawn(cordon.program, "exec", "dev", "-c", line)


def logged(cordon, text):
    return eventually(lambda: [line for line in cordon("logs", "dev").stdout.splitlines() if text in line])[0]


def read_from(port):
    with socket.create_connection(("127.0.0.1", port), timeout=20) as connection:
        return connection.makefile("rb").read()


def test_a_sandbox_goes_online_and_offline_and_publishes_a_port(cordon, http):
    with started(cordon, *PINS) as run:
        body = run("--", "curl", "-s", http.url()).stdout
        program, *arguments = shlex.split(body.split("run on the host: ")[1])
        assert (program, arguments) == ("cordon", ["allow", "dev", http.host()])
        assert logged(cordon, "denied").endswith(f"cordon allow dev {http.host()}")
        cordon(*arguments, check=True)
        assert statuses(run, http.url(), f"--noproxy '*' {http.url()}", http.url(name="other.test")) == [
            "200",
            "200",
            "403",
        ]

        cordon("deny", "dev", "*", check=True)
        assert statuses(run, http.url(), f"--noproxy '*' {http.url()}") == ["403", "000"]
        assert len(http.requests) == 2

        run("-c", GREETER, check=True)
        address = cordon("publish", "dev", "0:3000", check=True).stdout
        assert read_from(int(re.fullmatch(r"127\.0\.0\.1:(\d+)\n", address)[1])).endswith(b"inside")


@once
def test_the_latest_rule_decides_but_the_policys_deny_rules_stay(plain, http):
    urls = [http.url(name=name) for name in ["api.test", "a.api.test", "other.test"]] + [http.url(name="127.0.0.1")]
    with started(plain, *PINS, "--allow", http.host(), "--deny", "other.test") as run:
        for change, expected in [
            (["allow", http.host("*.test"), http.host("127.0.0.1")], "200 200 403 200"),
            (["deny", "*.api.test"], "200 403 403 200"),
            (["deny", "*"], "403 403 403 000"),
            (["allow", http.host("a.api.test")], "403 200 403 000"),
            (["allow", http.host("127.0.0.1")], "403 200 403 200"),
            (["deny", "127.0.0.0/8"], "403 403 403 000"),
        ]:
            plain(change[0], "dev", *change[1:], check=True)
            assert statuses(run, *urls) == expected.split(), change
        assert "deny rule 'other.test' still wins over a part" in plain("allow", "dev", "*.test").stderr
        refused = plain("allow", "dev", http.host(), "other.test")
        assert (refused.returncode, "the policy's deny rule 'other.test' wins" in refused.stderr) == (125, True)
        assert statuses(run, urls[0]) == ["403"]


class Holder(socketserver.StreamRequestHandler):
    """Begins a reply, and ends it when it is released."""

    head = b"HTTP/1.1 200 OK\r\nContent-Length: 11\r\n\r\n"

    def handle(self):
        while self.rfile.readline().strip():
            pass
        self.wfile.write(self.head + b"first\n")
        self.server.released.wait(60)
        self.wfile.write(b"last\n")


def test_deny_closes_open_connections_to_that_host_alone(plain):
    ways = ["", "--proxytunnel", "--noproxy '*'"]
    with serving(handler=Holder) as server, started(plain, *PINS, "--allow", server.host("*.test")):
        denied, kept = (
            [begin(plain, f"curl -sN {way} {server.url(name=name)}") for way in ways]
            for name in ["api.test", "other.test"]
        )
        assert [each.stdout.readline() for each in denied + kept] == ["first\n"] * 6
        try:
            plain("deny", "dev", "api.test", check=True)
        finally:
            server.released.set()
        assert [(each.communicate()[0], each.returncode != 0) for each in denied] == [("", True)] * 3
        assert [(each.communicate()[0], each.returncode) for each in kept] == [("last\n", 0)] * 3


@once
@pytest.mark.parametrize("is_denied", [True, False], ids=["denied", "kept"])
def test_deny_closes_websockets_and_intercepted_replies(plain, authority, is_denied):
    class Switcher(Holder):
        head = b"HTTP/1.1 101 Go\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"

    with serving(authority, Holder) as secure, serving(handler=Switcher) as switcher:
        plain.write("client.py", WEBSOCKET_CLIENT)
        rules = ["--allow", f"GET {secure.host()}", "--allow", switcher.host(), "--upstream-ca", authority.path]
        with started(plain, *PINS, *rules):
            clients = [
                begin(plain, f"curl -sN {secure.url()}"),
                begin(plain, f"python3 -IS client.py {switcher.host()}"),
            ]
            assert [each.stdout.readline() for each in clients] == ["first\n"] * 2
            plain("deny", "dev", "api.test" if is_denied else "other.test", check=True)
            secure.released.set(), switcher.released.set()
            assert [each.communicate()[0] for each in clients] == ["" if is_denied else "last\n"] * 2


def test_only_the_owner_outside_changes_a_rule(plain, http):
    state = plain.workspace / "state"
    env = {"XDG_STATE_HOME": state}
    if plain.has_root_inside:
        plain.link_images_of(plain, state / "cordon")
        plain.lend_libraries()
    changes = [f"allow dev {http.host()}", "deny dev other.test", "publish dev 0:3000"]
    line = "\n".join(f"XDG_STATE_HOME={state} {plain.program} {each} >&2; echo $?" for each in changes)
    with started(plain, *PINS, "--policy", "workspace-write", "--read", plain.installation, env=env) as run:
        assert run("-c", line, env=env).stdout.split() == ["125"] * 3
        # Where no wall of the file system stops the call first.
        apart = plain.host("unshare", "--map-current-user", "--pid", "--fork", "sh", "-c", line)
        assert apart.stderr.count("from inside a sandbox") == 3
        assert run("-c", f"{STATUS} {http.url()}", env=env).stdout == "403 "
        assert plain.host("sh", "-c", line).stdout.split() == ["0"] * 3
        assert run("-c", f"{STATUS} {http.url()}", env=env).stdout == "200 "


@once
def test_a_path_rule_can_come_later_and_its_denial_names_a_line_that_works(plain, https, authority):
    with started(plain, *PINS, "--upstream-ca", authority.path) as run:
        plain("allow", "dev", f"GET {https.host()}/v1/*", check=True)
        assert statuses(run, https.url("/v1/a"), https.url("/v2")) == ["200", "403"]
        plain(*shlex.split(logged(plain, "no rule allows").split("on the host: cordon ")[1]), check=True)
        plain("deny", "dev", f"{https.host()}/v1/b", check=True)
        assert statuses(run, https.url("/v1/a"), https.url("/v1/b"), https.url("/v2")) == ["200", "403", "200"]


@once
def test_a_denial_is_in_the_log_while_its_command_runs(plain, http):
    with started(plain, *PINS):
        waiting = begin(plain, f"until curl -sf {http.url()}; do sleep .05; done")
        plain(*shlex.split(logged(plain, "denied").split("on the host: cordon ")[1]), check=True)
        assert waiting.communicate()[0] == "hello\n"


@once
@pytest.mark.parametrize("way", ["", "--proxytunnel", "--noproxy '*'"], ids=["request", "tunnel", "look-up"])
def test_with_ask_a_connection_waits_for_the_owner(plain, http, way):
    with started(plain, *PINS, "--ask", "--deny", "a.api.test") as run:
        assert statuses(run, f"{way} {http.url(name='a.api.test')}") != ["200"]
        wanted, unwanted = (
            begin(plain, f"curl -sf {way} {http.url(name=name)}") for name in ["api.test", "other.test"]
        )
        assert "cordon allow dev api.test" in logged(plain, "waiting for api.test")
        logged(plain, "waiting for other.test")
        plain("allow", "dev", http.host(), check=True)
        assert (wanted.communicate(timeout=30)[0], unwanted.poll()) == ("hello\n", None)
        plain("deny", "dev", "other.test", check=True)
        assert unwanted.communicate(timeout=30)[0] == ""
        assert (len(http.requests), "waiting for a.api.test" in plain("logs", "dev").stdout) == (1, False)


@once
def test_ask_in_a_one_shot_run_denies_at_once_and_says_why(plain, http):
    done = plain.run(*PINS, "--ask", "-c", f"{STATUS} {http.url()}")
    assert (done.stdout, "--ask has no effect" in done.stderr) == ("403 ", True)
    explained = plain("explain", "--ask", "--publish", "0:3000", check=True).stdout
    assert "wait a minute for cordon allow" in explained and "port 3000, at a free port" in explained


@once
def test_changes_are_audited_and_reported_and_refusals_leave_no_trace(plain, http):
    log = plain.home / "audit"
    with started(plain, "--audit", log, "--allow", "example.com", "--publish", "0:4000") as run:
        plain("allow", "dev", "a.test,B.test", check=True)
        plain("deny", "dev", "a.test", check=True)
        [address] = {plain("publish", "dev", "0:3000", check=True).stdout for _ in range(2)}
        for arguments, cause in [
            (["allow", "dev"], "rules such as"),
            (["allow", "dev", "c.test", "a..test"], "a..test"),
            (["allow", "dev", ""], "''"),
            (["deny", "dev", "@missing"], "missing"),
            (["allow", "dev", "127.0.0.1:3000"], "leads it to the host"),
            (["allow", "other", "c.test"], "no sandbox named other"),
            (["publish", "dev", "0"], "not a port"),
            (["publish", "dev", f"{http.port}:3001"], "0 picks a free one"),
        ]:
            done = plain(*arguments)
            assert (done.returncode, cause in done.stderr) == (125, True), (arguments, done.stderr)
        report = json.loads(run("--json", "--", "true").stdout)
    network = report["network"]
    port = int(address.split(":")[1])
    added = [{"action": "allow", "rule": "b.test"}, {"action": "deny", "rule": "a.test"}]
    assert network["rules"] == {"allow": ["example.com"], "deny": [], "added": added}
    assert [each["port"] for each in network["published"] if each["host_port"]] == [4000, 3000]
    events = map(json.loads, log.read_text().splitlines())
    changes = [each for each in events if each["event"] in {"rules", "publish"}]
    assert {each.pop("sandbox") for each in changes} == {report["id"]}
    assert [{key: each[key] for key in each.keys() - {"version", "time", "run"}} for each in changes] == [
        {"event": "rules", "action": "allow", "allow": ["a.test", "b.test"], "deny": []},
        {"event": "rules", "action": "deny", "allow": [], "deny": ["a.test"]},
        {"event": "publish", "host_port": port, "port": 3000},
    ]


@once
def test_a_change_that_cannot_be_audited_is_not_made(plain, http):
    log = plain.home / "audit"
    with started(plain, *PINS, "--audit", log):
        waiting = begin(plain, f"echo; until curl -sf {http.url()}; do sleep .05; done")
        waiting.stdout.readline()
        logged(plain, "denied")
        log.unlink()
        assert plain("allow", "dev", http.host()).returncode == 125
    assert (waiting.communicate()[0], http.requests) == ("", [])


@once
def test_a_paused_sandbox_takes_changes_and_one_with_no_network_none(plain, http):
    with started(plain, *PINS) as run:
        for arguments in [["pause"], ["allow", http.host(), http.host("127.0.0.1")], ["publish", "0:3000"], ["resume"]]:
            plain(arguments[0], "dev", *arguments[1:], check=True)
        assert statuses(run, http.url(), http.url(name="127.0.0.1")) == ["200", "200"]
    with started(plain, "--no-network"):
        assert "started with no network" in plain("allow", "dev", http.host()).stderr


@once
def test_python_changes_the_rules_of_its_own_sandbox_and_of_a_named_one(plain, http):
    source = """
        import socket
        port, greeter = sys.argv[1:]
        api, other = f"api.test:{port}", f"other.test:{port}"
        options = {"resolve": ["api.test=127.0.0.1", "other.test=127.0.0.1"], "allow": api, "deny": "x.test"}
        line = f"curl -s -o /dev/null -o /dev/null -w '%{{http_code}} ' http://{api}/ http://{other}/"

        def check(box):
            assert box.allow(other) == () and box.run(line).stdout == "200 200 "
            box.deny("*")
            assert box.run(line).stdout == "403 403 "
            box.set_rules(allow=[other], deny="*")
            assert box.run(line).stdout == "403 200 "
            with raises(cordon.Error):
                box.set_rules(allow=[api, "a..test"])
            assert box.run(line).stdout == "403 200 "
            box.set_rules(allow=[f"*.test:{port}"], deny=["api.test"])
            assert box.run(line).stdout == "403 200 "
            box.set_rules()
            assert box.run(line).stdout == "200 403 "
            assert "x.test" in box.allow("*.test")[0]
            box.run(greeter).check()
            assert socket.create_connection(("127.0.0.1", box.publish(3000))).makefile().read().endswith("inside")
            box.set_rules(allow=[f"{number}.example.com" for number in range(1998)] + [other], deny="*")
            assert box.run(line).stdout == "403 200 "
            with raises(cordon.Error) as caught:
                box.allow(api)
            assert "at most 2000" in str(caught[0])

        async def main():
            async with cordon.AsyncSandbox(**options) as box:
                await box.deny("*")
                await box.allow(other)
                assert (await box.run(line)).stdout == "403 200 "
                await box.set_rules()
                assert await box.publish(3000) == await box.publish(3000) != 0
                check(box.blocking)

        asyncio.run(main())
        try:
            check(cordon.Sandbox.start("dev", **options))
        finally:
            cordon.Sandbox.stop("dev")
    """
    script(plain, source, str(http.port), GREETER)
