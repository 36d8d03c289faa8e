"""A command uses a credential without ever holding it."""

import base64
import hashlib
import json
import os
import signal
import subprocess
from pathlib import Path
from urllib.parse import parse_qsl, quote, urlsplit

import pytest

from support.servers import BLOCK, PINS

VALUE = 'real/value+7 "with"&odd=bytes'
ENV = {"TOKEN": VALUE}
BEARER = '-H "Authorization: Bearer $TOKEN"'


def basic(user, password=VALUE):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


@pytest.fixture
def options(https, authority):
    return [*PINS, "--upstream-ca", authority.path, "--secret", f"TOKEN={https.host()}"]


def policy_with(cordon, authority, *secrets):
    path = cordon.write(cordon.root / "policy.json", json.dumps({"secrets": secrets}))
    return [*PINS, "--upstream-ca", authority.path, "--policy", path]


def test_curl_git_and_python_send_the_real_value_and_never_see_it(cordon, https, options):
    https.files["/repository/info/refs"] = b"1" * 40 + b"\trefs/heads/main\n"
    https.files["/repository/HEAD"] = b"ref: refs/heads/main\n"
    python = (
        "import os, sys, urllib.request as r; r.urlopen(r.Request(sys.argv[1], None, {'Key': os.environ['TOKEN']}))"
    )
    line = f"""
        set -e
        curl -sS {BEARER} {https.url("/bearer")}
        curl -sS -u "me:$TOKEN" {https.url("/basic")}
        python3 -c "{python}" {https.url("/python")}
        git -c http.extraHeader="Authorization: token $TOKEN" ls-remote {https.url("/repository")}
        env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline /run/cordon/trust/ca.pem 2>/dev/null || true
    """
    done = cordon.run(*options, "--json", "-v", "-c", line, env=ENV)
    assert done.returncode == 0, done.stdout
    seen = {urlsplit(each.target).path: each.headers for each in https.requests}
    assert seen["/bearer"]["Authorization"] == f"Bearer {VALUE}"
    assert seen["/basic"]["Authorization"] == basic("me")
    assert seen["/python"]["Key"] == VALUE
    assert seen["/repository/info/refs"]["Authorization"] == f"token {VALUE}"
    assert "refs/heads/main" in done.stdout
    assert "TOKEN=" in done.stdout
    assert "odd=bytes" not in done.stdout + done.stderr


def test_each_kind_of_injection_adds_the_credential_unasked(plain, https, authority):
    file = plain.write(plain.root / "token", "from-a-file\r\n")
    secrets = [
        {"env": "TOKEN", "hosts": [https.host("api.test")], "inject": "bearer"},
        {"env": "SECOND", "file": str(file), "hosts": [https.host("api.test")], "inject": "header:X-Key:Key "},
        {"env": "THIRD", "hosts": [https.host("other.test")], "inject": "basic:me"},
        {"env": "FOURTH", "hosts": [https.host("a.api.test")], "inject": "query:key"},
    ]
    urls = [https.url(), https.url(name="other.test"), https.url("/echo?a=%2F&key=old&keys=1", "a.api.test")]
    env = ENV | {"THIRD": "third-value", "FOURTH": "fourth&odd=value"}
    done = plain.run(*policy_with(plain, authority, *secrets), "--", "curl", "-sS", *urls, env=env)
    assert done.returncode == 0, done.stderr

    first, second, third = https.requests
    assert (first.headers["Authorization"], first.headers["X-Key"]) == (f"Bearer {VALUE}", "Key from-a-file")
    assert (second.headers["Authorization"], second.headers["X-Key"]) == (basic("me", "third-value"), None)
    assert parse_qsl(urlsplit(third.target).query) == [("a", "/"), ("keys", "1"), ("key", env["FOURTH"])]
    assert "odd" not in done.stdout


def test_a_secret_from_a_file_is_sent_but_the_file_cannot_be_read_inside(cordon, https, options):
    cordon.write("keys/token", "from-a-file\n")
    cordon.write("keys/other", "readable\n")
    line = f"cat keys/token keys/other; curl -sS {BEARER} {https.url()}"
    done = cordon.run("--secret-file", "TOKEN=keys/token", *options, "-c", line, env=ENV)
    assert done.stdout == "readable\nhello\n", done.stderr
    assert https.requests[0].headers["Authorization"] == "Bearer from-a-file"


