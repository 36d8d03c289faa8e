"""Creating, listing and ending the server's sandboxes, within the operator's flags."""

import hashlib
import json
import os
import signal
from pathlib import Path

import pytest

from support.agents import no_way_out
from support.images import busybox_tar, file
from support.runner import User
from support.server import OLD, VERSIONS, Server, e2b, eventually, raises, running, served

KEYS = ["e2b_" + digit * 40 for digit in "ab"]


@pytest.fixture
def native(make_cordon):
    return make_cordon(User(os.geteuid(), os.getegid()), "native")


@pytest.fixture(params=["native", "docker"])
def local(request, make_cordon, user):
    return make_cordon(user, request.param)


def create(server, **body):
    status, answer = server.request("POST", "/v2/sandboxes", body)
    assert status == 201, answer
    return answer["sandboxID"]


def run(identity, line):
    try:
        return e2b.Sandbox.connect(identity).commands.run(line).stdout
    except e2b.CommandExitException as failure:
        return f"failed: {failure.stderr}"


@pytest.mark.parametrize("version", VERSIONS)
def test_info_time_outs_and_metrics(native, version):
    def check():
        import datetime

        metadata = {"a&b=c %41": "é \"<'>\n+"}
        sandbox = e2b.Sandbox.create(timeout=100, metadata=metadata, envs={"WORD": "$(x) 'é'=\n"})
        info = sandbox.get_info()
        assert (info.metadata, info.memory_mb, info.template_id, info.state) == (metadata, 512, "base", "running")
        assert round((info.end_at - info.started_at).total_seconds(), -1) == 100
        assert sandbox.commands.run('printf %s "$WORD"').stdout == "$(x) 'é'=\n"

        assert e2b.Sandbox.connect(sandbox.sandbox_id, timeout=10).get_info().end_at == info.end_at
        assert e2b.Sandbox.connect(sandbox.sandbox_id, timeout=200).get_info().end_at > info.end_at
        sandbox.set_timeout(600)
        assert sandbox.get_info().end_at == info.started_at + datetime.timedelta(seconds=600)
        with raises(e2b.SandboxException, "--max-life"):
            sandbox.set_timeout(601)

        sandbox.commands.run("head -c 8M /dev/zero | tee big /tmp/one >/tmp/two")
        (reading,) = sandbox.get_metrics()
        assert reading.mem_total == 512 << 20 and 15 << 20 <= reading.mem_used < 512 << 20, reading
        assert reading.disk_total == 10 << 30 and 8 << 20 <= reading.disk_used < 9 << 20
        assert 0 <= reading.cpu_used_pct <= 100
        assert sandbox.get_metrics(end=info.started_at - datetime.timedelta(hours=1)) == []

        sandbox.set_timeout(0)
        eventually(lambda: not sandbox.is_running())
        with raises(e2b.NotFoundException):
            sandbox.get_info()

    with served(native, "--max-life", "600") as server:
        server.sdk(check, version=version)


def test_lists_are_filtered_ordered_and_paged(native):
    async def pages(query, options):
        import datetime

        if "started_after" in query:
            query["started_after"] = datetime.datetime.fromisoformat(query["started_after"])
        paginator = e2b.AsyncSandbox.list(e2b.SandboxQuery(**query), **options)
        found = []
        while paginator.has_next:
            found.append([each.sandbox_id for each in await paginator.next_items()])
        return found

    odd = {"a&b= %41": "é+/%2F &"}
    with served(native) as server:
        first, second, third = (create(server, metadata=each) for each in [odd, {"n": "1"}, odd | {"n": "1"}])
        started = server.request("GET", f"/sandboxes/{second}")[1]["startedAt"]
        assert server.sdk(pages, {}, {"limit": 2}, version=OLD) == [[third, second], [first]]
        assert server.sdk(pages, {"metadata": odd}, {"limit": 1, "order": "asc"}) == [[first], [third]]
        assert server.sdk(pages, {"metadata": odd | {"n": "1"}}, {}, version=OLD) == [[third]]
        assert server.sdk(pages, {"started_after": started, "template": "base"}, {}) == [[third, second]]
        for query, count in {"state=paused": 0, "state=paused,running": 3, "template=other": 0}.items():
            assert len(server.request("GET", f"/v2/sandboxes?{query}")[1]) == count
        assert len(server.request("GET", "/sandboxes?metadata=n%3D1")[1]) == 2
        for query in ["state=x", "order=x", "limit=0", "nextToken=x", "startedAfter=x", "metadata=x"]:
            assert server.request("GET", f"/v2/sandboxes?{query}")[0] == 400


