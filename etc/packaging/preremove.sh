#!/bin/sh
# The module must be out of PAM's stacks before its file goes. dpkg says "remove" and rpm says 0; an upgrade is neither.
set -e

case $1 in
remove | 0) sessiond disable ;;
esac
