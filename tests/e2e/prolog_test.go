package e2e

import (
	"testing"
)

const taskProlog = "/usr/local/libexec/sessiond/task-prolog"

// wantVisible checks what tasks started by each command find in CUDA_VISIBLE_DEVICES.
func wantVisible(t *testing.T, want map[string]string) {
	t.Helper()
	writeFile(t, "/var/tmp/visible", "#!/bin/sh\necho ${CUDA_VISIBLE_DEVICES-unset}\n")
	writeFile(t, "/var/tmp/batch",
		`sbatch -Q -o batch.out "$@" && while [ -n "$(squeue -h)" ]; do sleep 0.2; done; cat batch.out`)
	alice := login(t, "alice")
	for command, value := range want {
		wantEqual(t, command, alice.run("%s", command), value)
		root(t).await(`test -z "$(squeue -h)"`)
	}
}

func TestTaskProlog(t *testing.T) {
	inLab(t)
	const inherited = "CUDA_VISIBLE_DEVICES=1 SLURM_GPUS_ON_NODE=1 SLURM_STEP_GPUS=1 SLURM_JOB_GPUS=1 "
	withoutGPU := map[string]string{
		"srun -Q sh /var/tmp/visible":                                                     "-1",
		inherited + "srun -Q sh /var/tmp/visible":                                         "-1",
		inherited + "sh /var/tmp/batch /var/tmp/visible":                                  "-1",
		"sh /var/tmp/batch --gres=gpu:1 --wrap 'srun -Q --gres=none sh /var/tmp/visible'": "-1",
	}
	t.Run("with a device filter, and no daemon", func(t *testing.T) {
		reconfigureSlurm(t, "echo TaskProlog="+taskProlog+" >>slurm.conf")
		stopDaemon(t)
		wantVisible(t, withoutGPU)
		wantVisible(t, map[string]string{
			"srun -Q --gres=gpu:2 sh /var/tmp/visible":        "0,1",
			"sh /var/tmp/batch --gres=gpu:1 /var/tmp/visible": "0",
		})
	})
	t.Run("without a device filter", func(t *testing.T) {
		reconfigureSlurm(t, "echo TaskProlog="+taskProlog+" >>slurm.conf", "echo ConstrainDevices=no >cgroup.conf")
		wantVisible(t, withoutGPU)
	})
}

func TestTaskPrologNamesCardsByUUID(t *testing.T) {
	inLab(t)
	const uuid = "GPU-5ab5717e-0000-4000-8000-00000000000"
	for share, count := range map[string]string{"mps": "400", "shard": "8"} {
		t.Run("beside "+share, func(t *testing.T) {
			reconfigureSlurm(t, "echo TaskProlog="+taskProlog+"-uuids >>slurm.conf",
				"sed -i 's/GresTypes=gpu/&,"+share+"/; s/Gres=gpu:4/&,"+share+":"+count+"/' slurm.conf",
				"echo Name="+share+" Count="+count+" >>gres.conf")
			wantVisible(t, map[string]string{
				"srun -Q sh /var/tmp/visible":                        "-1",
				"srun -Q --gres=gpu:2 sh /var/tmp/visible":           uuid + "1," + uuid + "3", // minors 0 and 1
				"srun -Q --gres=" + share + ":1 sh /var/tmp/visible": "0",
			})
		})
	}
}

func TestSudoDropsTheVariableAndKeepsTheFilter(t *testing.T) {
	inLab(t)
	writeFile(t, "/etc/sudoers.d/alice", "alice ALL=(ALL) NOPASSWD:SETENV: ALL\n")
	alice := login(t, "alice")
	const show = " sh -c 'echo ${CUDA_VISIBLE_DEVICES-unset}'"
	wantEqual(t, "under sudo", alice.run("CUDA_VISIBLE_DEVICES=-1 sudo"+show), "unset")
	wantEqual(t, "kept", alice.run("CUDA_VISIBLE_DEVICES=-1 sudo --preserve-env=CUDA_VISIBLE_DEVICES"+show), "-1")
	wantOpened(t, alice.run("sudo $(command -v try-open)"), noNodes)
}
