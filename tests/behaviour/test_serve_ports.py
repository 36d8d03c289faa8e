"""`cordon serve` as a reverse proxy to ports inside its sandboxes."""

import contextlib
import hashlib
import http.client
import json
import os
from urllib.parse import quote

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from support.ports import APP_PORT, BLOCK, App
from support.runner import User
from support.server import served
from support.server_tls import served_over_tls


@pytest.fixture
def native(make_cordon):
    return make_cordon(User(os.geteuid(), os.getegid()), "native")


def names(headers):
    return {name.lower() for name, _ in headers}


def test_a_port_inside_needs_a_credential_which_stays_outside(make_cordon, user):
    with served(make_cordon(user, "native")) as server:
        app, other = App(server), App(server, start=False)
        tokens = {"X-API-Key": server.key, "X-Access-Token": app.token, "E2B-Traffic-Access-Token": app.traffic_token}
        for name, value in tokens.items():
            status, seen = app.visit(headers={name: value}, key=False)
            assert status == 200
            assert names(seen["headers"]) == {"host", "accept-encoding", "connection", "x-forwarded-proto"}
        for wrong in [{}, {"X-Access-Token": other.token}, {"E2B-Traffic-Access-Token": other.traffic_token}]:
            status, refusal = app.visit(headers=wrong, key=False)
            assert status == 403
            assert "E2B-Traffic-Access-Token" in refusal["message"]
            assert "--public-ports" in refusal["message"]

        seen = app.visit(headers={"Authorization": f"Bearer {server.key}", "X-Access-Token": other.token})[1]
        assert not names(seen["headers"]) & {"authorization", "x-access-token", "x-api-key"}
        own = {"X-API-Key": "the application's", "Authorization": "Bearer its own"}
        seen = app.visit(headers=own | {"X-Access-Token": app.token})[1]
        assert own.items() <= dict(seen["headers"]).items()


def test_public_ports_open_only_the_applications_of_public_sandboxes(native):
    with served(native, "--public-ports") as server:
        app = App(server)
        private = App(server, start=False, network={"allowPublicTraffic": False})
        page = {"Origin": f"http://{app.host()}"}
        assert app.visit("POST", headers=page, key=False)[0] == 200
        status, refusal = private.visit(key=False)
        assert (status, "allow_public_traffic" in refusal["message"]) == (403, True)
        assert private.visit(headers={"E2B-Traffic-Access-Token": private.traffic_token}, key=False)[0] == 502

        for port, path in [(49983, "/health"), (49983, "/unknown"), (49999, "/contexts")]:
            assert app.visit(path=path, port=port, key=False)[0] == 401
            assert app.visit(path=path, port=port, headers=page)[0] == 403
        assert server.request("POST", "/sandboxes", {}, page)[0] == 403
        visitor = {"E2B-Traffic-Access-Token": app.traffic_token}
        assert app.visit(path="/health", port=49983, headers=visitor, key=False)[0] == 401
        # A page on the application's own host cannot turn to another port or sandbox.
        elsewhere = {"E2b-Sandbox-Id": private.id, "E2b-Sandbox-Port": "49983"}
        assert app.visit(headers=page | elsewhere, key=False)[1]["name"] == app.id


def test_a_visitor_cannot_use_the_ports_that_lead_out_of_the_sandbox(native):
    with served(native, "--allow", "localhost:7000", "--proxy-port", "3128") as server:
        server.network.serve(port=7000)
        app = App(server)
        assert app.visit()[0] == 200
        for port in [7000, 3128]:
            status, refusal = app.visit(port=port)
            assert (status, "cordon's own" in refusal["message"]) == (502, True)