def test_a_create_that_cannot_be_honoured_is_refused_and_names_the_cause(native):
    header = {"example.com": [{"transform": {"headers": {"A": "b"}}}]}
    cases = [
        ({"memoryMB": 257}, 400, "256M"),
        ({"cpuCount": 2}, 400, "--cpus"),
        ({"timeout": 86401}, 400, "--max-life"),
        ({"timeout": "5"}, 400, "timeout"),
        ({"timeout": -1}, 400, "timeout"),
        ({"templateID": "../base"}, 404, "not found"),
        ({"metadata": {"a": 1}}, 400, "metadata"),
        ({"metadata": {"a": "x" * 70000}}, 400, "64 KiB"),
        ({"envVars": {"A=B": "c"}}, 400, "'='"),
        ({"envVars": {"A": "b\0c"}}, 400, "NUL"),
        ({"envVars": {"A*": "b"}}, 400, "A*"),
        ({"volumeMounts": [{"name": "a", "path": "/a"}]}, 400, "volumeMounts"),
        ({"mcp": {"a": {}}}, 400, "mcp"),
        ({"iam": {"tokens": {"a": {"audience": "b"}}}}, 400, "iam"),
        ({"network": {"rules": header}}, 400, "rules"),
        ({"network": {"egressProxy": {"address": "a.test:1"}}}, 400, "egressProxy"),
        ({"network": {"allowOut": ["@github"]}}, 400, "allowOut"),
    ]
    with served(native, "--memory", "256M", "--cpus", "1") as server:
        for body, expected, words in cases:
            status, answer = server.request("POST", "/v2/sandboxes", body)
            assert (status, words in answer["message"]) == (expected, True), answer
        assert server.request("GET", "/v2/sandboxes") == (200, [])
        for body, size in [({}, 256), ({"memoryMB": 128, "cpuCount": 1, "volumeMounts": [], "mcp": None}, 128)]:
            (reading,) = server.request("GET", f"/sandboxes/{create(server, **body)}/metrics")[1]
            assert (reading["memTotal"], reading["cpuCount"]) == (size << 20, 1)


def test_a_create_past_a_cap_gets_429_until_there_is_room(native):
    with served(native, "--max-sandboxes", "2", "--max-memory", "700M") as server:
        first = create(server)
        status, answer = server.request("POST", "/sandboxes", {})
        assert status == 429 and "--max-memory" in answer["message"]
        create(server, memoryMB=64)
        status, answer = server.request("POST", "/sandboxes", {"memoryMB": 64})
        assert status == 429 and "--max-sandboxes" in answer["message"]
        assert server.request("DELETE", f"/sandboxes/{first}")[0] == 204
        create(server)


def test_a_create_that_is_sent_again_makes_one_sandbox(native):
    with served(native) as server:
        once, again, other = (
            server.request("POST", "/v2/sandboxes", {"timeout": seconds}, {"Idempotency-Key": "k"})
            for seconds in [100, 100, 200]
        )
        assert once == again and other[0] == 409
        assert len(server.request("GET", "/v2/sandboxes")[1]) == 1


