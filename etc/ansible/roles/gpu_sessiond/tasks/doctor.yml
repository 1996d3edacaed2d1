---
- name: Run sessiond doctor
  ansible.builtin.command:
    cmd: sessiond doctor --json
  register: gpu_sessiond_examined
  changed_when: false
  failed_when: gpu_sessiond_examined.stdout | default('') | length == 0
  check_mode: false

- name: Show the checks that did not pass, and fail if doctor did
  ansible.builtin.debug:
    msg: "{{ gpu_sessiond_findings }}"
  vars:
    gpu_sessiond_findings: >-
      {{ (gpu_sessiond_examined.stdout | from_json).findings | rejectattr('result', 'eq', 'pass') | list }}
  failed_when: gpu_sessiond_examined.rc != 0
  when: gpu_sessiond_examined.rc != 0 or gpu_sessiond_findings | length > 0
