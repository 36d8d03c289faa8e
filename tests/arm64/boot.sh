#!/usr/bin/env bash
# Boots Debian's arm64 kernel under qemu, and runs walls.sh and the checks of tests/cgroup2 there. Usage: boot.sh BUILD
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
build=$(cd "$1" && pwd)
guest=$build/guest
root=$build/root

# Unpacked, never installed. CORDON_KERNEL names another image.
if ! compgen -G "$guest/boot/vmlinuz-*" >/dev/null; then
    "$here/../../scripts/unpack-debs.sh" arm64 "$guest" busybox-static linux-image-cloud-arm64
fi
kernel=${CORDON_KERNEL:-$(compgen -G "$guest/boot/vmlinuz-*" | tail -n 1)}

rm -rf "$root"
mkdir -p "$root"/{usr/{bin,lib,lib64,local},etc,dev,proc,sys,run,tmp}
ln -s usr/bin usr/lib usr/lib64 "$root"
install "$(find "$guest" -type f -path '*/bin/busybox' | head -n 1)" "$root/bin/busybox"
install -D "$build/bin/cordon" "$root/usr/local/bin/cordon"
install -D -t "$root/usr/local/libexec/cordon" "$build"/libexec/cordon/*
find "$build"/sysroot/{,usr/}lib/aarch64-linux-gnu/ -maxdepth 1 -regex '.*\.so\.[0-9]+' -exec cp -L -t "$root/usr/lib" {} +
for program in calls setuid_modes; do
    aarch64-linux-gnu-gcc -D_GNU_SOURCE -static "$here/../programs/$program.c" -o "$root/bin/$program"
done
install "$here/../cgroup2/init.sh" "$root/init"
install "$here/../cgroup2/checks.sh" "$root/bin/checks"
install "$here/walls.sh" "$root/bin/walls"
(cd "$root" && find . | cpio --quiet --create --format=newc --owner=0:0) >"$build/initramfs"

timeout --foreground 900 qemu-system-aarch64 -machine virt -cpu cortex-a72 -accel tcg -smp 1 -m 1024 -nodefaults \
    -nic none -display none -no-reboot -serial stdio -kernel "$kernel" -initrd "$build/initramfs" \
    -append 'console=ttyAMA0 loglevel=1 panic=-1 cgroup_no_v1=all mitigations=off' </dev/null | tee "$build/log"

passed=$(grep -c '^ok ' "$build/log" || true)
failed=$(grep -c '^FAILED ' "$build/log" || true)
grep -q '^finished' "$build/log" || failed=$((failed + 1))
echo "$passed passed, $failed failed"
((failed == 0))
