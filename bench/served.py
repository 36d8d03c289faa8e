"""Runs a sampler against `cordon serve`, with E2B's SDK, in a network namespace with no way out. It needs root."""

import json
import os
import re
import secrets
import shutil
from pathlib import Path

from bench.containers import root_folder
from bench.harness import REPOSITORY, Bench, BenchError

PYTHON = REPOSITORY / ".venv/bench-sdk/bin/python"
FRAME = """
import json, os, shlex, subprocess, sys, time
from contextlib import contextmanager
from pathlib import Path
sys.path.insert(0, sys.argv[1])
from bench.harness import interleave
from bench.memory import family, megabytes
from e2b import Sandbox

@contextmanager
def served(*options):
    argv = [sys.argv[2], "serve", "--backend", "native", "--listen", "127.0.0.1:0", "--pull", "never", *options]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as server:
        try:
            os.environ.update(shlex.split(server.stdout.readline())[1].split("=", 1) for _ in range(4))
            yield family(server.pid)[:2]
        finally:
            server.terminate()

def timed(run):
    began = time.perf_counter()
    run()
    return (time.perf_counter() - began) * 1000

def echo(sandbox):
    assert sandbox.commands.run("echo hello").stdout == "hello\\n"

exec(sys.argv[3])
print(json.dumps(sample(*json.loads(sys.argv[4]))))
"""


def sample(bench: Bench, sampler: str, *arguments: object) -> list[list[float]]:
    """What the sampler's function `sample` returns. It can use the names that FRAME defines."""
    if os.geteuid() != 0:
        raise BenchError("a network namespace for the SDK needs root")
    if not PYTHON.exists():
        raise BenchError("E2B's and Docker's SDKs are missing; run scripts/install-deps.sh bench")
    variables = [f"{name}={bench.env[name]}" for name in ["PATH", "XDG_CONFIG_HOME", "XDG_STATE_HOME"]]
    isolated = ["unshare", "--net", "sh", "-ec", 'ip link set lo up; exec env -i "$@"', "sh", *variables]
    python = [f"HOME={bench.scratch}", str(PYTHON), "-c", FRAME, str(REPOSITORY), bench.cordon]
    samples: list[list[float]] = json.loads(bench.output(*isolated, *python, sampler, json.dumps(arguments)))
    return samples


def shared_image(bench: Bench) -> str:
    """An image in both cordon's store and the engine's, with the bash that the SDK asks for."""
    root = root_folder(bench.scratch / "root", 0)
    for path in map(Path, ["/bin/bash", *re.findall(r"(/\S+) \(0x", bench.output("ldd", "/bin/bash"))]):
        (copy := root / path.relative_to("/")).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    for applet in ["sh", "sleep"]:
        (root / "bin" / applet).symlink_to("busybox")
    (root / "etc/passwd").write_text("root:x:0:0::/:/bin/bash\n")
    name = f"cordon-bench-{secrets.token_hex(6)}"
    bench.output("tar", "-cf", archive := f"{root}.tar", "-C", str(root), ".")
    bench.output(bench.cordon, "image", "import", archive, name)
    bench.output("docker", "import", archive, name)
    bench.cleanup.callback(bench.output, "docker", "rmi", name)
    return name
