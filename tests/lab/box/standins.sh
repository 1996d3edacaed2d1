#!/bin/sh
# Read by boot.sh. Makes the nodes and the /proc files of the guest's four stand-in GPUs, with no driver behind them.

mkdir run/box/driver
mount --bind run/box/driver proc/driver
index=0
for minor in 2 0 3 1; do
	bus=0000:00:1$index.0
	mkdir -p proc/driver/nvidia/gpus/$bus
	printf '%s: \t %s\n' Model 'Stand-in GPU' 'GPU UUID' GPU-5ab5717e-0000-4000-8000-00000000000$index \
		'Bus Location' $bus 'Device Minor' $minor 'GPU Excluded' No >proc/driver/nvidia/gpus/$bus/information
	mknod -m 666 dev/nvidia$minor c 195 $minor
	index=$((index + 1))
done
mknod -m 666 dev/nvidiactl c 195 255

# The kernel gives no driver this major, which is for local use. The DRM node is one that no rule opens.
mknod -m 666 dev/nvidia-uvm c 120 0
mkdir dev/dri
mknod -m 666 dev/dri/card99 c 226 99
sed '/ nvidia/d; 1a 195 nvidia\n120 nvidia-uvm' /proc/devices >run/box/devices
mount --bind run/box/devices proc/devices
echo BindReadOnlyPaths=/run/box/driver:/proc/driver /run/box/devices:/proc/devices >>"${daemon_mounts:?}"
touch dev/driverless
