#!/bin/sh
# Runs inside a copy of the tree, and gives it a kernel with the stand-in driver.
set -eu
umask 022

packages="udev linux-image-amd64 initramfs-tools linux-headers-amd64 gcc libc6-dev make"
[ "$1" = plain ] || packages="$packages selinux-policy-default policycoreutils auditd"
mkdir -p /etc/initramfs-tools/conf.d
echo MODULES=list >/etc/initramfs-tools/conf.d/lab
printf '#!/bin/sh\nexit 101\n' | install /dev/stdin /usr/sbin/policy-rc.d
apt-get update -q
# shellcheck disable=SC2086 # one word for each package
DEBIAN_FRONTEND=noninteractive INITRD=No apt-get install -q -y --no-install-recommends $packages
apt-get clean

kernel=$(ls /lib/modules)
make -s -C "/lib/modules/$kernel/build" M=/tmp/src modules
install -D -t "/lib/modules/$kernel/extra" /tmp/src/*.ko
depmod "$kernel"
printf '%s\n' virtio_pci virtio_blk ext4 crc32c_generic >>/etc/initramfs-tools/modules
update-initramfs -c -k "$kernel"

cp -r --no-preserve=mode,ownership /tmp/files/. /
chmod 755 /usr/local/sbin/standin-gpus
# Slurm cannot resolve even 127.0.0.1 until the network is up.
systemctl enable systemd-networkd systemd-networkd-wait-online standin-gpus
rm -rf /tmp/* /usr/src/* /usr/sbin/policy-rc.d /var/lib/apt/lists/*
[ "$1" = plain ] || setfiles -m -F -e /proc /etc/selinux/default/contexts/files/file_contexts /
