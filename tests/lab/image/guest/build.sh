#!/bin/sh
# Makes a guest of a tree, as root. It leaves disk.img, vmlinuz and initrd.img in DIR.
set -eu

usage="usage: build.sh DIR TREE plain|selinux"
out=${1:?$usage} tree=${2:?$usage} flavour=${3:?$usage}
root=$out/root
trap 'rm -rf --one-file-system "$root"' EXIT

cp -a "$tree/root" "$root"
cp -r "$(dirname "$0")/." "$root/tmp"
echo "I: installing a kernel"
# The mounts end with the namespace.
# shellcheck disable=SC2016
unshare --mount --pid --fork sh -ec 'mount -t proc proc "$0/proc"; chroot "$0" sh /tmp/provision.sh "$1"' "$root" "$flavour"

cp "$root"/boot/vmlinuz-* "$out/vmlinuz"
cp "$root"/boot/initrd.img-* "$out/initrd.img"
echo "I: making the disk"
mke2fs -q -t ext4 -d "$root" "$out/disk.img" 4G
chmod a+r "$out/vmlinuz" "$out/initrd.img" "$out/disk.img"
