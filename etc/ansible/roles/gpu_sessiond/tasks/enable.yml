---
- name: Read the old policy
  ansible.builtin.slurp:
    src: /etc/sessiond/policy.toml
  register: gpu_sessiond_old
  failed_when: false # it may have been deleted

- name: Write the policy and enable, or put the old policy back
  block:
    - name: Write the policy
      ansible.builtin.copy:
        content: "{{ gpu_sessiond_policy }}"
        dest: /etc/sessiond/policy.toml
        mode: "0644"
      register: gpu_sessiond_written
      when: gpu_sessiond_policy | length > 0

    - name: Ask what enable would change
      ansible.builtin.command:
        argv: "{{ ['sessiond', 'enable', '--json', '--dry-run'] + gpu_sessiond_enable_flags }}"
      register: gpu_sessiond_planned
      changed_when: false
      check_mode: false
      # In check mode a new policy is not in place, so the answer would be about the old one.
      when: not (ansible_check_mode and gpu_sessiond_written is changed)

    # enable carries pam_slurm_adopt's settings over into the policy, once. The next run would write the policy
    # without them, and so let in users who have no job.
    - name: Require the policy to have all that enable would add
      ansible.builtin.assert:
        that: gpu_sessiond_additions | length == 0
        fail_msg: >-
          "sessiond enable" would add these settings to the policy, and the next run would remove them again.
          Put them in gpu_sessiond_policy, each under its section in "man sessiond-policy":
          {{ gpu_sessiond_additions | join('; ') }}
        quiet: true
      vars:
        gpu_sessiond_additions: >-
          {{ (gpu_sessiond_planned.stdout | from_json).changes | selectattr('name', 'eq', '/etc/sessiond/policy.toml')
             | map(attribute='added', default=[]) | flatten }}
      when: gpu_sessiond_policy | length > 0 and gpu_sessiond_planned is not skipped

    # It reloads a policy that has changed, and restarts the daemon only if that is needed.
    - name: Enable gpu-sessiond and reload the policy
      ansible.builtin.command:
        argv: >-
          {{ ['sessiond', 'enable', '--json'] + gpu_sessiond_enable_flags
             + (['--dry-run'] if ansible_check_mode else []) }}
      register: gpu_sessiond_enabled
      changed_when: gpu_sessiond_enabled.rc == 0 and (gpu_sessiond_enabled.stdout | from_json).changed
      check_mode: false
      when: gpu_sessiond_planned is not skipped

  rescue:
    - name: Put the old policy back
      ansible.builtin.copy:
        content: "{{ gpu_sessiond_old.content | b64decode }}"
        dest: /etc/sessiond/policy.toml
        mode: "0644"
      register: gpu_sessiond_restored
      when: gpu_sessiond_written | default({}) is changed and gpu_sessiond_old.content is defined

    - name: Reload the old policy, if the daemon is running
      ansible.builtin.shell:
        cmd: if systemctl is-active --quiet sessiond; then sessiond policy reload; fi
      changed_when: true
      when: gpu_sessiond_restored is changed

    - name: Fail with the reason
      ansible.builtin.fail:
        msg: "{{ ansible_failed_result.stderr | default(ansible_failed_result.msg) }}"
