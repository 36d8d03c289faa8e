#!/bin/busybox sh
# shellcheck shell=sh
# The guest's first process.
export PATH=/usr/local/bin:/usr/bin

# pivot_root cannot leave an initramfs, so the guest moves to a tmpfs.
if [ ! -e /moved ]; then
    busybox mkdir /new
    busybox mount -t tmpfs -o mode=755 root /new
    busybox cp -a /bin /etc /init /lib /lib64 /proc /run /sys /tmp /usr /dev /new
    busybox touch /new/moved
    exec busybox switch_root /new /init
fi

/usr/bin/busybox --install -s /usr/bin
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
mount -t cgroup2 -o nsdelegate cgroup2 /sys/fs/cgroup
chmod 1777 /tmp
printf 'root:x:0:0::/root:/bin/sh\nuser:x:1000:1000::/home/user:/bin/sh\n' >/etc/passwd
printf 'root:x:0:\nuser:x:1000:\n' >/etc/group
mkdir -p /root /home/user /work
chown -R user:user /home/user /work
echo "Linux $(uname -r)"

[ ! -x /bin/walls ] || walls
checks without_systemd
if [ -x /lib/systemd/systemd ]; then
    export SYSTEMD_UNIT_PATH=/etc/systemd/system
    echo 0123456789abcdef0123456789abcdef >/etc/machine-id
    echo ID=test >/etc/os-release
    exec /lib/systemd/systemd --unit=checks.service --show-status=no --log-target=console --log-level=err
fi
echo finished
poweroff -f
