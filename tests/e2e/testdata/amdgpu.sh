#!/bin/sh
# Stands in for amdgpu and KFD, with their files in sysfs and nodes that have no driver behind them.
#   load                    adds the GPUs below
#   host                    instead, gives the box the nodes of the host's real driver
#   remove_nvidia           leaves no trace of NVIDIA's driver
#   partition MODE COUNT    cuts the second MI300X, as a write to its current_compute_partition would
#   compute MIB MINOR...    starts a process that KFD has set up with those render nodes, and prints its pid
#
# In the order of probing, which is not that of the bus:
#   0000:c5:00.0  integrated               card40  renderD168
#   0000:85:00.0  MI300X, in two (DPX)     card41  renderD169, and for partitions card42-44 and renderD170-172
#   0000:25:00.0  MI300X, whole            card45  renderD173, and for partitions card46 and renderD174
#   0000:e3:00.0  Radeon, with a screen    card47  renderD175
set -eu
devices=/run/amdgpu kfd=/sys/class/kfd/kfd

# drm DEVICE MINOR adds a device's two nodes, with the owners and modes that udev gives them.
drm() {
	for node in renderD$2:$2:render card$(($2 - 128)):$(($2 - 128)):video; do
		name=${node%%:*} number=226:$(echo "$node" | cut -d: -f2)
		mkdir -p "$1/drm/$name"
		echo "$number" >"$1/drm/$name/dev"
		ln -s ../.. "$1/drm/$name/device"
		ln -s "$1/drm/$name" "/sys/class/drm/$name"
		ln -s "$1/drm/$name" "/sys/dev/char/$number"
		mknod -m 660 "/dev/dri/$name" c 226 "${number#*:}"
		chgrp "${node##*:}" "/dev/dri/$name"
	done
}

# pci BUS DEVICE_ID MINOR MIB [FILE=TEXT...]
pci() {
	dir=$devices/pci0000:00/0000:$1:00.0 id=$2 minor=$3 mib=$4
	shift 4
	mkdir -p "$dir/hwmon/hwmon$minor"
	ln -s ../../../bus/pci/drivers/amdgpu "$dir/driver"
	for file in device="$id" revision=0x00 gpu_busy_percent=37 mem_info_vram_total=$((mib << 20)) \
		mem_info_vram_used=$((300 << 20)) "$@"; do
		echo "${file#*=}" >"$dir/${file%%=*}"
	done
	drm "$dir" "$minor"
}

# node MINOR LOCATION MIB UNIQUE_ID adds the next node of the topology. Its gpu_id is 1000 more than its minor.
node() {
	dir=$kfd/topology/nodes/$(find $kfd/topology/nodes -mindepth 1 -maxdepth 1 | wc -l)
	mkdir -p "$dir/mem_banks/0"
	echo $(($1 ? $1 + 1000 : 0)) >"$dir/gpu_id"
	printf '%s %s\n' cpu_cores_count $(($1 ? 0 : 16)) simd_count $(($1 ? 608 : 0)) location_id $(($2)) domain 0 \
		drm_render_minor "$1" unique_id $(($4)) >"$dir/properties"
	printf '%s %s\n' heap_type 1 size_in_bytes $(($3 << 20)) >"$dir/mem_banks/0/properties"
}

partition() {
	echo "$1" >$devices/pci0000:00/0000:85:00.0/current_compute_partition
	rm -rf $kfd/topology/nodes/*
	node 0 0 65536 0
	node 168 0xc500 512 0
	for number in $(seq 0 $(($2 - 1))); do
		node $((169 + number)) "0x8500 | $number" $((196608 / $2)) 0x5ab5717e00000085
	done
	node 173 0x2500 196608 0x5ab5717e00000025
	node 175 0xe300 16384 0
	echo $(($(cat $kfd/topology/generation_id) + 1)) >$kfd/topology/generation_id
}

load() {
	mkdir -p $devices /dev/dri
	for dir in /sys/class /sys/dev/char; do
		copy=$(mktemp -d -p $devices)
		cp -a $dir/. "$copy" 2>/dev/null || true # a few of the kernel's files cannot be read
		mount --bind "$copy" $dir
	done
	rm -rf /sys/class/drm /sys/class/kfd /sys/dev/char/226:*
	mkdir -p /sys/class/drm $kfd/proc $kfd/topology/nodes
	echo 0 >$kfd/topology/generation_id
	groupadd -f -r render
	for user in alice bob; do
		usermod -aG render,video $user
	done
	# It has the number of /dev/full, so that it can be held open.
	echo 1:7 >$kfd/dev
	mknod -m 660 /dev/kfd c 1 7
	chgrp render /dev/kfd

	pci c5 0x164e 168 512 hwmon/hwmon168/in1_label=vddnb
	pci 85 0x74a1 169 196608 unique_id=5ab5717e00000085 product_name='AMD Instinct MI300X'
	pci 25 0x74a1 173 196608 unique_id=5ab5717e00000025 product_name='AMD Instinct MI300X' current_compute_partition=SPX
	pci e3 0x73bf 175 16384
	mkdir /sys/class/drm/card47/card47-DP-1
	echo enabled >/sys/class/drm/card47/card47-DP-1/enabled
	for minor in 170 171 172 174; do
		drm $devices/platform/amdgpu_xcp_$((minor - 170)) $minor
	done
	partition DPX 2
	chmod 1777 $kfd/proc
}

host() {
	umount /sys/class/drm
	for device in $kfd /sys/class/drm/*; do
		case ${device##*/} in
		kfd) node=/dev/kfd ;;
		*-*) continue ;; # a connector
		*) node=/dev/dri/${device##*/} ;;
		esac
		[ ! -e "$device/dev" ] || mknod -m 666 "$node" c "$(cut -d: -f1 "$device/dev")" "$(cut -d: -f2 "$device/dev")"
	done
}

remove_nvidia() {
	rm -r /proc/driver/nvidia* /dev/nvidia*
	drivers=$(grep -v nvidia /proc/devices)
	echo "$drivers" >/proc/devices
}

compute() {
	pid=$(hold -b /dev/kfd) bytes=$(($1 << 20))
	shift
	mkdir "$kfd/proc/$pid"
	for minor; do
		[ -z "$(try-open "/dev/dri/renderD$minor" | sed -n /EPERM/p)" ] || continue
		echo $bytes >"$kfd/proc/$pid/vram_$((minor + 1000))"
	done
	echo "$pid"
}

"$@"
