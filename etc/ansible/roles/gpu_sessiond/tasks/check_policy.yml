---
# Not by copy's "validate", which check mode skips.
- name: Check the policy for errors
  ansible.builtin.command:
    cmd: sessiond policy check --json /dev/stdin
    stdin: "{{ gpu_sessiond_policy }}"
  register: gpu_sessiond_checked
  changed_when: false
  check_mode: false

- name: Require the policy to set the mode
  ansible.builtin.assert:
    that: (gpu_sessiond_checked.stdout | from_json).policy.mode != "auto"
    fail_msg: Start gpu_sessiond_policy with the line mode = "slurm" or mode = "booking". Nothing was changed.
    quiet: true