def test_requests_arrive_as_sent_and_one_connection_reaches_several_sandboxes(native):
    with served(native) as server, contextlib.closing(server.connect()) as connection:
        apps = [App(server), App(server, network={"maskRequestHost": "app.test:${PORT}"})]
        first_socket = connection.sock
        for method, body in [("GET", None), ("POST", b""), ("PROPFIND", b"\0\xff"), ("DELETE", iter([b"a", b"b"]))]:
            app = apps[method in ("POST", "DELETE")]
            target = "/a//../%2F%00%c3%a9?q=%zz+&q"
            headers = {"X-API-Key": server.key, "E2b-Sandbox-Id": app.id, "E2b-Sandbox-Port": str(APP_PORT)}
            passed = {"X-Empty": "", "X-Text": 'caf\xe9; "x"', "Accept": "a/b", "Content-Type": "c/d"}
            connection.request(method, target, body, headers | passed | {"Connection": "X-Hop", "X-Hop": "1"})
            seen = json.load(connection.getresponse())
            assert (seen["name"], seen["line"]) == (app.id, f"{method} {target} HTTP/1.1")
            assert seen["digest"] == hashlib.sha256(b"ab" if method == "DELETE" else body or b"").hexdigest()
            host = f"app.test:{APP_PORT}" if app is apps[1] else f"127.0.0.1:{server.port}"
            assert (passed | {"Host": host}).items() <= dict(seen["headers"]).items()
            assert not names(seen["headers"]) & {"x-hop", "e2b-sandbox-id", "e2b-sandbox-port", "expect"}
        assert connection.sock is first_socket

        status, refusal = apps[0].visit(port=9)
        assert (status, "port is not open" in refusal["message"]) == (502, True)
        with apps[0].open(path="/hang") as waiting:
            apps[0].kill()
            with pytest.raises((http.client.IncompleteRead, ConnectionError)):
                waiting.read()
        status, refusal = apps[0].visit()
        assert (status, "was not found" in refusal["message"]) == (502, True)


def test_only_a_request_that_may_visit_wakes_a_paused_sandbox(native):
    with served(native) as server:
        app = App(server, autoPause=True, autoResume={"enabled": True})
        assert server.request("POST", f"/sandboxes/{app.id}/pause")[0] == 204
        assert app.visit(key=False)[0] == 502
        assert server.request("GET", f"/sandboxes/{app.id}")[1]["state"] == "paused"
        assert app.visit("POST", body=BLOCK * 8)[1]["digest"] == hashlib.sha256(BLOCK * 8).hexdigest()


OK = "HTTP/1.1 200 OK\r\n"
CHUNKED = OK + "Transfer-Encoding: chunked\r\n"
GOOD_REPLIES = {
    "HTTP/1.0 418 Teapot\n\nuntil the end": (418, b"until the end"),
    "HTTP/1.1 103 Early\r\nLink: a\r\n\r\n" + OK + "Content-Length: 2\r\n\r\nhi": (200, b"hi"),
    "HTTP/1.1 204 None\r\n\r\n": (204, b""),
    "HTTP/1.1 304 Same\r\nContent-Length: 9\r\n\r\n": (304, b""),
    "HTTP/1.1 302 Found\r\nLocation: /next\r\nContent-Length: 0\r\n\r\n": (302, b""),
    OK + "Content-Encoding: gzip\r\nContent-Length: 3\r\n\r\nraw": (200, b"raw"),
    OK + "Content-Length: 2\r\n\r\nhi" + OK + "Content-Length: 6\r\n\r\nforged": (200, b"hi"),
    CHUNKED + "Content-Length: 1\r\n\r\n3\r\nabc\r\n0\r\nTrailer: x\r\n\r\n": (200, b"abc"),
}
BAD_HEADS = [
    "",
    "SSH-2.0-server\r\n",
    "HTTP/1.1 20 OK\r\n\r\n",
    "HTTP/1.1 101 Unasked\r\nUpgrade: websocket\r\n\r\n",
    OK + "Cut: sho",
    OK + "No colon\r\n\r\n",
    OK + "A: b\rSet-Cookie: c\r\n\r\n",
    OK + "A: b\0c\r\n\r\n",
    OK + "Content-Length: -1\r\n\r\n",
    OK + "Content-Length: 1\r\nContent-Length: 2\r\n\r\nab",
    OK + "PADDING\r\n",
]
BAD_BODIES = [OK + "Content-Length: 9\r\n\r\nshort", CHUNKED + "\r\n5\r\nshort\r\n", CHUNKED + "\r\nzz\r\n"]


