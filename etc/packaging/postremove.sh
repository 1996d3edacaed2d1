#!/bin/sh
# Only dpkg's purge takes the policy and the bookings.
set -e

if [ "$1" = purge ]; then
	rm -rf /etc/sessiond /var/lib/sessiond /run/sessiond
fi