def test_a_key_sees_only_its_own_sandboxes_and_the_audit_log_has_only_its_id(native):
    log = native.root / "audit.log"
    with served(native, "--key-file", native.write("keys", "\n".join(KEYS), 0o600), "--audit", log) as server:
        server.key = KEYS[0]
        identity = create(server)
        server.sdk(run, identity, "true", env={"E2B_API_KEY": KEYS[0]})
        calls = ["GET ", "GET /metrics", "POST /connect", "POST /timeout", "PUT /network", "DELETE "]
        for server.key, count, statuses in [(KEYS[1], 0, {404}), (KEYS[0], 1, {200, 204})]:
            assert len(server.request("GET", "/v2/sandboxes")[1]) == count
            for method, path in (call.split(" ") for call in calls):
                assert server.request(method, f"/sandboxes/{identity}{path}", {"timeout": 99})[0] in statuses
    events = [json.loads(line) for line in log.read_text().splitlines()]
    opened, closed = (event for event in events if event["event"] == "served" and event["id"] == identity)
    assert opened["key"] == closed["key"] == hashlib.sha256(KEYS[0].encode()).hexdigest()[:16]
    assert (opened["action"], closed["action"], closed["reason"]) == ("open", "close", "killed")
    assert [event["sandbox"] for event in events if event["event"] == "start"] == [opened["sandbox"]]
    assert KEYS[0] not in log.read_text()


def test_options_that_a_server_cannot_keep_to_are_refused(native):
    absent = {"DOCKER_HOST": f"unix://{native.root}/absent"}
    cases = ["--workspace .", "-C .", "--stage a", "--atomic", "--home a", "--write .", "--publish 80", "--ask"]
    with no_way_out(native):
        for options in [*cases, "--user root", "--timeout 5", "--policy full-access --allow-full-access"]:
            done = native("serve", "--listen", "127.0.0.1:0", *options.split())
            assert (done.returncode, done.stdout) == (125, "") and "cannot apply to a server" in done.stderr, options
        done = native("serve", "--listen", "127.0.0.1:0", "--backend", "docker", "--retries", "0", env=absent)
        assert (done.returncode, done.stdout) == (125, "") and "'base' gives no sandbox" in done.stderr


def test_base_is_a_private_home_on_read_only_programs(local):
    def check(state, shown):
        one, other = e2b.Sandbox.create(), e2b.Sandbox.create()
        line = "echo $(whoami) $PWD $HOME; git init -q . && echo x >.git/hooks/pre-commit && echo mine | tee a /tmp/a"
        assert one.commands.run(line).stdout == "user /home/user /home/user\nmine\n"
        assert other.commands.run("ls -A; test ! -e /tmp/a").stdout == ""
        assert one.commands.run(f"cat {shown}/note").stdout == "shown"
        for line in ["touch /usr/a", f"cat {shown}/keys", f"ls {state}/servers/default/homes/*/a", "cat cordon.json"]:
            with raises(e2b.CommandExitException):
                one.commands.run(line)
        with raises(e2b.CommandExitException):
            other.commands.run("head -c 40M /dev/zero >big; sleep 100", timeout=0)
        assert other.get_metrics()[0].disk_used > 16 << 20

    local.write("note", "shown")
    local("trust", local.write("cordon.json", '{"version": 1, "network": {"ask": true}}'), check=True)
    options = ["--key-file", local.write("keys", KEYS[0], 0o600), "--read", local.root, "--disk", "16M"]
    with served(local, *options) as server:
        server.sdk(check, local.state, local.workspace, env={"E2B_API_KEY": KEYS[0]}, timeout=60)
    assert not list(local.state.glob("servers/*/homes/*"))


def test_an_image_gets_the_account_user_and_base_is_then_not_offered(make_cordon, user):
    cordon = make_cordon(user, "native")
    archive = busybox_tar(cordon.root / "small.tar", file("bin/bash", '#!/bin/sh\nexec /bin/sh "$@"\n', mode=0o755))
    cordon("image", "import", archive, "localhost/cordon-test-small", check=True)
    with served(cordon, "--template", "small=localhost/cordon-test-small", "--pull", "never") as server:
        identity = create(server, templateID="small")
        assert server.sdk(run, identity, "echo $USER $HOME $PWD >a; cat a") == "user /home/user /home/user\n"
        assert server.request("POST", "/sandboxes", {"templateID": "base"})[0] == 404