def raw(reply):
    return "/raw/" + quote(reply, safe="")


def test_a_reply_from_inside_is_passed_on_whole_or_not_at_all(native):
    with served(native) as server, contextlib.closing(server.connect()) as connection:
        app = App(server)

        def ask(path, method="GET"):
            connection.request(method, path, headers={"Host": app.host(), "X-API-Key": server.key})
            reply = connection.getresponse()
            return reply.status, reply.read(), reply.headers

        for text, expected in GOOD_REPLIES.items():
            assert ask(raw(text))[:2] == expected, text
        for text in BAD_HEADS:
            status, body, _ = ask(raw(text))
            assert (status, b"no valid HTTP reply" in body) == (502, True), text
        fields = "Set-Cookie: a=1\r\nSet-Cookie: b=2\r\nX-Empty:\r\nConnection: x-hop\r\nX-Hop: 1\r\nContent-Length: 7"
        _, body, headers = ask(raw(f"{OK}{fields}\r\n\r\n"), "HEAD")
        assert (body, headers.get_all("Set-Cookie"), headers.get_all("Content-Length")) == (b"", ["a=1", "b=2"], ["7"])
        assert (headers["X-Empty"], headers["X-Hop"]) == ("", None)
        for text in BAD_BODIES:
            with contextlib.suppress(http.client.IncompleteRead, ConnectionError):
                assert app.visit(path=raw(text))[0] == 502, text
        assert json.loads(ask("/")[1])["name"] == app.id


def check_streams(app):
    """16M is twice what the server may hold for one client."""
    count = 256
    digest = hashlib.sha256(BLOCK * count).hexdigest()
    assert app.visit("PUT", body=BLOCK * count)[1]["digest"] == digest
    assert app.visit("POST", "/echo", iter([BLOCK] * 32)) == (200, BLOCK * 32)
    with app.open(path=f"/blocks/{count}") as unread, app.open(path="/events") as events:
        assert events.readline() == b"first\n"
        assert app.visit(path="/release")[0] == 200
        assert events.read() == b"last\n"
        assert hashlib.sha256(unread.read()).hexdigest() == digest
    with app.open(path="/hang"):
        pass
    assert app.visit(path="/abandoned")[0] == 200


def check_websocket(app):
    def dial(path, **headers):
        link = app.server.connect().sock
        link.settimeout(None)
        return connect(f"ws://{app.host()}{path}", sock=link, additional_headers=headers, max_size=None)

    token = {"E2B-Traffic-Access-Token": app.traffic_token}
    with dial("/socket", **token, Origin=f"http://{app.host()}") as link:
        seen = names(json.loads(link.recv(30)))
        assert ("origin" in seen, "e2b-traffic-access-token" in seen) == (True, False)
        for message in ["caf\xe9", BLOCK * 32]:
            link.send(message)
            assert link.recv(30) == message
    assert link.close_code == 1000
    refusal = raw("HTTP/1.1 401 No\r\nTransfer-Encoding: chunked\r\n\r\n6\r\nlog in\r\n0\r\n\r\n")
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket"}
    assert app.visit(path=refusal, headers=upgrade) == (401, b"log in")
    assert app.visit(path=raw("HTTP/1.1 101 OK\r\nNo colon\r\n\r\n"), headers=upgrade)[0] == 502
    assert "upgrade" not in names(app.visit(headers=upgrade | {"Upgrade": "h2c"})[1]["headers"])
    with pytest.raises(InvalidStatus, match="403"), dial("/socket"):
        pass
    with dial("/socket", **token) as link:
        link.recv(30)
        app.kill()
        with pytest.raises(ConnectionClosed):
            link.recv(30)


@pytest.mark.parametrize(("backend", "serve"), [("native", served_over_tls), ("docker", served)])
def test_bodies_stream_both_ways_and_a_websocket_lasts_as_long_as_its_sandbox(make_cordon, backend, serve):
    with serve(make_cordon(User(os.geteuid(), os.getegid()), backend)) as server:
        app = App(server)
        check_streams(app)
        check_websocket(app)
