#!/bin/sh
# Installs what the tests and the demo need on Debian or Ubuntu, if any of it is missing.
set -eu

missing=
for package in gcc libc6-dev libpam0g-dev qemu-system-x86 mmdebstrap debian-archive-keyring \
	e2fsprogs openssh-client rsync "$@"; do
	dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing="$missing $package"
done
[ -n "$missing" ] || exit 0

if ! command -v apt-get >/dev/null; then
	echo "The lab is built with apt. On another system, install the equivalents of:$missing" >&2
	exit 0
fi
echo "Installing$missing"
sudo=
[ "$(id -u)" = 0 ] || sudo=sudo
$sudo apt-get update -q
# shellcheck disable=SC2086 # one word for each package
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -q -y --no-install-recommends $missing
