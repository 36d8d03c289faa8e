#!/usr/bin/env bash
# Runs make for another C library or architecture. Usage: make-for.sh TARGET BUILD [ARGUMENT...]
#   manylinux  glibc 2.28 and conda-forge's libraries, which run on it
#   musl       musl with this machine's other libraries: it all links, but only the static cordon-init can run
#   arm64      Debian's arm64 packages
# What is downloaded is unpacked in BUILD/sysroot, never installed. Exits with 77 if this machine lacks the means.
set -euo pipefail
cd "$(dirname "$0")/.."
target=$1
mkdir -p "$2"
build=$(cd "$2" && pwd)
sysroot=$build/sysroot
shift 2

unavailable() {
    echo "make-for: $*" >&2
    exit 77
}

need() {
    command -v "$1" >/dev/null || unavailable "$1 is missing; $2"
}

# The arguments tell one state of the sysroot from another. If they have changed, it is emptied.
is_prepared() {
    [[ -f $sysroot/prepared && $(<"$sysroot/prepared") == "$*" ]] && return
    rm -rf "$sysroot"
    return 1
}

manylinux() {
    local machine packages
    machine=$(uname -m)
    # libarchive's other variant links a library that is under the GPL.
    packages=("sysroot_linux-${machine/x86_64/64}=2.28" json-c libcurl libmicrohttpd openssl zlib libseccomp
        'libarchive=*=lgpl*' libgit2 libidn2 yaml patchelf "libgcc-devel_linux-${machine/x86_64/64}")
    if ! is_prepared "${packages[@]}"; then
        need micromamba "it fetches glibc 2.28 from conda-forge"
        CONDA_OVERRIDE_GLIBC=2.28 micromamba create --quiet --yes --prefix "$sysroot" --override-channels \
            --channel conda-forge "${packages[@]}" >&2
        # GNU libiconv comes along, and its header would hide glibc's.
        rm -f "$sysroot/include/iconv.h"
        echo "${packages[*]}" >"$sysroot/prepared"
    fi
    local libc=$sysroot/$machine-conda-linux-gnu/sysroot
    # This machine's libgcc_eh.a, which cordon-init links, may need a later glibc.
    local libgcc=("$sysroot"/lib/gcc/*/*)
    # Without -B and -L, Debian's gcc takes the start files and libc from this machine, whatever the sysroot.
    variables=("CC=gcc --sysroot=$libc -B$libc/usr/lib64 -L$libc/usr/lib64 -L$libc/lib64 -isystem $sysroot/include \
        -L${libgcc[0]} -L$sysroot/lib -Wl,-rpath-link,$sysroot/lib:$libc/lib64"
        "EMULATOR=env LD_LIBRARY_PATH=$sysroot/lib")
}

musl() {
    need musl-gcc "scripts/install-deps.sh test installs it"
    local name folder triplet libraries
    triplet=$(gcc -print-multiarch)
    libraries=$(dirname "$(gcc -print-file-name=libjson-c.so)")
    rm -rf "$sysroot"
    mkdir -p "$sysroot"/{include/sys,multiarch/sys,lib}
    # Named one by one, so that no header of glibc's is found. Alpine has sys/queue.h in bsd-compat-headers.
    for name in linux asm asm-generic sys/queue.h json-c curl openssl {microhttpd,zlib,zconf,yaml,archive{,_entry}}.h; do
        for folder in include:/usr/include "multiarch:/usr/include/$triplet"; do
            [[ ! -e ${folder#*:}/$name ]] || ln -s "${folder#*:}/$name" "$sysroot/${folder%:*}/$name"
        done
    done
    ln -s "$libraries"/lib{json-c,curl,microhttpd,ssl,crypto,z,archive}.so "$sysroot/lib"
    variables=("CC=musl-gcc -isystem $sysroot/include -isystem $sysroot/multiarch" FILTER_CC=gcc
        "LDFLAGS=-L$sysroot/lib -Wl,--allow-shlib-undefined")
}

arm64() {
    need aarch64-linux-gnu-gcc "scripts/install-deps.sh test installs it"
    need qemu-aarch64 "scripts/install-deps.sh test installs it"
    local packages=(libc6-dev libjson-c-dev libcurl4-openssl-dev libmicrohttpd12 libssl-dev zlib1g-dev libseccomp-dev
        libarchive13 libyaml-0-2)
    if ! is_prepared "${packages[@]}"; then
        scripts/unpack-debs.sh arm64 "$sysroot" "${packages[@]}" -- libmicrohttpd-dev libarchive-dev libyaml-dev
        echo "${packages[*]}" >"$sysroot/prepared"
    fi
    variables=("CC=aarch64-linux-gnu-gcc --sysroot=$sysroot" "EMULATOR=qemu-aarch64 -L $sysroot")
}

case $target in
manylinux | musl | arm64) "$target" ;;
*)
    echo "make-for: unknown target '$target'; the targets are manylinux, musl and arm64" >&2
    exit 2
    ;;
esac
exec make --silent --no-print-directory "BUILD=$build" "${variables[@]}" "$@"