def test_a_secret_goes_to_no_other_host_or_port_and_follows_no_redirect(plain, http, https, options):
    elsewhere = https.url("/elsewhere", "other.test")
    line = f"""
        echo "$TOKEN"
        curl -sS {BEARER} --location-trusted '{https.url("/redirect?to=" + elsewhere)}' {http.url()}
    """
    done = plain.run(*options, "--allow", https.host("other.test"), "--allow", http.host(), "-c", line, env=ENV)
    placeholder = done.stdout.splitlines()[0]
    sent = [each.headers["Authorization"] for each in https.requests + http.requests]
    assert sent == [f"Bearer {value}" for value in [VALUE, placeholder, placeholder]], done.stderr
    assert placeholder != VALUE


@pytest.mark.parametrize("allow_http", [False, True])
def test_plain_http_carries_a_secret_only_when_its_entry_says_so(plain, http, authority, allow_http):
    secret = {"env": "TOKEN", "hosts": [http.host()], "inject": "header:X-Key", "allow_http": allow_http}
    line = f"curl -sS {BEARER} {http.url()}; curl -sS --proxytunnel {BEARER} {http.url()}"
    plain.run(*policy_with(plain, authority, secret), "-c", line, env=ENV)
    carried = [(VALUE in each.headers["Authorization"], each.headers["X-Key"] == VALUE) for each in http.requests]
    assert carried == [(allow_http, allow_http)] * 2


def test_a_server_that_cannot_be_verified_gets_nothing(plain, https, authority):
    untrusted = plain.run(*PINS, "--secret", f"TOKEN={https.host()}", "-c", f"curl -si {BEARER} {https.url()}", env=ENV)
    assert "502" in untrusted.stdout
    assert "--upstream-ca" in untrusted.stdout

    misnamed = ["--resolve", "wrong.test=127.0.0.1", "--secret", f"TOKEN={https.host('wrong.test')}"]
    line = f"curl -si {BEARER} {https.url(name='wrong.test')}"
    assert "502" in plain.run(*misnamed, "--upstream-ca", authority.path, "-c", line, env=ENV).stdout
    assert not https.requests


def test_the_callers_own_ca_bundle_verifies_servers(plain, https, authority):
    env = ENV | {"SSL_CERT_FILE": authority.path}
    done = plain.run(*PINS, "--secret", f"TOKEN={https.host()}", "-c", f"curl -sS {BEARER} {https.url()}", env=env)
    assert done.stdout == "hello\n", done.stderr


def test_the_connect_host_the_tls_name_and_the_host_header_must_agree(plain, https, options):
    curl = f"curl -sk -o /dev/null -w '%{{http_code}}\\n' {BEARER}"
    line = f"""
        {curl} -H 'Host: {https.host("other.test")}' {https.url()}
        {curl} --request-target {https.url(name="other.test")} {https.url()}
        {curl} -H 'Host: {https.host()}' --connect-to ::{https.host()} {https.url(name="other.test")}
        {curl} {https.url()}
    """
    report = plain.report(*options, "--allow", https.host("other.test"), "-c", line, env=ENV)
    assert report["stdout"].split() == ["403", "403", "000", "200"]
    assert len(https.requests) == 1
    assert len(report["network"]["denied"]) == 2


def test_a_reply_that_echoes_the_secret_shows_the_placeholder(plain, https, options):
    curl = "curl -sS -w '\\n%header{seen}\\n'"
    line = f"""
        echo "$TOKEN"
        {curl} {BEARER} {https.url("/echo")} '{https.url("/echo?split=1")}'
        {curl} -u "me:$TOKEN" {https.url("/echo")}
        {curl} --compressed {BEARER} '{https.url("/echo?coding=gzip")}'
        {curl} {BEARER} '{https.url("/echo?coding=br")}'
    """
    done = plain.run(*options, "-c", line, env=ENV)
    placeholder, whole, header, split, _, paired, paired_header, unzipped, _, refused, *_ = done.stdout.splitlines()

    assert header == f"Bearer {placeholder}"
    for forms in map(json.loads, [whole, split, unzipped]):
        assert (forms["plain"], forms["url"]) == (header, quote(header))
        assert base64.b64encode(f"Bearer {VALUE}".encode()).decode()[12:-4] not in forms["base64"]
    assert json.loads(paired)["plain"] == paired_header == basic("me", placeholder)
    assert json.loads(paired)["decoded"] == f"me:{placeholder}"
    assert "compressed" in refused
    assert "odd" not in done.stdout
    assert {each.headers["Accept-Encoding"] for each in https.requests} == {"identity"}
    assert all(each.headers["Authorization"] in [f"Bearer {VALUE}", basic("me")] for each in https.requests)


