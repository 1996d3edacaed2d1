---
- name: Install the package
  ansible.builtin.import_tasks: install.yml

# In check mode the package is not installed, so its commands cannot be asked what they would do.
- name: Say what check mode cannot show
  ansible.builtin.debug:
    msg: The package would be installed or upgraded first. The policy would then be checked, and gpu-sessiond enabled.
  when: gpu_sessiond_package_pending

- name: Set up gpu-sessiond
  when: not gpu_sessiond_package_pending
  block:
    - name: Check the policy
      ansible.builtin.import_tasks: check_policy.yml
      when: gpu_sessiond_policy | length > 0

    - name: Write the policy and enable
      ansible.builtin.import_tasks: enable.yml

    - name: Write the default list of hosts
      ansible.builtin.copy:
        content: "# Written by Ansible.\n{{ gpu_sessiond_hosts | join('\n') }}\n"
        dest: /etc/sessiond/hosts
        mode: "0644"
      when: gpu_sessiond_hosts | length > 0

    # In check mode, doctor would fail on what the role has yet to change.
    - name: Run doctor
      ansible.builtin.import_tasks: doctor.yml
      when:
        - gpu_sessiond_doctor | bool
        - not (ansible_check_mode and (gpu_sessiond_written is changed or gpu_sessiond_enabled is changed))
