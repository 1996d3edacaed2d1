#!/bin/sh
# Runs inside the new tree, and turns it into a one-node Slurm GPU server.
set -eu
umask 022

cp -r --no-preserve=mode,ownership /tmp/files/. /
echo lab >/etc/hostname
echo '127.0.0.1 localhost lab' >/etc/hosts
: >/etc/motd
[ -e /etc/default/locale ] || echo LANG=C.UTF-8 >/etc/default/locale
rm -f /etc/update-motd.d/*

for user in alice bob carol admin; do
	useradd --create-home --shell /bin/bash "$user"
	echo "$user:lab" | chpasswd --crypt-method SHA256
done

# dana and her group are known only through NSS, as LDAP accounts are. The tests of SSSD turn it on for themselves.
sed -i -E 's/ sss\b//; s/^(passwd|group|shadow):.*/& extrausers/' /etc/nsswitch.conf
[ ! -e /usr/share/pam-configs/sss ] || DEBIAN_FRONTEND=noninteractive pam-auth-update --package --remove sss
echo 'dana:x:5000:5000::/home/dana:/bin/bash' >/var/lib/extrausers/passwd
echo 'dana:*:19000::::::' >/var/lib/extrausers/shadow
printf '%s\n' 'dana:x:5000:' 'directory-admins:x:5001:dana' >/var/lib/extrausers/group
install -d -o 5000 -g 5000 /home/dana

install -m 644 /tmp/key.pub /etc/ssh/lab_keys
install -d -o slurm -g slurm /var/spool/slurmctld
install -d /var/spool/slurmd

systemctl enable munge slurmctld slurmd
rm -f /etc/systemd/system/*.wants/sssd* /etc/systemd/system/*.wants/slapd* /etc/rc?.d/S*slapd /etc/rc?.d/S*sssd \
	/etc/systemd/system/dbus.service /etc/systemd/user/dbus.service # dbus-broker's
# Each of these costs seconds of emulated time, and no test needs them.
systemctl mask apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer e2scrub_all.timer \
	e2scrub_reap.service fstrim.timer getty-static.service console-getty.service \
	podman.service podman.socket podman-auto-update.service podman-auto-update.timer \
	podman-restart.service podman-clean-transient.service
rm -rf /tmp/*
