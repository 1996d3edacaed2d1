#!/bin/sh
# The first process of a box. It mounts what systemd expects, and becomes systemd. The box shares the host's kernel,
# so it gets no way to load a module, set the clock or change a setting.
set -eu
umask 022

mkdir "$CGROUP/machine"
echo 0 >"$CGROUP/machine/cgroup.procs"
cd "$DIR/root"

mount -t tmpfs -o mode=755,size=256M run run
mount -t tmpfs tmp tmp
mount -t sysfs -o ro sysfs sys
# The product would manage an AMD GPU of the host's.
[ ! -d sys/class/drm ] || mount -t tmpfs drm sys/class/drm
mount -t proc proc proc
for settings in proc/sys proc/sysrq-trigger proc/irq proc/bus; do
	[ ! -e $settings ] || mount -o bind,ro $settings $settings
done
mkdir -m 700 run/box
cat /proc/sys/kernel/random/uuid >run/box/boot_id
mount -o bind,ro run/box/boot_id proc/sys/kernel/random/boot_id
# Before version 254, systemd gives a sandboxed service a new /proc, without what is mounted over this one.
daemon_mounts=run/systemd/system/sessiond.service.d/box.conf
mkdir -p "${daemon_mounts%/*}"
printf '%s\n' '[Service]' BindReadOnlyPaths=/run/box/boot_id:/proc/sys/kernel/random/boot_id >$daemon_mounts
# A user namespace may mount a proc only if one with nothing mounted over it is there already.
mkdir run/box/proc
mount -t proc proc run/box/proc

mount -t tmpfs -o mode=755 dev dev
mkdir dev/pts dev/shm
mount -t devpts -o newinstance,ptmxmode=666,mode=620,gid=5 pts dev/pts
cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty dev
mknod -m 666 dev/ptmx c 5 2
mknod -m 666 dev/fuse c 10 229
# shellcheck source=/dev/null
. "$DIR/box/$GPUS.sh"

pivot_root . mnt
hash -r
umount -l /mnt
exec env -i container=lab PATH=/usr/sbin:/usr/bin:/sbin:/bin unshare --cgroup sh -ec '
	mount -t cgroup2 cgroup2 /sys/fs/cgroup
	exec setpriv --bounding-set=-sys_module,-sys_time,-sys_rawio,-syslog,-audit_read,-mac_admin,-wake_alarm /sbin/init'
