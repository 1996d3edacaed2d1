---
- name: Require a .deb or an .rpm
  ansible.builtin.assert:
    that: gpu_sessiond_package_file.endswith((".deb", ".rpm"))
    fail_msg: gpu_sessiond_package_file must be the path of a .deb or an .rpm, as "make deb" or "make rpm" builds.
    quiet: true
  when: gpu_sessiond_package_file | length > 0

- name: Install the package from a repository
  ansible.builtin.package:
    name: "{{ gpu_sessiond_package }}"
  register: gpu_sessiond_from_repository
  when: gpu_sessiond_package_file | length == 0

# The copy stays, so that the next run finds it unchanged. Each new version replaces it.
- name: Copy the package file to the node
  ansible.builtin.copy:
    src: "{{ gpu_sessiond_package_file }}"
    dest: /var/cache/gpu-sessiond{{ gpu_sessiond_package_file | splitext | last }}
    mode: "0644"
  diff: false
  register: gpu_sessiond_copied
  when: gpu_sessiond_package_file | length > 0

- name: Install the .deb
  ansible.builtin.apt:
    deb: /var/cache/gpu-sessiond.deb
  register: gpu_sessiond_from_deb
  when:
    - gpu_sessiond_package_file.endswith('.deb')
    - not (ansible_check_mode and gpu_sessiond_copied is changed)

- name: Install the .rpm
  ansible.builtin.dnf:
    name: /var/cache/gpu-sessiond.rpm
    disable_gpg_check: true # "make rpm" does not sign it, and it came from the admin's own machine
  register: gpu_sessiond_from_rpm
  when:
    - gpu_sessiond_package_file.endswith('.rpm')
    - not (ansible_check_mode and gpu_sessiond_copied is changed)

- name: Note whether check mode has left the package uninstalled
  ansible.builtin.set_fact:
    gpu_sessiond_package_pending: >-
      {{ ansible_check_mode and (gpu_sessiond_from_repository is changed or gpu_sessiond_copied is changed
         or gpu_sessiond_from_deb is changed or gpu_sessiond_from_rpm is changed) }}