def test_a_strict_client_accepts_the_chain_and_the_bundle_keeps_the_usual_roots_but_no_key(plain, https, authority):
    combined = plain.write(
        plain.root / "ca.pem", (authority.folder / "ca.key").read_text() + authority.path.read_text()
    )
    script = """
import os, ssl, sys, urllib.request
context = ssl.create_default_context(cafile="/run/cordon/trust/ca.pem")
context.verify_flags |= ssl.VERIFY_X509_STRICT
print(urllib.request.urlopen(sys.argv[1], context=context).status)
print(open(os.environ["SSL_CERT_FILE"]).read())
"""
    secret = ["--secret", f"TOKEN={https.host()}", "--upstream-ca", combined]
    done = plain.run(*PINS, *secret, "--", "python3", "-c", script, https.url(), env=ENV)
    assert done.stdout.startswith("200\n"), done.stderr
    usual = Path("/etc/ssl/certs/ca-certificates.crt").read_text().count("BEGIN CERTIFICATE")
    assert done.stdout.count("BEGIN CERTIFICATE") == usual + 2
    assert "PRIVATE KEY" not in done.stdout


def test_a_long_reply_that_had_to_be_unpacked_reaches_a_slow_reader_whole(plain, https, options):
    line = f"curl -sS '{https.url('/zipped?count=200')}' | (sleep 0.3; sha256sum)"
    done = plain.run(*options, "-c", line, env=ENV)
    assert done.stdout.split()[0] == hashlib.sha256(BLOCK * 200).hexdigest(), done.stderr


def proxies_of(cordon, run):
    tasks = Path(f"/proc/{cordon.owner_of(run)}/task").glob("*/children")
    children = [Path("/proc", pid) for task in tasks for pid in task.read_text().split()]
    return [child for child in children if (child / "comm").read_text() == "cordon-proxy\n"]


def test_without_a_secret_the_proxy_starts_on_the_first_connection_and_its_death_ends_the_run(plain):
    line = "echo ready; read _; curl -s http://other.test/; read _"
    with plain.start("-c", line, stdin=subprocess.PIPE) as run:
        assert run.stdout.readline() == "ready\n"
        assert not proxies_of(plain, run)
        print(file=run.stdin, flush=True)
        assert "denied" in run.stdout.readline()
        [proxy] = proxies_of(plain, run)
        os.kill(int(proxy.name), signal.SIGKILL)
        assert run.wait(30) == 125
        assert "cordon-proxy ended" in run.stderr.read()


def test_the_proxy_holds_no_privilege_shows_no_secret_and_ends_with_the_run(plain, options):
    with plain.start(*options, "-c", "echo ready; read _", env=ENV, stdin=subprocess.PIPE) as run:
        assert run.stdout.readline() == "ready\n"
        [proxy] = proxies_of(plain, run)
        status = dict(line.split(":\t") for line in (proxy / "status").read_text().splitlines() if ":\t" in line)
        assert (int(status["CapPrm"], 16), status["NoNewPrivs"]) == (0, "1")
        assert status["Seccomp"] == "2"
        assert (proxy / "cmdline").read_text().count("\0") == 1
        if os.geteuid() == 0:
            assert (proxy / "environ").read_bytes() == b""
        else:
            assert not os.access(proxy / "environ", os.R_OK)
        run.communicate("\n")
    assert not proxy.exists()


@pytest.mark.parametrize(
    ("value", "extra", "cause"),
    [
        (None, [], "TOKEN is not set"),
        ("", [], "TOKEN is empty"),
        ("real\r\nInjected: 1", [], "line break"),
        ("real", ["--secret-file", "TOKEN=missing"], "cannot read"),
        ("real", ["--secret-file", "TOKEN=/dev/null"], "/dev/null"),
        ("real", ["--secret-file", "OTHER=/dev/null"], "--secret OTHER=HOST"),
        ("real", ["--secret-file", "token"], "VAR=FILE"),
        ("real", ["--upstream-ca", "/etc/passwd"], "no certificate"),
    ],
)
def test_an_unusable_secret_or_ca_is_refused_before_anything_runs(plain, value, extra, cause):
    done = plain.run("--secret", "TOKEN=api.test", *extra, "-c", "echo ran", env={"TOKEN": value})
    assert (done.returncode, done.stdout) == (125, "")
    assert cause in done.stderr
    assert "Injected" not in done.stderr
