"""The source builds without a warning for the oldest glibc, for musl and for arm64."""

import os
import platform
import re
import runpy
import shutil
import subprocess

import pytest

from support.runner import BUILD, REPOSITORY, unavailable

pytestmark = [pytest.mark.timeout(1500), pytest.mark.xdist_group("compilers")]
UNAVAILABLE = 77
AUDIT_ARCH_AARCH64, AUDIT_ARCH_X86_64 = 0xC00000B7, 0xC000003E


def make_for(target, *goals):
    build = BUILD / f"portable-{target}"
    flags = ["--keep-going", "--jobs=2", "CFLAGS=-O0 -pipe -Werror"]
    argv = ["nice", REPOSITORY / "scripts/make-for.sh", target, build, *flags]
    goals = [goal.format(build=build.resolve()) for goal in goals]
    made = subprocess.run([*argv, *goals], env=os.environ | {"MAKEFLAGS": ""}, capture_output=True, text=True)
    if made.returncode == UNAVAILABLE:
        unavailable(made.stderr.strip())
    assert made.returncode == 0, f"src/base/compat.h is the place for what {target} lacks:\n{made.stderr[-6000:]}"
    return build


def programs_of(build):
    return [build / "bin/cordon", build / "lib/libcordon.so.0", *(build / "libexec/cordon").iterdir()]


def readelf(*arguments):
    return subprocess.check_output(["readelf", "--wide", *arguments], text=True)


def test_it_links_against_glibc_2_28():
    build = make_for("manylinux", "programs")
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", readelf("--version-info", *programs_of(build))))) <= 28
    assert subprocess.check_output([build / "bin/cordon", "--version"], env={"LD_LIBRARY_PATH": build / "sysroot/lib"})


def test_it_links_against_musl():
    build = make_for("musl", "programs")
    assert "ld-musl" in readelf("--program-headers", build / "bin/cordon")
    assert "GLIBC" not in readelf("--version-info", *programs_of(build))


def test_it_compiles_for_arm64_with_filters_for_arm64():
    if platform.machine() == "aarch64":
        pytest.skip("the usual build is for arm64")
    build = make_for("arm64", "syntax", "{build}/libexec/cordon/cordon-init")
    assert "AArch64" in readelf("--file-header", build / "libexec/cordon/cordon-init")
    for name in ["filter.inc", "proxy_filter.inc"]:
        argv = ["aarch64-linux-gnu-gcc", "-E", "-x", "c", build / "generated" / name]
        program = subprocess.run(argv, capture_output=True, text=True, check=True).stdout
        assert f" {AUDIT_ARCH_AARCH64}U" in program and f" {AUDIT_ARCH_X86_64}U" not in program


def test_the_wheel_bundles_every_library_that_is_loaded_on_demand():
    sources = "".join(path.read_text() for path in (REPOSITORY / "src").rglob("*.c"))
    loaded = set(re.findall(r'"(lib[\w-]+)\.so\.\d', sources)) - {"libcurl-gnutls", "libsystemd"}
    bundled = runpy.run_path(REPOSITORY / "scripts/bundle.py")["LOADED_ON_DEMAND"]
    assert loaded == {name.split(".")[0] for name in bundled}


# The program that is asked about a package, the command that installs, and json-c's name.
MANAGERS = {
    "dnf": ("rpm", "dnf install --assumeyes", "json-c-devel"),
    "pacman": ("pacman", "pacman --sync --needed --noconfirm", "json-c"),
    "apk": ("apk", "apk add", "json-c-dev"),
}
STAND_IN = """#!/bin/sh
case "$1" in --query|--deptest|info) for last; do :; done; [ "$last" != "$MISSING" ]; exit ;; esac
echo "${0##*/} $*"
exit "$STATUS"
"""


@pytest.mark.parametrize("manager", MANAGERS)
def test_install_deps_asks_a_stand_in_for_just_what_is_missing(tmp_path, manager):
    query, command, package = MANAGERS[manager]
    for name, text in {manager: STAND_IN, query: STAND_IN, "sudo": '#!/bin/sh\nexec "$@"\n'}.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    for name in ["bash", "dirname"]:
        (tmp_path / name).symlink_to(shutil.which(name))

    def install(missing, *groups, status=0):
        env = {"PATH": tmp_path, "MISSING": missing, "STATUS": str(status)}
        return subprocess.run(
            [REPOSITORY / "scripts/install-deps.sh", *groups], env=env, capture_output=True, text=True
        )

    done, idle, other = install(package), install("nothing", "demo"), install("nothing", "cgroup2")
    assert (done.returncode, done.stdout) == (0, f"{command} {package}\n")
    assert (idle.returncode, idle.stdout, idle.stderr) == (0, "", "")
    assert other.stdout == "" and "by their Debian names: qemu-system-x86" in other.stderr
    assert install(package, status=1).returncode == 1
