"""Real clients, with no settings of their own, on allowed and on intercepted hosts."""

import io
import json
import os
import pwd
import shlex
import shutil
import socketserver
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support.named import rule_to_allow
from support.runner import SYSTEM_PATH, User, unavailable
from support.servers import PINS, serving

SECRET = "the-real-value"
# The caller's own tools, wherever they are installed.
TOOLS = {
    "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    "RUSTUP_HOME": os.environ.get("RUSTUP_HOME", Path.home() / ".rustup"),
    "CARGO_HOME": os.environ.get("CARGO_HOME", Path.home() / ".cargo"),
}
JAVA_CLIENT = """
import java.net.URI;
import java.net.http.*;
import javax.net.ssl.*;

public class Fetch {
    public static void main(String[] urls) throws Exception {
        var request = HttpRequest.newBuilder(URI.create(urls[0])).build();
        System.out.print(HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString()).body());
        var factory = TrustManagerFactory.getInstance("PKIX");
        factory.init((java.security.KeyStore) null);
        System.out.println(((X509TrustManager) factory.getTrustManagers()[0]).getAcceptedIssuers().length);
    }
}
"""
PARENT = "<groupId>test.api</groupId><artifactId>parent</artifactId><version>1</version>"


def need(*programs):
    for program in programs:
        if not shutil.which(program, path=f"{TOOLS['PATH']}:{SYSTEM_PATH}"):
            unavailable(f"{program} is not installed")


@pytest.fixture(params=["docker", "native"])
def backend(request, make_cordon):
    """Once a backend, for clients that are slow to start."""
    return make_cordon(User(os.geteuid(), os.getegid()), request.param)


def intercepted(cordon, server, line, *options):
    """Runs the line and checks for the secret, which only a request that was intercepted can carry."""
    entry = {"env": "TOKEN", "hosts": [server.host()], "inject": "header:Proof"}
    policy = {"extends": "workspace-write", "secrets": [entry]}
    path = cordon.write(cordon.root / "policy.json", json.dumps(policy))
    options = [*PINS, "--policy", path, "--upstream-ca", server.authority.path, *options]
    done = cordon.run(*options, "-c", line, env=TOOLS | {"TOKEN": SECRET})
    assert done.returncode == 0, (done.stdout, done.stderr)
    assert {request.headers["Proof"] for request in server.requests} == {SECRET}
    return done


def test_node_fetch_reaches_allowed_hosts_and_no_others(backend, https, authority):
    need("node")
    script = (
        "fetch(process.argv[1]).then(r => r.text()).then(t => console.log(t.trim()), e => console.log(e.cause.code))"
    )
    node = f"env -u NODE_USE_ENV_PROXY node -e {shlex.quote(script)}"
    done = intercepted(backend, https, f"{node} {https.url()}; {node} {https.url(name='other.test')}")
    assert done.stdout == "hello\nENOTFOUND\n"
    assert rule_to_allow(done.stderr).startswith("other.test")

    options = [*PINS, "--allow", https.host(), "--read", authority.path, "-e", f"NODE_EXTRA_CA_CERTS={authority.path}"]
    assert backend.run(*options, "-c", f"{node} {https.url()}", env=TOOLS).stdout == "hello\n"


def test_java_trusts_an_intercepted_host_and_the_usual_roots(backend, https):
    need("javac")
    backend.write("Fetch.java", JAVA_CLIENT)
    line = f"java Fetch.java {https.url()} && grep -c BEGIN $SSL_CERT_FILE"
    done = intercepted(backend, https, line, "-e", "JAVA_TOOL_OPTIONS=-XX:TieredStopAtLevel=1")
    body, in_java, in_bundle = done.stdout.split()
    assert body == "hello"
    assert 2 < int(in_bundle) * 0.9 < int(in_java) <= int(in_bundle), "Java counts a repeated root once"
    assert "bundle.jks -XX:TieredStopAtLevel=1" in done.stderr


def test_maven_downloads_from_an_intercepted_repository(backend, https):
    need("mvn")
    project = "<project><modelVersion>4.0.0</modelVersion>{}<packaging>pom</packaging></project>"
    https.files["/test/api/parent/1/parent-1.pom"] = project.format(PARENT).encode()
    backend.write("pom.xml", project.format(f"<parent>{PARENT}<relativePath/></parent><artifactId>child</artifactId>"))
    mirror = f"<id>mock</id><mirrorOf>*</mirrorOf><url>{https.url()}</url>"
    backend.write("settings.xml", f"<settings><mirrors><mirror>{mirror}</mirror></mirrors></settings>")
    line = "MAVEN_OPTS=-XX:TieredStopAtLevel=1 mvn -B -s settings.xml -Dmaven.repo.local=/tmp/repository validate"
    assert "BUILD SUCCESS" in intercepted(backend, https, line).stdout


