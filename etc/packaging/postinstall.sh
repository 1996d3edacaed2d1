#!/bin/sh
# Runs after an install or an upgrade, by dpkg, rpm or make. It turns nothing on.
set -e

data=/usr/share
[ "$1" != make ] || data=$2
# The policy is the admin's and "sessiond enable" edits it, so no upgrade may ask about it or replace it.
[ -e /etc/sessiond/policy.toml ] || [ -L /etc/sessiond/policy.toml ] || install -D -m 644 "$data/sessiond/policy.toml" /etc/sessiond/policy.toml

# A chroot may have the host's /run, and the daemon there is not this package's.
if [ -d /run/systemd/system ] && ! systemd-detect-virt --quiet --chroot && systemctl is-active --quiet sessiond.service; then
	# The bus must know a new method before the daemon offers it. Logins ride out the restart.
	busctl call org.freedesktop.DBus / org.freedesktop.DBus ReloadConfig || true
	systemctl daemon-reload
	systemctl restart sessiond.service
	# Its socket stays, and so do the connections under way.
	systemctl try-restart sessiond-docker.service
fi
