"""Other projects' test suites: how each is fetched, built and started. None of them is kept in this repository."""

import json
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from parity.compare import Results, read_go, read_junit, read_rust

PYTHON = "/usr/bin/python3"
# Each job writes its results to this file in its working directory.
RESULTS = "parity-results"
# Namespaces do not cover these: the clock is the machine's, and vsock reaches the hypervisor.
NEVER_RUN = ["*settime*", "*VSOCK*"]
# Where the kernel lacks UDP-Lite, these tests crash CPython's runner, and the whole module's results are lost.
LEFT_OUT = {"socket": ["*UDPLITE*"]}


@dataclass(frozen=True)
class Job:
    """One command. `fetch` fills the folder named by `source`, which stands for {} in `command` and `copied`."""

    name: str
    source: str
    fetch: Callable[[Path], None]
    command: str
    read: Callable[[str], Results]
    copied: str | None = None


def output_of(*argv: str | Path, cwd: Path | None = None) -> str:
    return subprocess.run(argv, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def fetch_cpython(folder: Path) -> None:
    """The package is only unpacked, since installing it may upgrade the machine's Python."""
    library = Path(output_of(PYTHON, "-c", "import sysconfig; print(sysconfig.get_path('stdlib'))"))
    output_of("apt-get", "-qq", "-o", "APT::Sandbox::User=root", "download", f"lib{library.name}-testsuite", cwd=folder)
    output_of("dpkg-deb", "--extract", next(folder.glob("*.deb")), folder / "package")
    shutil.copytree(library / "test", folder / "test")
    shutil.copytree(folder / "package" / library.relative_to("/") / "test", folder / "test", dirs_exist_ok=True)
    shutil.rmtree(folder / "package")
    output_of(PYTHON, "-m", "compileall", "-q", folder / "test/support", folder / "test/libregrtest")


def cpython(module: str) -> Job:
    ignored = " ".join(f"--ignore '{pattern}'" for pattern in NEVER_RUN + LEFT_OUT.get(module, []))
    command = f'PYTHONPATH={{}} {PYTHON} -m test --tempdir "$PWD" --junit-xml "$PWD/{RESULTS}" {ignored} test_{module}'
    return Job(module, "cpython", fetch_cpython, command, read_junit)


def fetch_python(name: str, version: str, folder: Path) -> None:
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    output_of(*pip, "download", "--no-deps", "--no-binary", name, "--dest", folder, f"{name}=={version}")
    with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
        archive.extractall(folder, filter="data")
    output_of(*pip, "install", "--target", folder / "site", "pytest==7.4.4", f"{name}=={version}")


def python(name: str, version: str) -> Job:
    source = f"{name}-{version}"
    command = f"PYTHONPATH={{}}/site {PYTHON} -m pytest -q --junit-xml {RESULTS} tests"
    return Job(name, source, partial(fetch_python, name, version), command, read_junit, f"{{}}/{source}")


def fetch_rust(name: str, version: str, folder: Path) -> None:
    output_of("cargo", "init", "--quiet", "--vcs", "none", "--name", "fetcher", folder)
    output_of("cargo", "add", "--quiet", f"{name}@={version}", cwd=folder)
    packages = json.loads(output_of("cargo", "metadata", "--quiet", "--format-version=1", cwd=folder))["packages"]
    manifest = next(Path(package["manifest_path"]) for package in packages if package["name"] == name)
    crate = shutil.copytree(manifest.parent, folder / "crate")
    messages = output_of("cargo", "test", "--quiet", "--lib", "--no-run", "--message-format=json", cwd=crate)
    shutil.copy(
        next(filter(None, (json.loads(line).get("executable") for line in messages.splitlines()))), folder / "test"
    )
    shutil.rmtree(crate / "target")


def rust(name: str, version: str) -> Job:
    command = f"{{}}/test --test-threads 1 > {RESULTS}"
    return Job(name, f"{name}-{version}", partial(fetch_rust, name, version), command, read_rust, "{}/crate")


def fetch_go(package: str, folder: Path) -> None:
    output_of("go", "test", "-c", "-vet=off", "-o", folder / "test", package, cwd=folder)
    shutil.copytree(output_of("go", "list", "-f", "{{.Dir}}", package, cwd=folder), folder / "package")


def go(package: str) -> Job:
    command = f"{{}}/test -test.v -test.short > {RESULTS}"
    source = "go-" + package.replace("/", "-")
    return Job(f"go/{package}", source, partial(fetch_go, package), command, read_go, "{}/package")


CPYTHON = {
    "files": "os posix shutil tarfile pathlib tempfile fcntl mmap resource stat glob fileio posixpath pwd grp",
    "processes": "subprocess pty openpty popen signal",
    "sockets": "socket select selectors epoll",
    "asyncio": "asyncio",
    "multiprocessing": "multiprocessing_fork",
}
SUITES = {name: [cpython(module) for module in modules.split()] for name, modules in CPYTHON.items()} | {
    "python": [python("click", "8.1.7"), python("ptyprocess", "0.7.0")],
    "rust": [rust("walkdir", "2.5.0"), rust("filetime", "0.2.25")],
    "go": [go("os"), go("os/exec"), go("path/filepath")],
}
