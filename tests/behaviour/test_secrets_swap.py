"""A placeholder is swapped in a query, a path or a body only where the secret's entry says so."""

import json
import subprocess
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.etree import ElementTree

import pytest

from support.named import started
from support.servers import PINS, Handler, serving

VALUE = 'real/value+7 "with"&odd=<by\\tes>'
ENV = {"TOKEN": VALUE}
PLACES = ["query", "path", "body"]


class Mirror(Handler):
    """Keeps each request whole, and repeats its target and its body."""

    def dispatch(self):
        self.body = b"".join(self.body_pieces())
        self.server.requests.append((self.path, self.headers, self.body))
        self.reply(self.path.encode() + b" " + self.body[-200:] + b"\n")


@pytest.fixture
def mirror(authority):
    with serving(authority, Mirror) as server:
        yield server


def swapping(cordon, server, places, **more):
    secret = {"env": "TOKEN", "hosts": [server.host()], "swap": places} | more
    path = cordon.write(cordon.root / "policy.json", json.dumps({"secrets": [secret]}))
    return [*PINS, "--upstream-ca", server.authority.path, "--policy", path]


def carried(request):
    """The places that hold the real value."""
    target, _, body = request
    url = urlsplit(target)
    values = [dict(parse_qsl(url.query))["key"], unquote(url.path)[4:-5], dict(parse_qsl(body.decode()))["key"]]
    return [place for place, value in zip(PLACES, values, strict=True) if value == VALUE]


def everywhere(server, name="api.test"):
    return f'curl -sS -d "a=1&key=$TOKEN" "{server.url("/bot$TOKEN/send?key=$TOKEN&b=2", name)}"'


def test_a_secret_enters_a_url_or_a_body_only_if_its_entry_says_so(cordon, mirror):
    for places in [], PLACES:
        done = cordon.run(*swapping(cordon, mirror, places), "-c", f"echo $TOKEN; {everywhere(mirror)}", env=ENV)
        assert carried(mirror.requests.pop()) == places, done.stderr
        placeholder, echo = done.stdout.splitlines()
        assert echo == f"/bot{placeholder}/send?key={placeholder}&b=2 a=1&key={placeholder}"


@pytest.mark.parametrize("place", PLACES)
def test_each_place_is_chosen_alone_and_the_others_get_a_hint(plain, mirror, place):
    line = f'{everywhere(mirror)}; curl -sS -d "key=$TOKEN" {mirror.url()}; false'
    done = plain.run(*swapping(plain, mirror, [place]), "-c", line, env=ENV)
    assert carried(mirror.requests[0]) == [place]
    assert [each for each in PLACES if f'"swap": ["{each}"]' not in done.stderr] == [place], done.stderr


def test_another_host_gets_the_placeholder_in_every_place(plain, mirror):
    options = [*swapping(plain, mirror, PLACES), "--allow", "POST " + mirror.host("other.test")]
    done = plain.run(*options, "-c", everywhere(mirror, "other.test"), env=ENV)
    assert carried(mirror.requests[0]) == [], done.stderr


def test_a_body_gets_the_value_as_its_type_spells_it(plain, mirror):
    line = f"""
        curl -sS -H 'Content-Type: application/json; charset=utf-8' -d '{{"key": "'$TOKEN'"}}' {mirror.url()}
        curl -sS -H 'Content-Type: text/xml' -d "<a key='$TOKEN'>$TOKEN</a>" {mirror.url()}
        curl -sS -F "key=$TOKEN" {mirror.url()}
    """
    done = plain.run(*swapping(plain, mirror, ["body"]), "-c", line, env=ENV)
    as_json, as_xml, as_parts = (body for _, _, body in mirror.requests)
    assert json.loads(as_json) == {"key": VALUE}
    element = ElementTree.fromstring(as_xml)
    assert (element.text, element.get("key")) == (VALUE, VALUE)
    assert f"\r\n\r\n{VALUE}\r\n".encode() in as_parts
    assert "odd" not in done.stdout