def test_a_request_narrows_the_operators_hosts_and_never_widens_them(native):
    def check(port):
        def reached(sandbox):
            fetch = f"curl -fsm 20 http://$host.example.test:{port}/ >/dev/null"
            return sandbox.commands.run(f"for host in a b c; do {fetch} && printf $host; done; true").stdout

        assert reached(e2b.Sandbox.create()) == "ab"
        assert reached(e2b.Sandbox.create(allow_internet_access=False)) == ""
        sandbox = e2b.Sandbox.create(network={"deny_out": [e2b.ALL_TRAFFIC], "allow_out": ["a.example.test"]})
        assert reached(sandbox) == "a"
        for network, expected in [
            ({"deny_out": [e2b.ALL_TRAFFIC], "allow_out": ["*.test"]}, "ab"),
            ({"deny_out": ["127.0.0.1"]}, ""),
            ({"deny_out": ["127.0.0.0/8"], "allow_out": ["b.example.test"]}, "b"),
            ({}, "ab"),
        ]:
            sandbox.update_network(network)
            assert reached(sandbox) == expected, network
        for host in ["c.example.test", "127.0.0.1"]:
            with raises(e2b.SandboxException, "not among the hosts"):
                sandbox.update_network({"allow_out": [host]})

    with no_way_out(native) as network:
        port = network.serve().port
        options = [f"--allow=GET *.example.test:{port}", "--deny=c.example.test"]
        options += [f"--resolve={name}.example.test=127.0.0.1" for name in "abc"]
        with running(Server(native, network), *options) as server:
            server.sdk(check, port)


def test_allowing_every_host_lets_no_request_open_a_private_address(native):
    public = ["example.com", "*.example.com", "8.8.8.8", "8.8.8.0/24", "0.0.0.0/0"]
    others = ["localhost", "127.0.0.1", "10.0.0.1", "192.168.0.0/16", "169.254.169.254", "128.0.0.0/1", "::/0"]
    with served(native, "--allow", "*") as server:
        path = f"/sandboxes/{create(server)}/network"
        for host in public + others:
            status, answer = server.request("PUT", path, {"denyOut": ["0.0.0.0/0"], "allowOut": [host]})
            assert status == (204 if host in public else 403), (host, answer)


def test_a_sandbox_reaches_neither_the_server_nor_another_sandbox(native):
    def check(own, other):
        one, two = e2b.Sandbox.create(), e2b.Sandbox.create()
        one.commands.run("exec python3 -m http.server 8000 --bind 127.0.0.1", background=True)

        def status(sandbox, place, options=""):
            line = f"curl -sm 20 -o /dev/null -w '%{{http_code}}' {options} http://{place}/health; true"
            return sandbox.commands.run(line).stdout

        eventually(lambda: status(one, "127.0.0.1:8000") == "404")
        assert status(two, "127.0.0.1:8000") == "000"
        for host in ["127.0.0.1", "localhost", "pinned.test"]:
            assert status(two, f"{host}:{other}", "--noproxy ''") == "200"
            assert status(two, f"{host}:{own}", "--noproxy ''") in ["403", "502"]
        assert status(two, f"127.0.0.1:{other}") == "200"
        assert status(two, f"127.0.0.1:{own}") == "000"

    with no_way_out(native) as network:
        ports = [7878, network.serve().port]
        rules = [f"--allow={host}:{port}" for host in ["127.0.0.1", "localhost", "*"] for port in ports]
        options = ["--listen", "127.0.0.1:7878", "--resolve", "pinned.test=127.0.0.1", *rules]
        with running(Server(native, network), *options) as server:
            server.sdk(check, *ports)


def children(pid):
    return [int(word) for path in Path(f"/proc/{pid}/task").glob("*/children") for word in path.read_text().split()]


def test_a_sandbox_that_ends_by_itself_leaves_the_list(native):
    def wait_until_empty():
        eventually(lambda: e2b.Sandbox.list().next_items() == [])

    with served(native) as server:
        create(server)
        (helper,) = children(server.process.pid)
        (pid,) = children(helper)
        while below := children(pid):
            (pid,) = below
        os.kill(pid, signal.SIGKILL)
        server.sdk(wait_until_empty)
