#!/bin/sh
# Read by boot.sh. Gives the box the host's NVIDIA nodes, and copies of the driver's libraries and of nvidia-smi.

cp -a /dev/nvidia* dev
ldconfig -p | awk '$1 ~ /^lib(cuda|nvidia-ml)\.so\.1$/ && /x86-64/ { print $NF }' | xargs cp -L -t usr/local/lib
cp -L "$(command -v nvidia-smi)" usr/local/bin
ldconfig -r .

# If the host is a container, its own /proc lists only the GPUs that it was given.
mkdir run/box/driver
mount --rbind /proc/driver run/box/driver
mount --rbind /proc/driver proc/driver
echo BindReadOnlyPaths=/run/box/driver:/proc/driver >>"${daemon_mounts:?}"

for node in dev/nvidia[0-9]*; do
	echo "Name=gpu File=/$node"
done >etc/slurm/gres.conf
sed -i "s/Gres=gpu:4/Gres=gpu:$(wc -l <etc/slurm/gres.conf)/" etc/slurm/slurm.conf
