"""What programs can rely on is listed in interface.txt. A line may be added there, and never changed or removed."""

import json
import re
from pathlib import Path

from support.options import listed, subcommands, words_for
from support.python import script
from support.runner import REPOSITORY
from support.servers import PINS

RECORD = Path(__file__).with_name("interface.txt")
PYTHON_NAMES = """
import inspect
for name in cordon.__all__:
    found = {name: getattr(cordon, name)}
    if inspect.isclass(found[name]):
        found |= {f"{name}.{key}": value for key, value in inspect.getmembers(found[name])
                  if key == "__init__" or key[0] != "_" and not hasattr(Exception, key) and not hasattr(dict, key)}
        found |= {f"{name}.{key}": None for key in getattr(found[name], "__annotations__", {}) if key[0] != "_"}
    for path, value in found.items():
        print(path)
        for parameter in inspect.signature(value).parameters if inspect.isfunction(value) else []:
            print(f"{path}({parameter})") if parameter != "self" else None
"""


def keys_of(value, path):
    if isinstance(value, dict):
        for key, member in value.items():
            yield f"{path}.{key}"
            yield from keys_of(member, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from keys_of(item, f"{path}[]")


def c_declarations():
    """test_library.py checks that the libraries export exactly the header's functions."""
    header = re.sub(r"/\*.*?\*/", "", (REPOSITORY / "include/cordon.h").read_text(), flags=re.DOTALL)
    yield from (f"c {line}" for line in re.findall(r"^#define CORDON_(?:PERMIT|REVIEW).*\S", header, re.MULTILINE))
    code = " ".join(re.sub(r'^(#.*|extern "C" \{|\})$', "", header, flags=re.MULTILINE).split())
    for declaration in re.findall(r"(?:[^;{]|\{[^}]*\})+;", code):
        yield "c " + re.sub(r"\b(?!void)\w+(?=[,)])", "", declaration.strip()).replace(" ,", ",").replace(" )", ")")


def flags(cordon):
    """Those that each help lists, and the recorded ones that are still parsed."""
    kinds = {flag: value for flag, (_, value, _) in (listed(cordon, "run") | listed(cordon, "start")).items()}
    for name in subcommands(cordon):
        for flag, (letter, value, _) in listed(cordon, name).items():
            yield from (f"flag {name} {each}{' VALUE' * bool(value)}" for each in [letter, flag] if each)
        recorded = re.findall(rf"^(flag {name} (\S+)( VALUE)?)$", RECORD.read_text(), re.MULTILINE)
        words = [word for _, flag, value in recorded for word in words_for(flag, value and kinds.get(flag, "N"))]
        cordon(name, *words, "--help", check=True)
        yield from (line for line, _, _ in recorded)


def mcp_tools(cordon):
    servers = cordon.write(cordon.home / "servers.json", '{"mcpServers": {}}')
    greeting = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "", "version": ""}}
    requests = [{"method": "initialize", "params": greeting}, {"method": "tools/list"}]
    lines = "".join(json.dumps({"jsonrpc": "2.0", "id": number} | each) + "\n" for number, each in enumerate(requests))
    answer = cordon("mcp", "--stage", "m", "--servers", servers, input=lines, check=True).stdout.splitlines()[-1]
    for tool in json.loads(answer)["result"]["tools"]:
        yield f"mcp {tool['name']} needs {tool['inputSchema'].get('required', [])}"
        yield from (f"mcp {tool['name']} {key}" for key in tool["inputSchema"]["properties"])


def json_keys(cordon, http):
    log = cordon.home / "audit"
    secret = {"env": "KEY", "hosts": [http.host()], "inject": "bearer", "allow_http": True}
    policy = cordon.write(cordon.home / "policy.json", json.dumps({"extends": "rw", "secrets": [secret]}))
    options = [*PINS, "--policy", policy, "--audit", log]
    line = f"curl -s {http.url()} {http.url(name='other.test')}; touch .envrc"
    cordon.env["KEY"] = "the-real-value"
    cordon.run("--stage", "s", "-c", "echo > a", check=True)
    cordon("start", "dev", "--audit", log, check=True)
    try:
        cordon("allow", "dev", "example.com", check=True)
        cordon("publish", "dev", "0:3000", check=True)
        id = cordon("exec", "dev", "--detach", "-c", "echo", check=True).stdout.strip()
        cordon("logs", "dev", id, "--follow", check=True)
        cordon("exec", "dev", "--detach", "--", "sleep", "600", check=True)
        for name, arguments in [
            ("report", ["run", *options, "-c", line]),
            ("report", ["run", "--memory", "much", "-c", ""]),
            ("report", ["code", "--audit", log, cordon.write("a.js", "() => cordon.callTool('a', 'b').then(() => 1)")]),
            ("report", ["exec", "dev", "--", "true"]),
            ("explain", ["explain", *options]),
            ("explain-path", ["explain", "a.js"]),
            ("diff", ["diff", "s"]),
            ("ps", ["ps", "dev"]),
            ("output", ["logs", "dev", id]),
            *((name, [name]) for name in ["doctor", "stages", "ls"]),
        ]:
            document = json.loads(cordon(arguments[0], "--json", *arguments[1:]).stdout)
            yield from (key for key in keys_of(document, f"json {name}") if not re.search(r"\.env\w*\.[A-Za-z]", key))
    finally:
        cordon("stop", "dev", check=True)
    for event in map(json.loads, log.read_text().splitlines()):
        yield from keys_of(event, f"json audit.{event['event']}")


def test_the_interface_only_grows_and_each_addition_is_recorded(plain, http):
    schema = json.loads((plain.installation / "share/cordon/policy.schema.json").read_text())
    variables = re.findall(r'"(SANDBOX_\w+)"', (REPOSITORY / "src/policy/environment.c").read_text())
    variables += re.findall(r'"(CORDON_\w+)"', (REPOSITORY / "src/backend/kubernetes/pod_wait.c").read_text())
    found = {
        *c_declarations(),
        *flags(plain),
        *mcp_tools(plain),
        *json_keys(plain, http),
        *(f"variable {name}" for name in variables),
        *(f"python {name}" for name in script(plain, PYTHON_NAMES).split()),
        *(f"policy {key}" for key in schema["properties"]),
        *(f"policy {key}.{each}" for key, part in schema["properties"].items() for each in part.get("properties", [])),
    }
    recorded = set(RECORD.read_text().splitlines())
    assert not recorded - found, "this breaks programs that use:\n" + "\n".join(sorted(recorded - found))
    assert not found - recorded, f"add these lines to {RECORD.name}:\n" + "\n".join(sorted(found - recorded))
