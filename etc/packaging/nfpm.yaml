# pack.sh sets the variables.
name: gpu-sessiond
version: ${VERSION}
version_schema: none
arch: ${ARCH}
section: admin
priority: optional
maintainer: ${MAINTAINER}
description: |-
  limit each login to the GPUs of its Slurm job or its booking
  On a shared GPU server, gpu-sessiond stops users from opening GPUs that they
  were not given. With Slurm, an SSH login joins its user's job and gets exactly
  that job's GPUs. Without Slurm, users book GPUs with "sessiond book". The
  kernel's device filter enforces this, and root can always log in.
  This package has the PAM module, the daemon and its command line, an Ansible
  role and alert rules for Prometheus. Installing it turns nothing on: run
  "sessiond enable" for that.
contents:
  # Not as a tree, or the rpm would own PAM's and the bus's directories too.
  - src: ${STAGE}/usr/
    dst: /usr
    expand: true
  - { dst: /usr/libexec/sessiond, type: dir }
  - { dst: /usr/share/sessiond, type: dir }
  - { dst: /usr/share/ansible/roles/gpu_sessiond, type: dir }
  - { dst: /usr/share/ansible/roles/gpu_sessiond/defaults, type: dir }
  - { dst: /usr/share/ansible/roles/gpu_sessiond/meta, type: dir }
  - { dst: /usr/share/ansible/roles/gpu_sessiond/tasks, type: dir }
  - { dst: /usr/share/doc/gpu-sessiond, type: dir }
  - { dst: /usr/share/doc/gpu-sessiond/docs, type: dir }
scripts:
  postinstall: etc/packaging/postinstall.sh
  preremove: etc/packaging/preremove.sh
  postremove: etc/packaging/postremove.sh
deb:
  compression: xz
overrides:
  deb:
    depends:
      - libc6 (>= ${GLIBC})
      - libpam0g
      - libpam-modules
      - systemd
      - dbus | dbus-system-bus
    recommends:
      - libpam-systemd
  rpm:
    depends:
      - glibc >= ${GLIBC}
      - pam
      - systemd
      - dbus
    recommends:
      - systemd-pam
