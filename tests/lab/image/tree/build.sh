#!/bin/sh
# Builds a Debian tree in DIR/root, as root. Root and the lab's users accept the key in DIR/key.pub.
# A small tree has only what the main job needs, so that it can be carried to another machine.
set -eu

usage="usage: build.sh DIR SUITE small|full"
out=${1:?$usage} suite=${2:?$usage} size=${3:?$usage}
recipe=$(dirname "$0")

packages="systemd-sysv dbus dbus-user-session libpam-systemd login mount procps iproute2 openssh-server
	libnss-extrausers slurmd slurmctld slurm-client munge"
[ "$size" = small ] || packages="$packages apt dbus-broker kmod lsof tzdata openssh-client rsync xauth sudo cron at tmux screen
	libpam-slurm-adopt libpam-slurm podman crun uidmap rpm slapd ldap-utils"
case $size-$suite in
full-bookworm | full-trixie) packages="$packages sssd-ldap libnss-sss libpam-sss" ;; # forky has none
esac

# The hooks are quoted for mmdebstrap, which passes the new root as $1.
# shellcheck disable=SC2016
set -- --customize-hook="copy-in '$recipe/files' '$recipe/provision.sh' '$out/key.pub' /tmp" \
	--customize-hook='chroot "$1" sh /tmp/provision.sh'
if [ "$suite" = bullseye ]; then
	# The product is built against this tree's C library, which is older than any that it can be built on.
	packages="$packages libc6-dev libpam0g-dev"
	# Its installer merges /usr, as later suites do by themselves.
	# shellcheck disable=SC2016
	set -- --setup-hook='for d in bin sbin lib lib64; do mkdir -p "$1/usr/$d"; ln -s "usr/$d" "$1"; done' "$@"
	# Its security updates have left the mirrors.
	# shellcheck disable=SC2016
	set -- --setup-hook='sed -i /security/d "$1/etc/apt/sources.list"' "$@"
fi
# Signatures are checked but not their age, so that a retired suite or a snapshot of a mirror will do.
mmdebstrap --mode=root --variant=essential --include="$packages" \
	--aptopt='Acquire::Check-Valid-Until false' --dpkgopt=force-unsafe-io \
	--dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' "$@" "$suite" "$out/root"

# Links to libraries are absolute, and would lead a linker on the host to the host's own.
# shellcheck disable=SC2016
[ "$suite" != bullseye ] || find "$out/root/usr/lib64" "$out/root/usr/lib/x86_64-linux-gnu" -maxdepth 1 -lname '/*' \
	-exec sh -c 'ln -sfnr "$0$(readlink "$1")" "$1"' "$out/root" {} ';'

# Static, so that each can be a container's only file.
cc -static -O2 -o "$out/root/usr/local/bin/hold" "$recipe/src/hold.c"
cc -static -O2 -o "$out/root/usr/local/bin/try-open" "$recipe/src/try-open.c"
cc -shared -fPIC -O2 -o "$out/root/usr/local/lib/only-cgroup2.so" "$recipe/src/only-cgroup2.c"
