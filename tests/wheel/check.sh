#!/usr/bin/env bash
# Checks the manylinux wheel with auditwheel, then runs job.sh in a root that has only glibc 2.28, busybox and a
# Python, with no network. Usage: check.sh WHEEL MANYLINUX_BUILD
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
wheel=$(realpath "$1")
build=$(cd "$2" && pwd)
tools=$build/tools
root=$build/root
if [[ $EUID != 0 ]]; then
    echo "the check of the wheel needs root, to make its root file system" >&2
    exit 1
fi

if [[ ! -x $tools/bin/auditwheel ]]; then
    CONDA_OVERRIDE_GLIBC=2.28 micromamba create --quiet --yes --prefix "$tools" --override-channels \
        --channel conda-forge python=3.10 pip
    "$tools/bin/python" -m pip install --quiet --root-user-action=ignore auditwheel
fi
verdict=$("$tools/bin/auditwheel" show "$wheel" | tr -s ' \n' ' ')
echo "$verdict"
# A manylinux tag says that no other library is needed. The tag's number is too high, because auditwheel counts the
# versions that ICU takes from the bundled libstdc++ as the system's, so glibc's own versions are checked instead.
newest=$(grep -oE 'GLIBC_2\.[0-9]+' <<<"$verdict" | cut -d. -f2 | sort -n | tail -n 1)
if [[ $verdict != *'following platform tag: "manylinux_'* ]] || ((newest > 28)); then
    echo "the wheel needs more than glibc 2.28" >&2
    exit 1
fi

rm -rf "$root"
mkdir -p "$root"/{usr/{bin,lib64,local},etc/pki/tls/certs,dev,proc,sys,tmp,run,old,root,home/user,opt}
ln -s usr/bin usr/lib64 "$root"
ln -s usr/lib64 "$root/lib"
cp -L "$build"/sysroot/*/sysroot/lib64/{ld-linux*,lib{c,m,dl,rt,pthread,resolv,util,nss_files}.so.?} "$root/usr/lib64"
install "$(command -v busybox)" "$here/job.sh" "$here/../../scripts/demo_server.py" "$root/usr/bin"
cp "$wheel" "$root/opt"
# The mock's certificate is the only CA, at the path that Fedora uses.
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=api.test \
    -addext subjectAltName=DNS:api.test -keyout "$root/root/key.pem" -out "$root/etc/pki/tls/certs/ca-bundle.crt" 2>/dev/null

# shellcheck disable=SC2016
env -i "PATH=$PATH" unshare --mount --net --pid --fork --kill-child sh -ec '
    mount --bind "$1" "$1"
    cd "$1"
    mount --bind -o ro "$2" usr/local
    mount --rbind /dev dev
    mount -t proc proc proc
    mount -t sysfs -o ro sys sys
    pivot_root . old
    /usr/bin/busybox umount -l /old
    exec /usr/bin/busybox sh /usr/bin/job.sh' sh "$root" "$tools"
