---
galaxy_info:
  role_name: gpu_sessiond
  description: Install and enable gpu-sessiond, which limits each login to the GPUs of its Slurm job or its booking
  min_ansible_version: "2.14"
dependencies: []
