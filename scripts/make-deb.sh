#!/usr/bin/env bash
# Turns an installation under ROOT/usr into FOLDER/cordon_VERSION_ARCHITECTURE.deb. Usage: make-deb.sh ROOT VERSION FOLDER
set -euo pipefail
umask 022
root=$(realpath "$1") version=$2 folder=$(realpath "$3")
programs=("$root"/usr/bin/cordon "$root"/usr/lib/libcordon.so.* "$root"/usr/libexec/cordon/*)

strip --strip-unneeded "${programs[@]}"
strip --strip-debug "$root/usr/lib/libcordon.a"
gzip -9n "$root"/usr/share/man/man1/*.1
mv "$root/usr/share/zsh/site-functions" "$root/usr/share/zsh/vendor-completions"
mv "$root/usr/share/doc/cordon/LICENSE" "$root/usr/share/doc/cordon/copyright"
ln -s copyright "$root/usr/share/doc/cordon/LICENSE"

# dpkg-shlibdeps wants to be in a source package.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir "$scratch/debian" "$root/DEBIAN"
touch "$scratch/debian/control"
depends=$(cd "$scratch" && dpkg-shlibdeps -O --warnings=0 "${programs[@]}")

# libgit2 and libyaml are loaded only when needed, so no program names them.
package_of() {
    dpkg-query --search "*/$(basename "$(realpath "$(cc -print-file-name="$1")")")" | sed 's/:.*//;q'
}

echo 'activate-noawait ldconfig' >"$root/DEBIAN/triggers"
cat >"$root/DEBIAN/control" <<EOF
Package: cordon
Version: $version
Architecture: $(dpkg --print-architecture)
Maintainer: ${DEB_MAINTAINER:-cordon maintainers <cordon@example.com>}
Installed-Size: $(du -sk "$root/usr" | cut -f1)
Depends: ${depends#shlibs:Depends=}
Recommends: ca-certificates, $(package_of libgit2.so), $(package_of libyaml.so)
Section: devel
Priority: optional
Description: sandbox for commands that nobody has vetted
 cordon runs a build or a test so that it can do its job and nothing else.
 This package has the command, the C library and its header.
EOF
dpkg-deb --root-owner-group --build "$root" "$folder"
