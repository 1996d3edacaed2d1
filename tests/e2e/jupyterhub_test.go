package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/tests/lab"
)

// hubConfig lets the test act for each user with one token.
const hubConfig = `
c.JupyterHub.ip = "127.0.0.1"
c.Authenticator.allowed_users = {"alice", "bob"}
c.JupyterHub.services = [{"name": "lab", "api_token": "token-of-the-lab"}]
c.JupyterHub.load_roles = [{"name": "lab", "services": ["lab"],
                            "scopes": ["admin:servers", "access:servers", "read:users"]}]
c.Spawner.http_timeout = 120
`

func TestNotebooksHaveTheirUsersGPUs(t *testing.T) {
	inBareBox(t, lab.JupyterHub)
	useNotebooks(t, "")
}

// Debian has no package of SystemdSpawner.
func TestNotebooksOfSystemdSpawnerHaveTheirUsersGPUs(t *testing.T) {
	checkout := os.Getenv("LAB_SYSTEMDSPAWNER")
	if checkout == "" {
		t.Skip("LAB_SYSTEMDSPAWNER does not name a checkout of jupyterhub/systemdspawner")
	}
	inBareBox(t, lab.JupyterHub)
	const installed = "/usr/lib/python3/dist-packages/systemdspawner/"
	root(t).run("mkdir " + installed)
	sources, _ := filepath.Glob(checkout + "/systemdspawner/*.py")
	for _, source := range sources {
		upload(t, source, installed+filepath.Base(source))
	}
	useNotebooks(t, `c.JupyterHub.spawner_class = "systemdspawner.SystemdSpawner"`)
}

func useNotebooks(t *testing.T, spawner string) {
	root(t).run("systemctl stop jupyterhub") // Debian's own has the ports
	install(t)
	recipe := strings.Replace(example(t, "docs/containers.md", "JupyterHub", "python"), "/usr/", "/usr/local/", 1)
	writeFile(t, "/root/hub.py", hubConfig+recipe+spawner)
	upload(t, "testdata/notebook.py", "/root/notebook.py")
	root(t).run("systemd-run --quiet --unit hub --working-directory /root jupyterhub -f hub.py")
	t.Cleanup(func() {
		if log, _ := machine(t).Root().Run("journalctl -o cat -n 30 -u hub -u 'jupyter*'"); t.Failed() {
			t.Log(log)
		}
	})
	root(t).await("journalctl -u hub | grep 'JupyterHub is now running'")
	notebook := func(user, action, command string) string {
		t.Helper()
		return root(t).run("python3 notebook.py %s %s '%s'", user, action, command)
	}
	notebook("alice", "start", "")
	notebook("bob", "start", "")

	// Beside Slurm, only a job has a GPU.
	wantOpened(t, notebook("alice", "kernel", "/usr/local/bin/try-open"), noNodes)
	notebook("alice", "terminal", "srun --gres=gpu:4 /usr/local/bin/try-open >opened")
	wantOpened(t, root(t).run("cat ~alice/opened"), allNodes)

	takeBookings(t, "")
	wantText(t, notebook("alice", "terminal", "/usr/local/bin/sessiond book --gpu-ids 2"), "alice has GPU 2")
	wantOpened(t, notebook("alice", "kernel", "/usr/local/bin/try-open"), gpuNodes(2))
	wantOpened(t, notebook("bob", "kernel", "/usr/local/bin/try-open"), noNodes)

	wantText(t, root(t).run("cat /proc/%s/cgroup", mainPID(t, "hub")), "0::/system.slice/hub.service")
	const inHub = "sh -c 'echo $$ >/sys/fs/cgroup/system.slice/hub.service/cgroup.procs; try-open'"
	wantOpened(t, root(t).run(inHub), allNodes)
}
