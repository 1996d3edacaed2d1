"""Starts each JupyterHub server in its user's slice, where it has that user's GPUs. In jupyterhub_config.py:

    exec(open("/usr/share/sessiond/jupyterhub.py").read())
"""
import os
import pwd
import subprocess
import time

from jupyterhub.spawner import LocalProcessSpawner


def _enter_slice(slice_name):
    """Moves this process into a new scope under a slice."""
    pid = os.getpid()
    scope = f"jupyter-{pid}-{os.urandom(3).hex()}.scope"
    start = ["busctl", "--quiet", "call", "org.freedesktop.systemd1", "/org/freedesktop/systemd1",
             "org.freedesktop.systemd1.Manager", "StartTransientUnit", "ssa(sv)a(sa(sv))", scope, "fail"]
    properties = ["Slice", "s", slice_name, "PIDs", "au", "1", str(pid), "CollectMode", "s", "inactive-or-failed",
                  "TasksMax", "t", str(2**64 - 1)]
    # From systemd 253 a scope ends when the kernel kills one of its processes for memory, unless it is told not to.
    # Earlier versions refuse that setting.
    lasting = [*start, "5", *properties, "OOMPolicy", "s", "continue", "0"]
    if subprocess.run(lasting, stderr=subprocess.DEVNULL).returncode != 0:
        subprocess.run([*start, "4", *properties, "0"], check=True)
    deadline = time.monotonic() + 10
    while time.monotonic() < deadline:  # systemd answers before it moves the process
        with open("/proc/self/cgroup") as cgroups:
            if f"/{scope}\n" in cgroups.read():
                return
        time.sleep(0.01)
    raise TimeoutError(f"systemd did not start {scope}")


def start_in_users_slice(spawner):
    """A pre_spawn_hook. With a spawner that it does not know, no server starts, since that could open every GPU."""
    if isinstance(spawner, LocalProcessSpawner):
        def make_preexec_fn(name):
            slice_name = f"user-{pwd.getpwnam(name).pw_uid}.slice"
            become_user = type(spawner).make_preexec_fn(spawner, name)

            def in_the_child():
                _enter_slice(slice_name)
                become_user()
            return in_the_child
        spawner.make_preexec_fn = make_preexec_fn
    elif spawner.has_trait("slice") and not spawner.dynamic_users:  # SystemdSpawner
        # Its {USERID} is the number in the hub's database, and not the uid.
        name = spawner.username_template.format(USERNAME=spawner.user.name, USERID=spawner.user.id)
        spawner.slice = f"user-{pwd.getpwnam(name).pw_uid}.slice"
    else:
        raise RuntimeError("gpu-sessiond can place servers only for LocalProcessSpawner, and for SystemdSpawner "
                           "without dynamic_users; for another spawner, list the hub in login.confine_units")


c.Spawner.pre_spawn_hook = start_in_users_slice
# The hub would open each PAM session in its own process, and so be moved into that user's slice.
c.PAMAuthenticator.open_sessions = False
