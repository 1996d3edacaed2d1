#!/bin/sh
# Builds a layer in DIR/root, as root: the files that installing one more program adds to the tree in TREE/root.
set -eu

usage="usage: build.sh DIR TREE docker|jupyterhub|ansible|prometheus"
out=${1:?$usage} tree=${2:?$usage} layer=${3:?$usage}
[ "${4-}" = unshared ] || exec unshare --mount --pid --fork sh "$0" "$out" "$tree" "$layer" unshared

case $layer in
docker) packages="docker.io docker-compose busybox-static" ;;
jupyterhub) packages="jupyterhub python3-jupyter-server python3-websocket" ;;
ansible) packages="ansible-core python3-apt" ;;
prometheus) packages=prometheus ;;
esac

cd "$out"
mkdir changes merged
mount -t tmpfs changes changes
mkdir changes/upper changes/work
mount -t overlay -o "lowerdir=$tree/root,upperdir=changes/upper,workdir=changes/work" layer merged
mount -t proc proc merged/proc
mount --rbind /dev merged/dev
for file in etc/resolv.conf etc/hosts; do
	mount -o bind,ro "/$file" "merged/$file"
done

# No service is started.
chroot merged env DEBIAN_FRONTEND=noninteractive sh -ec "
	printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
	chmod +x /usr/sbin/policy-rc.d
	apt-get -o Acquire::Check-Valid-Until=false update
	# Debian 13 has the client in a package of its own.
	[ $layer != docker ] || ! apt-cache show docker-cli >/dev/null 2>&1 || client=docker-cli
	apt-get -y --no-install-recommends -o Dpkg::Options::=--force-unsafe-io \
		-o 'Dpkg::Options::=--path-exclude=/usr/share/doc/*' install $packages \${client-}
	apt-get clean
	rm /usr/sbin/policy-rc.d"
umask 022
if [ "$layer" = docker ]; then
	# A box may not load the modules for bridges and NAT, and overlays do not nest.
	echo '{"iptables": false, "ip6tables": false, "ip-forward": false, "bridge": "none", "storage-driver": "vfs"}' \
		>merged/etc/docker/daemon.json
	for user in alice bob admin; do
		chroot merged usermod -aG docker $user
	done
fi
# The tests want only its promtool.
rm -f merged/etc/systemd/system/*.wants/prometheus.service
cp -a changes/upper root
