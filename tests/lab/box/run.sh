#!/bin/sh
# Runs a box until its input ends. It starts in mount, network and host name namespaces of its own, which outlast a reboot.
# TREE is never written. DIR is for scratch, CGROUP is the cgroup to make, and GPUS names the script that makes the GPUs.
set -eu

mkdir "$DIR/changes" "$DIR/root" "$CGROUP"
trap 'find "$CGROUP" -depth -type d -delete' EXIT
# Its size is that of the box's disk.
mount -t tmpfs -o size=1G changes "$DIR/changes"
mkdir "$DIR/changes/upper" "$DIR/changes/work"
mount -t overlay -o "lowerdir=$TREE,upperdir=$DIR/changes/upper,workdir=$DIR/changes/work" box "$DIR/root"

# Slurm cannot resolve even 127.0.0.1 without another address.
chroot "$DIR/root" sh -ec 'ip link set lo up; ip address add 192.0.2.1/32 dev lo'
echo /usr/local/lib/only-cgroup2.so >"$DIR/root/etc/ld.so.preload"

# The kernel reports a reboot as a death by SIGHUP.
{
	while unshare --mount --ipc --pid --fork sh "$DIR/box/boot.sh"; [ $? = 129 ]; do
		find "$CGROUP" -mindepth 1 -depth -type d -delete
	done
	kill $$
} &
trap 'exit 1' TERM
read -r _ || true
trap '' TERM
echo 1 >"$CGROUP/cgroup.kill"
wait
