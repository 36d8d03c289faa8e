"""Runs each example of the README and the manual in a small project, behind a proxy that leads only to loopback."""

import json
import os
import re
import shutil
import socket
import socketserver
import sys
from pathlib import Path

import pytest
import tomllib

from support import images
from support.python import script
from support.remote import pump
from support.runner import REPOSITORY, unavailable
from support.server import served
from support.server_tls import NAME, served_over_tls
from support.servers import Authority, serving
from support.threat_model import address_of

# Lines that change the machine or need another one, and the test that does the same.
ELSEWHERE = {
    r"make (demo|test|install)|export PATH|scripts/install-deps|pip install": "make test",
    r"cordon setup|.* -- npm ci": "test_pip_and_npm_use_their_mirrors_and_send_no_password",
    r"cordon run --backend docker .*--image REF": "tests/behaviour/test_docker_root.py",
    r"docker login|cordon image pull": "tests/behaviour/test_pull.py",
    r"cordon image import docker:": "tests/behaviour/test_pull_peers.py",
    r"cordon run -- unshare": "tests/behaviour/test_walls.py",
    r"cordon \w+ --backend kubernetes": "make test-kubernetes",
    r"DOCKER_HOST=ssh": "test_an_engine_is_reached_through_ssh",
    r"cc examples/embed|build/embed": "test_the_example_in_the_manual_compiles_and_runs",
    r"sudo .*apparmor": "tests/project/test_apparmor.py",
    r"kubectl (create|label) namespace|kubectl -n sandboxes": "tests/support/cluster.py",
    r"cc check.c": "tests/project/test_packages.py",
    r"cordon serve --(allow|template) ": "test_each_server_of_the_guide_to_a_service_runs_its_client",
    r"cordon serve --(listen|public-ports)": "test_each_server_of_the_page_on_tls_runs_a_client",
    r"kubectl (create secret|apply|rollout|port-|delete)": "test_the_manifests_run_a_server_inside_the_cluster",
    r"systemd-sysusers|.*/etc/cordon|systemctl enable": "test_the_systemd_unit_is_valid_and_its_command_serves",
    r"own=/sys|mkdir \"\$own|exec my-service": "tests/cgroup2/checks.sh",
}
GUIDES = REPOSITORY / "docs/guides"
SOURCE = "int main(void) { return 0; }\n"
FILES = {
    "Makefile": "all test lint deploy:\n\t@echo $@\nformat:\n\techo >> src/main.c\n",
    "Cargo.toml": '[package]\nname = "sample"\nversion = "0.1.0"\nedition = "2021"\n',
    "src/lib.rs": "",
    "src/main.c": SOURCE,
    "count.c": SOURCE,
    "cordon.json": "{}",
    "github.key": "the-github-token",
    "mcp.json": json.dumps({"mcpServers": {"calc": {"command": sys.executable, "args": ["calc.py"]}}}),
    ".vscode/mcp.json": '{"servers": {}}',
    "calc.py": (REPOSITORY / "tests/support/mcp_official.py").read_text(),
    **dict.fromkeys(["requirements.txt", "solution.py"], ""),
    **dict.fromkeys(["agent.py", "tool.py", "notes.txt", "in.csv", "out/kept", "ci/kept", "../home/data/kept"], ""),
}
# Other people's programs, and git where it would speak ssh or reach a forge.
STAND_INS = {
    "claude": '[ "$1" = mcp ] || { echo changed > notes.txt; exit; }; until [ "$1" = -- ]; do shift; done; shift; "$@"',
    "codex": "echo changed > notes.txt",
    "my-agent": "echo changed > notes.txt",
    "gh": "echo the-real-value",
    "psql": 'getent hosts "$2"',
    "git": 'case $1 in clone | ls-remote) ;; *) exec /usr/bin/git "$@" ;; esac',
}
VARIABLES = dict.fromkeys(["TOKEN", "API_TOKEN", "MIRROR_TOKEN", "OPENAI_API_KEY", "BILLING_KEY"], "the-real-value")
VARIABLES |= {"AWS_ACCESS_KEY_ID": "MADEUPKEYID", "AWS_SECRET_ACCESS_KEY": "the-real-value"}
C_FRAME = """#include <cordon.h>\n#include <stdio.h>\n#include <string.h>\n%s
static bool plug_in(void *context, cordon_budget *budget, cordon_error **error) { return true; }
int main(void) { cordon_error *error = NULL; cordon_config *config = cordon_config_new();
cordon_manager *manager = cordon_manager_new(config, &error);\n{ %s }\nreturn error != NULL; }"""
PYTHON_FRAME = """
import ast, inspect
source = sys.argv[1]
if "Task(" in source:
    from inspect_ai import Task
    from inspect_ai.util import SandboxEnvironmentSpec
    source = source.replace("..., ", "")
if "create_deep_agent" in source:
    from deepagents import create_deep_agent
    from langchain_core.language_models import FakeListChatModel
    model = FakeListChatModel(responses=[""])
pending = eval(compile(source, "example", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT))
if inspect.iscoroutine(pending):
    asyncio.run(pending)
"""
WORKER_FRAME = """
tools = {"tracker": {"issues.list": lambda state: [{"id": 1}, {"id": 2}], "votes": lambda id: 10 * id}}
with cordon.Code(tools) as code:
    assert code.run(*sys.argv[1:]).check().value == 20
"""


