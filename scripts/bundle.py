"""Makes a self-contained installation out of a manylinux build. Usage: bundle.py BUILD OUTPUT

auditwheel's own repair sees no library that is loaded with dlopen, and puts a Python script before each program.
"""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

# As BUNDLED_PREFIX in the Makefile.
PREFIX = "cordon-"
# libsystemd is left out: it is used only where systemd runs, and must match it. Wasmtime comes with the wasm extra.
LOADED_ON_DEMAND = [
    *["libcurl.so.4", "libarchive.so.13", "libidn2.so.0", "libgit2.so", "libz.so.1", "libcrypto.so.3"],
    "libyaml-0.so.2",
]
GLIBC = re.compile(r"(libc|libm|libdl|librt|libpthread|libresolv|libutil)\.so\.\d+|ld-linux.*")
NOWHERE = b"/nonexistent"
NOTICE = """\
cordon is under the MIT licence. The libraries in lib/cordon whose names start with "cordon-" are the packages below,
as built by conda-forge, whose recipes name the exact sources and patches. Only their file names, search paths and
debugging symbols were changed. Each is a shared library that you may replace with a build of your own.
cordon-init is linked statically with glibc, from the package sysroot; cordon's source lets you link it again.
The licence texts are in the folders beside this file. Where there is a choice, the LGPL is taken.

"""


class Bundle:
    def __init__(self, sysroot: Path, output: Path) -> None:
        self.sysroot, self.output = sysroot, output
        self.sources: set[str] = set()

    def patchelf(self, *arguments: str | Path) -> str:
        return subprocess.check_output([self.sysroot / "bin/patchelf", *arguments], text=True).strip()

    def copy(self, source: Path, name: str) -> Path:
        copy = self.output / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(["strip", "--strip-unneeded", "-o", copy, source], check=True)
        copy.chmod(0o755)
        return copy

    def link_to_bundled(self, file: Path) -> None:
        needed = [name for name in self.patchelf("--print-needed", file).split() if not GLIBC.fullmatch(name)]
        for name in needed:
            self.patchelf("--replace-needed", name, self.add_library(name), file)
        if file.parent == self.output / "lib/cordon":
            self.patchelf("--set-rpath", "$ORIGIN", file)
        elif needed:
            up = "../" * len(file.parent.relative_to(self.output).parts)
            self.patchelf("--set-rpath", f"$ORIGIN/{up}lib/cordon", file)

    def forget_sysroot(self, file: Path) -> None:
        """OpenSSL and others would read settings, modules and CAs there, and on another machine anyone may own it."""
        old = bytes(self.sysroot)
        if len(old) < len(NOWHERE):
            raise SystemExit(f"bundle: the path {self.sysroot} is too short to replace; choose a longer BUILD")
        file.write_bytes(file.read_bytes().replace(old, NOWHERE.ljust(len(old), b"/")))

    def add_library(self, name: str) -> str:
        source = (self.sysroot / "lib" / name).resolve(strict=True)
        bundled = PREFIX + self.patchelf("--print-soname", source)
        if (relative := str(source.relative_to(self.sysroot))) not in self.sources:
            self.sources.add(relative)
            copy = self.copy(source, f"lib/cordon/{bundled}")
            self.forget_sysroot(copy)
            self.patchelf("--set-soname", bundled, copy)
            self.link_to_bundled(copy)
        return bundled

    def add_licence(self, package: dict[str, Any], folder: Path) -> None:
        own = Path(package["extracted_package_dir"], "info/licenses")
        if own.is_dir():
            shutil.copytree(own, folder)
        for name in package["files"]:
            if name.startswith("share/licenses/"):
                folder.mkdir(exist_ok=True)
                shutil.copy(self.sysroot / name, folder)
        if not folder.is_dir():
            raise SystemExit(f"bundle: found no licence text for {package['name']}; remove {self.sysroot} and retry")

    def add_licences(self) -> None:
        folder = self.output / "share/doc/cordon/licenses"
        folder.mkdir(parents=True)
        notice = NOTICE
        for record in sorted((self.sysroot / "conda-meta").glob("*.json")):
            package = json.loads(record.read_text())
            is_glibc = package["name"].startswith("sysroot_")
            if not is_glibc and self.sources.isdisjoint(package["files"]):
                continue
            choices = package["license"].split(" OR ")
            if not is_glibc and all(re.match("A?GPL", each) and " WITH " not in each for each in choices):
                raise SystemExit(f"bundle: {package['name']} is under {package['license']}, which would bind cordon")
            self.add_licence(package, folder / package["name"])
            notice += f"{package['name']} {package['version']} {package['build']}: {package['license']}\n"
        (folder / "NOTICE").write_text(notice)


def main(build: Path, output: Path) -> None:
    shutil.rmtree(output, ignore_errors=True)
    bundle = Bundle(build / "sysroot", output)
    bundle.link_to_bundled(bundle.copy(build / "lib/libcordon.so.0", "lib/cordon/libcordon.so.0"))
    for program in [build / "bin/cordon", *sorted((build / "libexec/cordon").iterdir())]:
        copy = bundle.copy(program, str(program.relative_to(build)))
        if program.name != "cordon-init":
            bundle.link_to_bundled(copy)
    for name in LOADED_ON_DEMAND:
        bundle.add_library(name)
    bundle.add_licences()


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