@pytest.mark.parametrize("framing", ["Content-Length", "Transfer-Encoding"])
def test_a_long_body_is_swapped_across_its_pieces_and_keeps_its_framing(plain, mirror, framing):
    source = "body" if framing == "Content-Length" else "- <body"
    line = f'yes "$TOKEN" | head -n 50000 >/tmp/body; cd /tmp; curl -sS -T {source} {mirror.url("/up")}'
    done = plain.run(*swapping(plain, mirror, ["body"]), "-c", line, env=ENV)
    [(_, headers, body)] = mirror.requests
    assert headers[framing] and body == f"{VALUE}\n".encode() * 50000, done.stderr


HALTING = """
import http.client, os, sys, urllib.parse
connection = http.client.HTTPSConnection(urllib.parse.urlsplit(os.environ["https_proxy"]).netloc)
connection.set_tunnel(sys.argv[1])
connection.request("POST", "/held", headers={"Content-Length": len(os.environ["TOKEN"]), "Expect": "100-continue"})
print(connection.sock.recv(100).split()[1].decode(), flush=True)
input()
connection.send(os.environ["TOKEN"].encode())
print(connection.getresponse().status)
"""


@pytest.mark.parametrize("is_denied", [False, True])
def test_a_new_rule_applies_to_a_body_that_is_being_held(plain, mirror, is_denied):
    with started(plain, *swapping(plain, mirror, ["body"]), env=ENV):
        argv = plain.argv("exec", "dev", "--", "python3", "-c", HALTING, mirror.host())
        with plain.spawn(*argv, stdin=subprocess.PIPE) as client:
            assert client.stdout.readline() == "100\n"
            plain("deny", "dev", f"POST {mirror.host()}/{'held' if is_denied else 'other'}", check=True)
            assert client.communicate("\n", timeout=30)[0] == ("403\n" if is_denied else "200\n")
    assert [body for _, _, body in mirror.requests] == ([] if is_denied else [VALUE.encode()])


def test_a_webhook_keeps_the_slashes_of_its_secret(plain, mirror):
    line = f"curl -sS {mirror.url('/services/$TOKEN')}"
    plain.run(*swapping(plain, mirror, "path"), "-c", line, env={"TOKEN": "T01/B02/x:y?z"})
    assert mirror.requests[0][0] == "/services/T01/B02/x:y%3Fz"


def test_a_body_that_only_mentions_the_placeholder_gets_no_hint(plain, mirror):
    line = f'curl -sS -H "Key: $TOKEN" -d "my key is $TOKEN" {mirror.url()}; false'
    done = plain.run(*swapping(plain, mirror, []), "-c", line, env=ENV)
    assert mirror.requests[0][1]["Key"] == VALUE
    assert "swap" not in done.stderr


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"swap": ["url"]}, "'url' is not a place"),
        ({"swap": True}, "swap"),
        ({"command": "gh auth token"}, "a list of a program and its arguments"),
        ({"command": []}, "the command is empty"),
        ({"command": ["true"], "file": "/etc/hostname"}, "both a file and a command"),
        ({"command": ["true"], "refresh": "soon"}, "refresh"),
        ({"refresh": "5m"}, "only a secret from a command"),
        ({"inject": "aws-sigv4"}, "must end in SECRET_ACCESS_KEY"),
        ({"env": "AWS_SECRET_ACCESS_KEY", "inject": "aws-sigv4", "swap": ["body"]}, "is never sent"),
    ],
)
def test_a_bad_entry_is_refused_with_its_cause(plain, entry, cause):
    secret = {"env": "TOKEN", "hosts": ["api.test"]} | entry
    policy = plain.write(plain.root / "policy.json", json.dumps({"secrets": [secret]}))
    done = plain.run("--policy", policy, "--", "true", env=ENV)
    assert done.returncode == 125 and cause in done.stderr and "secrets[0]" in done.stderr, done.stderr
