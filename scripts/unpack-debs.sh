#!/usr/bin/env bash
# Unpacks packages of another architecture from this machine's apt sources, and leaves apt's and dpkg's state alone.
# Usage: unpack-debs.sh ARCHITECTURE FOLDER [PACKAGE...] [-- PACKAGE...]
# Those before -- come with their dependencies. Exits with 77 if the sources do not offer the architecture.
set -euo pipefail
architecture=$1
mkdir -p "$2"
folder=$(cd "$2" && pwd)
shift 2
state=$(mktemp -d)
trap 'rm -rf "$state"' EXIT
mkdir -p "$state"/{lists,archives}/partial
touch "$state/status"
# These hooks refresh caches of the machine's own.
printf '#clear APT::Update::%s;\n' Pre-Invoke Post-Invoke Post-Invoke-Success >"$state/apt.conf"

private_apt() {
    apt-get -qq -c "$state/apt.conf" \
        -o "APT::Architecture=$architecture" -o "APT::Architectures=$architecture" -o "Dir::Cache=$state" \
        -o "Dir::State=$state" -o "Dir::State::status=$state/status" -o "APT::Sandbox::User=$(id -un)" \
        -o Dir::Cache::pkgcache=pkgcache.bin -o Acquire::Languages=none -o Debug::NoLocking=true "$@" >&2
}

whole=()
while (($# > 0)) && [[ $1 != -- ]]; do
    whole+=("$1")
    shift
done
if ! command -v apt-get >/dev/null || ! private_apt update; then
    echo "unpack-debs: apt offers no $architecture packages here" >&2
    exit 77
fi
cd "$state/archives"
private_apt install --yes --download-only --no-install-recommends "${whole[@]}"
(($# < 2)) || private_apt download "${@:2}"
for package in *.deb; do
    dpkg-deb --extract "$package" "$folder"
done
# An absolute link would lead to this machine's own files.
find "$folder" -type l -lname '/*' -print0 | while IFS= read -r -d '' link; do
    ln -sfnr "$folder$(readlink "$link")" "$link"
done
[[ -e $folder/lib ]] || ln -s usr/lib "$folder/lib"