def test_requests_git_and_a_strict_client_trust_an_intercepted_host(backend, https):
    https.files["/repository/info/refs"] = b"a" * 40 + b"\trefs/heads/main\n"
    https.files["/repository/HEAD"] = b"ref: refs/heads/main\n"
    line = f"""set -e
        python -c 'import requests; print(requests.get("{https.url()}").text, end="")'
        git ls-remote {https.url("/repository")} main
        openssl s_client -connect {https.host()} -x509_strict -purpose sslserver -verify_hostname api.test \\
            -verify_return_error -CAfile /run/cordon/trust/ca.pem </dev/null
    """
    done = intercepted(backend, https, line)
    assert done.stdout.startswith(f"hello\n{'a' * 40}\trefs/heads/main\n")
    assert "Verify return code: 0 (ok)" in done.stdout


def test_pip_trusts_an_intercepted_host(plain, https):
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("demo-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: demo\nVersion: 1\n")
        archive.writestr("demo-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    name = "demo-1-py3-none-any.whl"
    https.files[f"/{name}"] = wheel.getvalue()
    intercepted(plain, https, f"python -m pip download --no-index --disable-pip-version-check {https.url('/' + name)}")
    assert (plain.workspace / name).read_bytes() == wheel.getvalue()


def test_cargo_trusts_an_intercepted_host(plain, https):
    need("cargo")
    if int(plain.host("cargo", "--version", env=TOOLS, check=True).stdout.split(".")[1]) < 68:
        pytest.skip("this cargo is older than registries over HTTP")
    crate = {"name": "demo", "vers": "1.2.3", "deps": [], "cksum": "0" * 64, "features": {}, "yanked": False}
    https.files["/config.json"] = json.dumps({"dl": https.url("/crates")}).encode()
    https.files["/de/mo/demo"] = json.dumps(crate).encode()
    plain.write("src/lib.rs", "")
    package = '[package]\nname = "own"\nversion = "0.1.0"\n'
    plain.write("Cargo.toml", package + '[dependencies]\ndemo = { version = "1", registry = "mock" }\n')
    intercepted(plain, https, f"CARGO_REGISTRIES_MOCK_INDEX=sparse+{https.url()} cargo generate-lockfile")
    assert 'version = "1.2.3"' in (plain.workspace / "Cargo.lock").read_text()


@pytest.fixture
def sshd(backend):
    """A real sshd for each connection, which takes the key in the workspace."""
    need("sshd", "ssh")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    for key in [backend.root / "host-key", backend.workspace / "key"]:
        backend.host("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key, check=True)
    backend.write("known", "api.test " + (backend.root / "host-key.pub").read_text())
    settings = f"HostKey {backend.root}/host-key\nAuthorizedKeysFile {backend.workspace}/key.pub\nStrictModes no\n"
    settings += f"PasswordAuthentication no\nUsePAM no\nSetEnv HOME={backend.home}\n"
    argv = [shutil.which("sshd", path=SYSTEM_PATH), "-ie", "-f", backend.write(backend.root / "sshd.conf", settings)]

    class Session(socketserver.BaseRequestHandler):
        def handle(self):
            subprocess.run(argv, stdin=self.request, stdout=self.request, timeout=60, check=False)

    with serving(handler=Session) as server:
        yield server


def test_git_clones_over_ssh_only_when_the_host_and_port_are_allowed(backend, sshd):
    origin = backend.write(backend.root / "origin/file", "content\n").parent
    commit = "git init -q && git add . && git -c user.name=test -c user.email=test@example.com commit -qm first"
    backend.host("sh", "-c", commit, cwd=origin, check=True)
    ssh = "ssh -i key -o BatchMode=yes -o UserKnownHostsFile=known -o HostKeyAlias=api.test"
    url = f"ssh://{pwd.getpwuid(os.geteuid()).pw_name}@{sshd.host()}{origin}"
    command = ["-e", f"GIT_SSH_COMMAND={ssh}", "--", "git", "clone", "-q", url, "copy"]

    denied = backend.build(*PINS, *command)
    assert denied.returncode != 0
    assert "denied api.test" in denied.stderr
    allowed = backend.build(*PINS, "--allow", sshd.host(), *command)
    assert allowed.returncode == 0, allowed.stderr
    assert (backend.workspace / "copy/file").read_text() == "content\n"
