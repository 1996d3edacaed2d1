---
# A .deb or an .rpm on the machine that runs Ansible. If this is empty, the package comes from the node's repositories.
gpu_sessiond_package_file: ""
# Its name in those repositories, which can have a version: gpu-sessiond=1.2 for apt, gpu-sessiond-1.2 for dnf.
gpu_sessiond_package: gpu-sessiond
# The text of /etc/sessiond/policy.toml, which must set mode and gpus.amd. If this is empty, the node's own file stays.
gpu_sessiond_policy: ""
# More flags for "sessiond enable", such as --docker or --displays=close.
gpu_sessiond_enable_flags: []
# The default list of "sessiond status --all-hosts". If this is empty, /etc/sessiond/hosts is left alone.
gpu_sessiond_hosts: []
# Whether to run "sessiond doctor" at the end, and fail if one of its checks fails.
gpu_sessiond_doctor: true
