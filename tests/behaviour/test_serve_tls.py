"""`cordon serve` over TLS, in the SDK's domain form, and where it agrees to listen."""

import contextlib
import http.client
import os
import ssl

import pytest

from support.agents import no_way_out
from support.ports import APP_SOURCE
from support.runner import User
from support.server import VERSIONS, e2b, eventually, served
from support.server_tls import DOMAIN, certificate_options, served_over_tls
from support.servers import Authority


@pytest.fixture
def native(make_cordon):
    return make_cordon(User(os.geteuid(), os.getegid()), "native")


@pytest.mark.parametrize("version", VERSIONS)
def test_the_sdk_needs_only_the_domain_and_the_key(native, version):
    def work(source):
        import os

        import httpx

        assert not [name for name in os.environ if name.endswith("_URL")]
        sandbox = e2b.Sandbox.create()
        sandbox.files.write("app.py", source)
        sandbox.commands.run("python3 app.py 8000 mine", background=True)
        data = os.urandom(9 << 20)
        sandbox.files.write("big", data)
        assert sandbox.files.read("big", format="bytes") == data
        assert sandbox.commands.run("seq 50000").stdout.split() == [str(n) for n in range(1, 50001)]
        with httpx.Client(base_url=f"https://{sandbox.get_host(8000)}") as client:
            eventually(lambda: client.get("/").status_code == 200)
            seen = client.get("/").json()
        return [seen["name"], dict(seen["headers"])["X-Forwarded-Proto"], sandbox.kill(), sandbox.is_running()]

    async def work_async():
        sandbox = await e2b.AsyncSandbox.create()
        await sandbox.files.write("word", "hello")
        return [(await sandbox.commands.run("cat word")).stdout, await sandbox.kill()]

    with served_over_tls(native, "--public-ports") as server:
        assert server.printed["E2B_API_URL"] == f"https://api.{DOMAIN}"
        assert server.sdk(work, APP_SOURCE, version=version) == ["mine", "https", True, False]
        assert server.sdk(work_async, version=version, env=server.printed) == ["hello", True]


@pytest.mark.filterwarnings("ignore:ssl.TLSVersion")
def test_the_tls_port_takes_neither_plain_http_nor_tls_before_1_2(native):
    def create_sandbox(connection):
        connection.request("POST", "/sandboxes", '{"templateID": "base"}', {"X-API-Key": server.key})
        return connection.getresponse().status

    def over_tls(version):
        context = ssl.create_default_context(cafile=server.authority.path)
        context.set_ciphers("ALL:@SECLEVEL=0")
        context.minimum_version = context.maximum_version = version
        connection = http.client.HTTPSConnection("127.0.0.1", server.port, timeout=30, context=context)
        server.network.call(connection.connect)
        with contextlib.closing(connection):
            return create_sandbox(connection)

    with served_over_tls(native) as server:
        plain = http.client.HTTPConnection("127.0.0.1", server.port, timeout=30)
        server.network.call(plain.connect)
        # The server hangs up at the first bytes, so sending the body may fail as well as reading the reply.
        with pytest.raises((ConnectionError, http.client.BadStatusLine)):
            create_sandbox(plain)
        with pytest.raises((ssl.SSLError, ConnectionError)):
            over_tls(ssl.TLSVersion.TLSv1_1)
        assert over_tls(ssl.TLSVersion.TLSv1_2) == over_tls(ssl.TLSVersion.TLSv1_3) == 201


def test_beyond_loopback_the_server_needs_tls_or_the_opt_out(native):
    with no_way_out(native):
        for address in ["0.0.0.0:7878", "[::]:7878"]:
            refused = native("serve", "--listen", address)
            assert (refused.returncode, refused.stdout) == (125, "")
            assert "--tls-cert" in refused.stderr
            assert "--allow-plain-http" in refused.stderr
    for serve, options in [(served, ["--allow-plain-http"]), (served_over_tls, [])]:
        with serve(native, "--listen", "0.0.0.0:8443", *options) as server:
            assert server.request("DELETE", "/sandboxes/none")[0] == 404


def test_a_bad_certificate_or_key_is_named(native):
    (_, certificate, _, key), _ = certificate_options(native)
    other = Authority(native.folder("other")).folder
    locked = native.workspace / "locked.key"
    native.host("openssl", "pkey", "-in", key, "-aes128", "-passout", "pass:made-up", "-out", locked, check=True)
    cases = [
        ("absent.pem", key, "absent.pem: No such file"),
        (native.write("empty.pem", ""), key, "empty.pem holds no certificate"),
        (native.write("cut.pem", certificate.read_text()[:200]), key, "cut.pem holds no certificate"),
        (key, certificate, "server.key holds no certificate"),
        (certificate, certificate, "server.pem holds no private key"),
        (certificate, locked, "without a passphrase"),
        (certificate, other / "server.key", "is not the key of the first certificate"),
    ]
    with no_way_out(native):
        for certificate_path, key_path, words in cases:
            refused = native("serve", "--tls-cert", certificate_path, "--tls-key", key_path)
            assert (refused.returncode, refused.stdout, words in refused.stderr) == (125, "", True), refused.stderr
        assert "need each other" in native("serve", "--tls-cert", certificate).stderr


def test_one_pem_file_with_a_bom_and_crlf_serves_as_both(native):
    with served_over_tls(native) as server:
        assert server.stop() == 0
        text = "".join((server.authority.folder / name).read_text() for name in ["server.pem", "ca.pem", "server.key"])
        both = native.write("both.pem", "\ufeff" + text.replace("\n", "\r\n"))
        server.start("--tls-cert", both, "--tls-key", both)
        assert server.request("DELETE", "/sandboxes/none")[0] == 404
