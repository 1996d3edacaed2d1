#!/bin/sh
# Runs inside the new guest's root, and turns it into a one-node Slurm GPU server.
set -eu
umask 022

kernel=$(ls /lib/modules)
make -s -C "/lib/modules/$kernel/build" M=/tmp/src modules
install -D -t "/lib/modules/$kernel/extra" /tmp/src/*.ko
depmod "$kernel"
for tool in try-open hold; do
	# Static, so that it can be a container's only file.
	gcc -static -O2 -o "/usr/local/bin/$tool" "/tmp/src/$tool.c"
done

printf '%s\n' virtio_pci virtio_blk ext4 crc32c_generic >>/etc/initramfs-tools/modules
update-initramfs -u

cp -r --no-preserve=mode,ownership /tmp/files/. /
chmod 755 /usr/local/sbin/standin-gpus
echo lab >/etc/hostname
echo '127.0.0.1 localhost lab' >/etc/hosts
: >/etc/motd
[ -e /etc/default/locale ] || echo LANG=C.UTF-8 >/etc/default/locale
rm -f /etc/update-motd.d/*

for user in alice bob carol admin; do
	useradd --create-home --shell /bin/bash "$user"
	echo "$user:lab" | chpasswd --crypt-method SHA256
done

# dana and her group are known only through NSS, as LDAP accounts are.
sed -i -E 's/^(passwd|group|shadow):.*/& extrausers/' /etc/nsswitch.conf
echo 'dana:x:5000:5000::/home/dana:/bin/bash' >/var/lib/extrausers/passwd
echo 'dana:*:19000::::::' >/var/lib/extrausers/shadow
printf '%s\n' 'dana:x:5000:' 'directory-admins:x:5001:dana' >/var/lib/extrausers/group
install -d -o 5000 -g 5000 /home/dana

install -m 644 /tmp/key.pub /etc/ssh/lab_keys
install -d -o slurm -g slurm /var/spool/slurmctld
install -d /var/spool/slurmd

# Slurm cannot resolve even 127.0.0.1 until the network is up.
systemctl enable systemd-networkd systemd-networkd-wait-online standin-gpus munge slurmctld slurmd
systemctl disable dbus-broker
systemctl --global disable dbus-broker
# Each of these costs seconds of emulated time, and no test needs them.
systemctl mask apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer e2scrub_all.timer \
	e2scrub_reap.service fstrim.timer getty-static.service \
	podman.service podman.socket podman-auto-update.service podman-auto-update.timer \
	podman-restart.service podman-clean-transient.service
rm -rf /tmp/* /usr/src/*
