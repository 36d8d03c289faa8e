"""make test-parity: runs other projects' test suites outside and inside cordon, and lists what differs."""

import contextlib
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from parity.compare import Results, Tally, read_table
from parity.suites import RESULTS, SUITES, Job
from support.runner import BUILD, ORDINARY_UID, REPOSITORY, Cordon, User

# Not in the checkout, which an ordinary user may be unable to reach.
CACHE = Path("/var/cache/cordon-parity")
LOGS = BUILD / "parity"
BACKENDS = ["native", "docker"]
USERS = {"root": User(0, 0), "ordinary": User(ORDINARY_UID, ORDINARY_UID)}
JOB_SECONDS = 900
# Root keeps its capabilities outside, except those that reach past these namespaces and read-only mounts.
OUTSIDE = """bwrap --die-with-parent --new-session --unshare-net --unshare-pid --unshare-uts --unshare-ipc
    --ro-bind / / --proc /proc --dev /dev --chmod 1777 /dev/shm --tmpfs /run --perms 1777 --tmpfs /tmp
    --perms 1777 --tmpfs /var/tmp --cap-add ALL --cap-drop CAP_SYS_TIME --cap-drop CAP_SYS_MODULE
    --cap-drop CAP_SYS_BOOT --cap-drop CAP_SYS_RAWIO"""


def choose(words: list[str]) -> tuple[list[Job], list[str], list[str]]:
    """Of jobs, backends and users, all of a kind are chosen unless the words name some."""
    jobs = {job: {suite, job.name} for suite, members in SUITES.items() for job in members}
    if unknown := set(words).difference(*jobs.values(), BACKENDS, USERS, ["fresh"]):
        choices = " ".join([*SUITES, *BACKENDS, *USERS, "fresh"])
        sys.exit(f"parity: unknown: {' '.join(sorted(unknown))}. Name a module or a package, or one of: {choices}")
    return (
        [job for job, names in jobs.items() if names & set(words)] or list(jobs),
        [backend for backend in BACKENDS if backend in words] or BACKENDS,
        [user for user in USERS if user in words] or list(USERS),
    )


def fetch(job: Job) -> None:
    folder = CACHE / job.source
    if not (folder / "complete").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        job.fetch(folder)
        subprocess.run(["chmod", "-R", "a+rX", folder], check=True)
        (folder / "complete").touch()


@contextlib.contextmanager
def public_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="cordon-parity-", dir="/var/tmp") as name:
        os.chmod(name, 0o755)
        yield Path(name)


def outside_argv(cordon: Cordon) -> list[str | Path]:
    """The ordinary user gets an account, as a real one has, in private copies of the files."""
    uid, gid = cordon.user.uid, cordon.user.gid
    argv = [*OUTSIDE.split(), "--bind", cordon.root, cordon.root, "--chdir", cordon.workspace]
    if uid == 0:
        return argv
    for name, line in [("passwd", f"parity:x:{uid}:{gid}::{cordon.home}:/bin/sh"), ("group", f"parity:x:{gid}:")]:
        (cordon.root / name).write_text(f"{Path('/etc', name).read_text()}{line}\n")
        argv += ["--ro-bind", cordon.root / name, f"/etc/{name}"]
    groups = ",".join(str(group) for group in [gid, *cordon.user.credentials["extra_groups"]])
    return [*argv, "setpriv", f"--reuid={uid}", f"--regid={gid}", f"--groups={groups}", "--inh-caps=-all"]


def run(job: Job, installation: Path, where: str, name: str) -> Results:
    """Runs the job in a new workspace. `where` is a backend or "outside"."""
    source, user, started = CACHE / job.source, USERS[name], time.monotonic()
    log = LOGS / f"{job.source}-{job.name.replace('/', '-')}-{where}-{name}.log"
    with public_folder() as root, log.open("w") as output:
        cordon = Cordon(installation, root, user, where)
        if job.copied:
            shutil.copytree(job.copied.format(source), cordon.workspace, dirs_exist_ok=True)
        user.own(root)
        command = ["sh", "-c", job.command.format(source)]
        options = {"stdout": output, "stderr": output, "timeout": JOB_SECONDS + 60}
        if where == "outside":
            argv = [*outside_argv(cordon), *command]
            subprocess.run(argv, env=cordon.env, stdin=subprocess.DEVNULL, check=False, **options)
        else:
            policy = ["--policy", "workspace-write", "--no-network", "--read", source, "--timeout", f"{JOB_SECONDS}s"]
            cordon.run(*policy, "--", *command, **options)
        written = cordon.workspace / RESULTS
        text = written.read_text(errors="replace") if written.exists() else ""
    log.with_suffix(".results").write_text(text)
    results = job.read(text)
    print(f"{job.name}, {where} {name}: {len(results)} tests in {time.monotonic() - started:.0f} s", flush=True)
    return results


def run_outside(job: Job, installation: Path, user: str, fresh: bool) -> Results:
    key = hashlib.sha256(repr([job.command, OUTSIDE, os.uname().release, user]).encode()).hexdigest()[:16]
    saved = CACHE / job.source / f"outside-{key}.json"
    if fresh or not saved.exists():
        results = run(job, installation, "outside", user)
        if "pass" not in results.values():
            sys.exit(f"parity: no test of {job.name} passes outside, so nothing can be compared; see {LOGS}")
        saved.write_text(json.dumps(results))
    return json.loads(saved.read_text())


def main(words: list[str]) -> int:
    jobs, backends, users = choose(words)
    if os.geteuid() != 0:
        sys.exit("parity: run this as root, which it needs to make namespaces and to become an ordinary user")
    os.umask(0o022)
    LOGS.mkdir(exist_ok=True)
    known = read_table((REPOSITORY / "docs/parity.md").read_text())
    tallies = {(backend, user): Tally(f"{backend} {user}", known) for backend in backends for user in users}
    with public_folder() as installation:
        for part in ["bin", "lib", "libexec", "share"]:
            shutil.copytree(BUILD / part, installation / part, symlinks=True)
        for job in jobs:
            fetch(job)
            outside = {user: run_outside(job, installation, user, "fresh" in words) for user in users}
            for (backend, user), tally in tallies.items():
                listed = len(tally.differences)
                tally.add(job.name, outside[user], run(job, installation, backend, user))
                print("".join(f"    {line}\n" for line in tally.differences[listed:]), end="", flush=True)
    print(f"\nOf the tests that pass outside, these pass inside. Each run's output is in {LOGS}.")
    print("\n".join(tally.summary() for tally in tallies.values()))
    return 0 if all(tally.is_good for tally in tallies.values()) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
