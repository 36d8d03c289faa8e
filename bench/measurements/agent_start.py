"""What `cordon agent` adds before an agent's first word, with a key, instructions and settings to hand over."""

import time

from bench.harness import Bench, BenchError, Result, interleave
from bench.tree import file_tree

TARGET_MILLISECONDS = 50
COMMAND_FILES = 20


def until_ready(bench: Bench, argv: list[str]) -> float:
    start = time.perf_counter()
    process = bench.start(argv)
    line = process.stdout.readline() if process.stdout else b""
    taken = time.perf_counter() - start
    bench.finish(process)
    if line != b"ready\n":
        raise BenchError(f"{argv!r} printed {line!r}")
    return taken * 1000


def measure(bench: Bench) -> list[Result]:
    home, project = bench.scratch / "home", bench.workspace / "project"
    files = {".local/bin/claude": "#!/bin/sh\necho ready\n", ".claude/settings.json": '{"model": "opus"}'}
    files |= {f".claude/commands/{number}.md": "Run the tests.\n" * 50 for number in range(COMMAND_FILES)}
    for name, text in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    program = home / ".local/bin/claude"
    program.chmod(0o755)
    # Nothing of the caller's own agent takes part.
    bench.env = {name: bench.env[name] for name in ["XDG_CONFIG_HOME", "XDG_STATE_HOME", "PATH"]}
    bench.env |= {"HOME": str(home), "PATH": f"{program.parent}:{bench.env['PATH']}"}
    bench.env["ANTHROPIC_API_KEY"] = "sk-ant-api03-made-up"
    bench.output("git", "init", "-q", str(project))

    cordon = [bench.cordon, "agent", "claude", "--backend", "native", "--workspace", "project"]
    contenders = {
        "cordon agent": lambda: until_ready(bench, cordon),
        "the agent alone": lambda: until_ready(bench, [str(program)]),
    }
    small = interleave(contenders, 51, warm_up=3)
    with file_tree(bench, project):
        large = interleave(contenders, 11, warm_up=1)
    return [
        Result("an agent's start", "ms", small[0], small[1], excess_target=TARGET_MILLISECONDS),
        Result("an agent's start among 100,000 files", "ms", large[0], large[1]),
    ]
