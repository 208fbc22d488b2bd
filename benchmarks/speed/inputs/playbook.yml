# Three tasks. A loop over ansible.posix.sysctl is more usual, but would run ten modules where this runs one or two.
- hosts: all
  gather_facts: false
  tasks:
    - name: packages
      ansible.builtin.apt:
        name: "{{ packages }}"
        install_recommends: false
    - name: files
      ansible.builtin.copy:
        src: "files{{ item }}"
        dest: "{{ item }}"
        mode: "0644"
      loop: "{{ files }}"
    - name: sysctls
      ansible.builtin.command: sysctl -n {{ sysctls | join(' ') }}
      register: running
      check_mode: false
      changed_when: running.stdout_lines | map('int') | list != sysctls.values() | list
      notify: load
  handlers:
    - name: load
      ansible.builtin.command: sysctl -p {{ persisted }}
