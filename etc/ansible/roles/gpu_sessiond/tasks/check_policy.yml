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
    fail_msg: Start gpu_sessiond_policy with the line mode = "slurm" or mode = "booking". The policy was not changed.
    quiet: true

# Left out, it would open the AMD GPUs of a node on which "sessiond enable" has closed them.
- name: Require the policy to say whether AMD GPUs are managed
  ansible.builtin.assert:
    that: gpu_sessiond_policy is search(gpu_sessiond_sets_amd, multiline=true)
    fail_msg: >-
      Set gpus.amd in gpu_sessiond_policy: true if users need a job or a booking for AMD GPUs too, or false to leave
      them open to everyone. The policy was not changed.
    quiet: true
  vars:
    gpu_sessiond_sets_amd: '^[^#\n]*\bamd["'']?\s*='
