"""Builds the C parts and puts them in the wheel."""

import os
import platform
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class NativeParts(BuildHookInterface):  # type: ignore[misc]
    def compile(self) -> Path:
        if prebuilt := os.environ.get("CORDON_PREBUILT"):
            return Path(prebuilt).resolve()
        build = os.environ.get("CORDON_BUILD", "build")
        argv = ["make", "--silent", f"--jobs={len(os.sched_getaffinity(0))}", f"BUILD={build}", "all"]
        if not shutil.which("make") or subprocess.run(argv, cwd=self.root, check=False).returncode != 0:
            raise SystemExit("cordon: the build failed; scripts/install-deps.sh installs the compiler and headers")
        return Path(self.root, build)

    def stripped(self, program: Path) -> str:
        copy = Path(tempfile.mkdtemp(dir=self.scratch.name), program.name)
        subprocess.run(["strip", "--strip-debug", "-o", copy, program], check=True)
        copy.chmod(0o755)
        return str(copy)

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.scratch = tempfile.TemporaryDirectory(prefix="cordon-wheel-")
        build_data["pure_python"] = False
        if bundle := os.environ.get("CORDON_BUNDLE"):
            self.add_bundle(Path(bundle).resolve(), build_data)
        else:
            self.add_build(self.compile(), version, build_data)

    def add_bundle(self, bundle: Path, build_data: dict[str, Any]) -> None:
        """The output of scripts/bundle.py. It lands whole under the prefix, so that its relative paths hold."""
        build_data["tag"] = f"py3-none-manylinux_2_28_{platform.machine()}"
        for path in sorted(bundle.rglob("*")):
            if path.is_file():
                build_data["shared_data"][str(path)] = str(path.relative_to(bundle))

    def add_build(self, build: Path, version: str, build_data: dict[str, Any]) -> None:
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data["shared_scripts"][self.stripped(build / "bin/cordon")] = "cordon"
        in_package = {} if version == "editable" else build_data["force_include"]
        in_package[self.stripped(build / "lib/libcordon.so.0")] = "cordon/lib/libcordon.so.0"
        # The command and the library each look beside themselves, and the way from one to the other varies.
        for helper in sorted((build / "libexec/cordon").iterdir()):
            in_package[self.stripped(helper)] = f"cordon/libexec/cordon/{helper.name}"
            build_data["shared_data"][self.stripped(helper)] = f"libexec/cordon/{helper.name}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()
