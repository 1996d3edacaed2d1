#!/bin/sh
# Builds the lab guest into DIR, as root: disk.img, vmlinuz and initrd.img.
# Root and the lab's users accept the key in DIR/key.pub.
set -eu

suite=${1:?usage: build.sh SUITE DIR}
out=${2:?usage: build.sh SUITE DIR}
recipe=$(dirname "$0")
root=$out/root
trap 'rm -rf --one-file-system "$root"' EXIT

packages="systemd-sysv udev dbus dbus-broker dbus-user-session libpam-systemd login kmod procps iproute2 lsof tzdata
	linux-image-amd64 initramfs-tools linux-headers-amd64 gcc libc6-dev make
	openssh-server openssh-client rsync xauth sudo cron at tmux screen libnss-extrausers
	slurmd slurmctld slurm-client munge libpam-slurm-adopt podman crun uidmap"

# The hooks are quoted for mmdebstrap, which passes the new root as $1.
# shellcheck disable=SC2016
mmdebstrap --mode=root --variant=apt --include="$packages" \
	--dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
	--essential-hook='mkdir -p "$1/etc/initramfs-tools/conf.d"' \
	--essential-hook='echo MODULES=list >"$1/etc/initramfs-tools/conf.d/lab"' \
	--customize-hook="copy-in '$recipe/files' '$recipe/src' '$recipe/provision.sh' '$out/key.pub' /tmp" \
	--customize-hook='chroot "$1" sh /tmp/provision.sh' \
	"$suite" "$root"

cp "$root"/boot/vmlinuz-* "$out/vmlinuz"
cp "$root"/boot/initrd.img-* "$out/initrd.img"
mke2fs -q -t ext4 -d "$root" "$out/disk.img" 4G
chmod a+r "$out/vmlinuz" "$out/initrd.img" "$out/disk.img"
