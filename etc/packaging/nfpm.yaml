# pack.sh sets the variables.
name: gpu-sessiond
version: ${VERSION}
version_schema: none
arch: ${ARCH}
section: admin
priority: optional
maintainer: gpu-sessiond maintainers <gpu-sessiond@users.noreply.github.com>
description: |-
  keep each login to the GPUs of its Slurm job or its booking
  A PAM session module and a small daemon close NVIDIA GPUs to logins with the
  kernel's device filter. A login joins its user's Slurm job and gets exactly
  that job's GPUs. A lab without Slurm books GPUs with one command.
  Installing it changes nothing until "sessiond enable" is run.
contents:
  # Not as a tree, or the rpm would own PAM's and the bus's directories too.
  - src: ${STAGE}/usr/
    dst: /usr
    expand: true
  - { dst: /usr/libexec/sessiond, type: dir }
  - { dst: /usr/share/sessiond, type: dir }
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
