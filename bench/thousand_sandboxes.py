"""Opens 1,000 sandboxes, runs a command in each of 200, and prints the most threads and inotify instances seen."""

import asyncio
import json
import os
import resource
import threading
from pathlib import Path

import cordon

SANDBOXES = 1000
COMMANDS = 200


def counts() -> dict[str, int]:
    threads = len(list(Path("/proc/self/task").iterdir()))
    links = [os.path.realpath(path) for path in Path("/proc/self/fd").iterdir()]
    return {
        "library": threads - threading.active_count(),
        "asyncio": threads - 1,
        "inotify": sum(link.endswith("anon_inode:inotify") for link in links),
    }


async def main() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    boxes = [await cordon.AsyncSandbox(policy="workspace-write", backend="native").open() for _ in range(SANDBOXES)]
    samples = [counts()]
    tasks = [asyncio.create_task(box.run("mktemp up.XXXXXXXX; exec sleep 999")) for box in boxes[:COMMANDS]]
    while len(list(Path().glob("up.*"))) < COMMANDS:
        if ended := [task.result() for task in tasks if task.done()]:
            raise SystemExit(f"a command ended early: {ended[0]}")
        samples.append(counts())
        await asyncio.sleep(0.1)
    samples.append(counts())
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    samples.append(counts())
    print(json.dumps({name: max(each[name] for each in samples) for name in samples[0]}))
    for box in boxes:
        await box.close()


if __name__ == "__main__":
    asyncio.run(main())