def blocks_of(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def lines_to_run(text):
    return [line for line in text.splitlines() if not re.match("|".join(ELSEWHERE), line)]


def examples():
    for page in [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]:
        for number, (language, text) in enumerate(blocks_of(page), 1):
            # The server's client is run beside a server, in test_serve_operations.py.
            # YAML is given to a cluster, in test_kubernetes_pod.py.
            if language not in {"", "yaml"} and (page.stem, language) != ("server", "python") and lines_to_run(text):
                yield pytest.param(page.stem, language, text, id=f"{page.stem}-{number}")


@pytest.fixture(scope="module")
def internet(installation):
    """An upstream proxy, and the certificate of the one server behind it."""
    (installation / "examples").mkdir()
    authority = Authority(installation / "examples", ["example.com", "api.example.com", "mirror.example.com"])

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            while self.rfile.readline().strip():
                pass
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            with socket.create_connection(("127.0.0.1", origin.port)) as server:
                pump(self.request, server)

    with serving(authority) as origin, serving(handler=Handler) as proxy:
        yield f"http://127.0.0.1:{proxy.port}", authority.path


@pytest.fixture
def project(plain, internet):
    if plain.user.uid != 0:
        unavailable("standing in for the machine's certificates and programs needs root")
    for name, content in FILES.items():
        plain.write(name, content)
    tools = plain.folder(plain.root / "bin")
    for name, line in STAND_INS.items():
        plain.write(tools / name, f"#!/bin/sh\n{line}\n", 0o755)
    plain.host("git", "init", "-q", check=True)
    plain.env |= VARIABLES | {"https_proxy": internet[0], "http_proxy": internet[0], "SSL_CERT_FILE": internet[1]}
    plain.env["PATH"] = f"{plain.program.parent}:{plain.env['PATH']}"
    plain.env["PATH"] += f":{Path(shutil.which('cargo') or unavailable('cargo is missing')).parent}"
    plain.env["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", Path.home() / ".rustup")
    plain.env["CARGO_HOME"] = os.environ.get("CARGO_HOME", Path.home() / ".cargo")
    plain.env["PYTHONPATH"] = next(path for path in sys.path if path.endswith("site-packages"))
    plain.mounts = f"mount --bind {tools} /usr/local/sbin; PATH=/usr/local/sbin:$PATH\n"
    plain.mounts += f"mount --bind {internet[1]} /etc/ssl/certs/ca-certificates.crt\n"
    return plain


def add_wasm(project):
    project.env["PATH"] += f":{sys.prefix}/bin"
    project.host("clang", "--target=wasm32-wasi", "count.c", "-o", "count.wasm", check=True)
    shutil.copy(project.workspace / "count.wasm", project.workspace / "convert.wasm")


def add_image(project):
    tools = [images.file(f"bin/{name}", "#!/bin/sh\n", mode=0o755) for name in ["apt-get", "pip", "pytest"]]
    tools.append(images.file("bin/bash", '#!/bin/sh\nexec sh "$@"\n', mode=0o755))
    images.busybox_tar(project.workspace / "rootfs.tar", images.file("etc/os-release", "ID=test\n"), *tools)
    project("image", "import", "rootfs.tar", "task", check=True)


def run_shell(project, text):
    lines = lines_to_run(text)
    done = project.host("unshare", "--mount", "bash", "-ec", project.mounts + "\n".join(lines), check=True)
    assert not re.search("^cordon: ", done.stdout, re.MULTILINE)  # as the proxy's refusals begin
    return done.stdout


def run_console(project, text):
    for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", text, re.MULTILINE):
        if command.startswith("cat "):
            project.write(command[4:], shown)
        if re.match("|".join(ELSEWHERE), command):
            continue
        assert run_shell(project, command).replace(str(project.workspace), "/home/me/app") == shown


def run_c(project, text):
    functions, _, statements = text.rpartition("}\n\n") if text.startswith("static") else ("", "", text)
    source = text if "int main" in text else C_FRAME % (functions + "}" * bool(functions), statements)
    library = project.installation / "lib"
    flags = [f"-I{REPOSITORY}/include", f"-L{library}", f"-Wl,-rpath,{library}", "-lcordon"]
    project.host("cc", "-Werror", project.write("example.c", source), *flags, check=True)
    project.host("./a.out", ".", "true", check=True)


def run_settings(project, language, text):
    if '"cordon"' in text:
        server = tomllib.loads(text)["mcp_servers"] if language == "toml" else json.loads(text)["mcpServers"]
        server = server["cordon"]
        argv = [word.replace("${workspaceFolder}", str(project.workspace)) for word in server["args"]]
        ping = '{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n'
        assert json.loads(project.host(server["command"], *argv, input=ping, check=True).stdout)["id"] == 1
    elif "mcpServers" in text:
        done = project("code", "--servers", project.write("servers.json", text), "tool.py", env={"NOTES_KEY": "n"})
        assert done.returncode == 125 and "WEB_TOKEN" in done.stderr  # the last thing that the file needs
    elif '"program"' in text:
        project.write(project.home / ".config/cordon/agents/mine.json", text)
        run_shell(project, "cordon agent mine; grep -q changed notes.txt")
    elif '"defaults"' in text:
        project.write(project.home / ".config/cordon/config.json", text)
        assert json.loads(project("explain", "--json", check=True).stdout)["defaults"]["keys"]
    elif '"groups"' in text:
        project.write(project.home / ".config/cordon/config.json", text)
        project.run("--secret", "@billing", "--", "true", check=True)
    else:
        project.folder(project.home / "datasets")
        project.env["PATH"] = f"{project.root}/bin:{project.env['PATH']}"
        project.run("--policy", project.write(project.home / "policy.json", text), "--", "true", check=True)


def run_example(project, page, language, text):
    if page == "code-workers":
        script(project, WORKER_FRAME, text, language)
    elif language == "python":
        project.write("mcp.json", '{"mcpServers": {}}')
        script(project, PYTHON_FRAME, text, with_extras=True, timeout=110)
    elif language in {"json", "jsonc", "toml"}:
        run_settings(project, language, text)
    else:
        {"sh": run_shell, "console": run_console, "c": run_c}[language](project, text)


@pytest.mark.parametrize(("page", "language", "text"), list(examples()))
def test_example(project, page, language, text):
    if page == "wasm":
        add_wasm(project)
    if page == "images" or "--image REF" in "".join(lines_to_run(text)):
        add_image(project)
        text = "\n".join(lines_to_run(text)).replace("--image REF", "--image task")
    run_example(project, page, language, text)


@pytest.mark.parametrize("guide", sorted({page.stem for page in GUIDES.glob("*.md")} - {"service"}))
def test_a_guide_can_be_followed_from_start_to_finish(project, guide):
    if guide == "evaluations":
        add_image(project)
    for language, text in blocks_of(GUIDES / f"{guide}.md"):
        if "cordon allow claude" in text:  # The stand-in has ended, where a real agent would still run.
            run_shell(project, f"cordon start claude; trap 'cordon stop claude' EXIT\n{text}")
        elif language == "yaml":  # A cluster is given the reference's template, which must hold all of this one.
            assert set(text.splitlines()) <= set((REPOSITORY / "docs/kubernetes.md").read_text().splitlines())
        else:
            run_example(project, guide, language, text)
    assert (project.workspace / "notes.txt").read_text() == ("changed\n" if guide == "coding-agent" else "")


def run_client(project, start, options):
    """Serves with the manual's options, in a network namespace, and runs the client of the guide to a service."""

    def run(source):
        printed = []
        exec(source, {"print": printed.append})
        return printed

    options = options.replace("registry.example.com/sandbox:1", "task").replace("sandboxes.example.com", NAME)
    options = re.sub(r"\S*chain\.pem", f"{project.root}/tls/server.pem", options)
    options = re.sub(r"\S*key\.pem", f"{project.root}/tls/server.key", options)
    [source] = [text for language, text in blocks_of(GUIDES / "service.md") if language == "python"]
    with start(project, *options.replace("\\\n", "").split()) as server:
        assert server.sdk(run, source) == ["1\n2\n3\n"]


def servers_of(page):
    return re.findall(r"^cordon serve (.*)", page.read_text(), re.MULTILINE)


def test_each_server_of_the_guide_to_a_service_runs_its_client(project):
    add_image(project)
    first, second = servers_of(GUIDES / "service.md")
    [installed] = re.findall(r'^CORDON_OPTIONS="([^"]*)"', (GUIDES / "service.md").read_text(), re.MULTILINE)
    for start, options in [(served, first), (served, second), (served_over_tls, installed)]:
        run_client(project, start, options)


def test_each_server_of_the_page_on_tls_runs_a_client(project):
    with_domain, with_public_ports = servers_of(REPOSITORY / "docs/server-tls.md")
    run_client(project, served_over_tls, with_domain)
    run_client(project, served, with_public_ports)


def test_what_is_run_elsewhere_is_there():
    for place in set(ELSEWHERE.values()) - set(globals()):
        assert place.startswith("make test") or (REPOSITORY / place).exists() or address_of(place)
