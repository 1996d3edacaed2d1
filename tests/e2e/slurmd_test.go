package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

const siteConf = "/opt/slurm/etc/slurm.conf"

// moveSlurm stops Slurm, and gives it a directory and a spool that no default leads to.
// Only Slurm's own commands are told where, so that sessiond has to find out.
func moveSlurm(t *testing.T) {
	t.Helper()
	root(t).run(`set -e; systemctl stop slurmd slurmctld
		mkdir -p /opt/slurm/spool /run/systemd/system/slurmd.service.d /run/systemd/system/slurmctld.service.d
		mv /etc/slurm /opt/slurm/etc
		sed -i 's|^SlurmdSpoolDir=.*|SlurmdSpoolDir=/opt/slurm/spool/%%n|; /^NodeName=/d; s/Nodes=lab/Nodes=ALL/' %s
		printf '%%s\n' MaxNodeCount=8 'Include nodes.conf' >>%[1]s
		for command in sbatch scancel scontrol sinfo squeue; do
			printf '#!/bin/sh\nSLURM_CONF=%[1]s exec /usr/bin/%%s "$@"\n' $command >/usr/local/bin/$command
			chmod +x /usr/local/bin/$command
		done`, siteConf)
	dropIn(t, "slurmctld", "Environment=SLURM_CONF="+siteConf)
}

func dropIn(t *testing.T, service, lines string) {
	t.Helper()
	writeFile(t, "/run/systemd/system/"+service+".service.d/site.conf",
		"[Unit]\nConditionPathExists=\n[Service]\n"+lines+"\n")
	root(t).run("systemctl daemon-reload")
}

// way is one way to configure and start a node. In each field, GRES stands for the GPUs that it is given.
type way struct {
	nodes   string // its lines in slurm.conf; HARDWARE is what "slurmd -C" finds
	service string // lines for slurmd's unit
	command string // starts slurmd, in place of the unit
	decoy   bool   // /etc/slurm has files that give the node all its GPUs, and that nothing reads
}

const (
	listedNode = "NodeName=lab NodeAddr=127.0.0.1 CPUs=16 GRES"
	byVariable = "Environment=SLURM_CONF=" + siteConf + "\n"
)

func withOptions(options string) string { return `Environment="SLURMD_OPTIONS=` + options + `"` }

// start starts a new cluster, whose node is given some of its 4 GPUs.
func (w way) start(t *testing.T, gres string) {
	t.Helper()
	// Slurm 24.11 crashes if it looks for GPUs and finds the stand-ins.
	const describe = `unshare --mount sh -c 'mount -t tmpfs none /proc/driver; slurmd -C'`
	hardware := root(t).run(describe + ` 2>/dev/null | grep -o 'CPUs=.*ThreadsPerCore=[0-9]*'`)
	fill := strings.NewReplacer("GRES", "Gres="+gres, "HARDWARE", hardware).Replace
	root(t).await(`systemctl stop slurmd slurmctld; ! pkill -x slurmd`)
	root(t).run("rm -rf /var/spool/slurmctld/* /opt/slurm/spool/*")
	writeFile(t, "/opt/slurm/etc/nodes.conf", fill(w.nodes)+"\n")
	if w.decoy {
		root(t).run("cp -rT /opt/slurm/etc /etc/slurm; echo '%s' >/etc/slurm/nodes.conf",
			strings.Replace(listedNode, "GRES", "Gres=gpu:4", 1))
	}
	dropIn(t, "slurmd", fill(w.service))
	root(t).run("systemctl reset-failed; systemctl start slurmctld")
	root(t).await("scontrol ping")
	if w.command == "" {
		root(t).run("systemctl start slurmd")
	} else {
		root(t).run("%s >/dev/null 2>&1 </dev/null", w.command)
	}
	root(t).await("sinfo -h -o %%T | grep -x idle")
}

// gresFindings are doctor's exit status, and what it has against GRES and the running jobs.
func gresFindings(t *testing.T) string {
	t.Helper()
	status, findings := root(t).diagnosis()
	findings = slices.DeleteFunc(findings, func(f string) bool {
		return !slices.Contains([]string{"slurm-gres", "slurm-jobs", "slurm-conf"}, strings.Fields(f)[1])
	})
	return strings.Join(append([]string{"status " + status}, findings...), "\n")
}

// wantKeptOut checks that the login, why and doctor all give the reason why alice's job cannot be joined.
func wantKeptOut(t *testing.T, j job, reason string) {
	t.Helper()
	alice := login(t, "alice")
	wantText(t, alice.screen("true"), "has no GPU: it cannot join job "+j.id, reason)
	alice.isConfined()
	wantText(t, alice.run("sessiond why --json"), "Job "+j.id+" cannot be joined", reason)
	wantText(t, gresFindings(t), "status 1", "no login can join job "+j.id, reason)
}

func TestEachWayToStartSlurmd(t *testing.T) {
	t.Parallel() // each subtest has a machine of its own
	for name, w := range map[string]way{
		"SLURM_CONF":    {nodes: listedNode, service: byVariable},
		"-f":            {nodes: listedNode, service: withOptions("-f " + siteConf), decoy: true},
		"--conf-server": {nodes: listedNode, service: withOptions("--conf-server 127.0.0.1"), decoy: true},
		"-Z":            {service: withOptions("-Z --conf-server 127.0.0.1 --conf GRES")},
		"-F": {
			nodes: "NodeName=future1 State=FUTURE HARDWARE Features=ours GRES\n" +
				"NodeName=future2 State=FUTURE HARDWARE Gres=gpu:1",
			service: byVariable + withOptions("-Fours"),
		},
		"-N": {
			nodes:   "NodeName=lab Port=6900 State=DOWN Gres=gpu:4\nNodeName=gpu_01 NodeHostname=lab CPUs=16 GRES",
			service: byVariable + withOptions("-N gpu_01"),
		},
		"outside its unit": {nodes: listedNode, command: "slurmd -f " + siteConf},
	} {
		t.Run(name, func(t *testing.T) {
			inBareLab(t)
			moveSlurm(t)
			w.start(t, "gpu:4")
			j := submit(t, "alice", "--gres=gpu:1")
			install(t)
			wantText(t, root(t).run("cat "+policyFile), "\n"+`mode = "slurm"`)
			login(t, "alice").isIn(job{j.id, nodes(0)})
			bob := login(t, "bob")
			bob.isConfined()
			bob.fails(1, "sessiond book --gpus 4", "srun")
			wantEqual(t, "doctor", gresFindings(t), "status 0")
			cancel(t, j.id)
			wantEqual(t, "doctor without a job", gresFindings(t), "status 0")

			w.start(t, "gpu:2")
			const reason = "only 2 of its 4 GPUs"
			wantText(t, gresFindings(t), "status 1", "fail slurm-gres", reason)
			j = submit(t, "alice", "--gres=gpu:1")
			if !slices.Equal(j.nodes, nodes(0, 2, 3)) {
				t.Fatalf("the job itself opens %q", j.nodes)
			}
			wantKeptOut(t, j, reason)
		})
	}
}

func TestEnableChoosesSlurmWhileSlurmdIsStopped(t *testing.T) {
	inBareLab(t)
	if err := machine(t).Install(t.Context()); err != nil {
		t.Fatal(err)
	}
	chooses := func(mode string) {
		t.Helper()
		wantText(t, root(t).run("sessiond enable --dry-run"), fmt.Sprintf("mode = %q", mode))
	}
	moveSlurm(t)
	chooses("booking") // it is installed, but nothing configures it
	for _, service := range []string{byVariable, withOptions("-f " + siteConf), withOptions("--conf-server ctl")} {
		dropIn(t, "slurmd", service)
		chooses("slurm")
	}
	dropIn(t, "slurmd", "")
	root(t).run("sed -i '/^@include common-account/a account required pam_slurm_adopt.so' /etc/pam.d/sshd")
	chooses("slurm")
}

func TestFilesEditedAfterSlurmdStarted(t *testing.T) {
	inLab(t)
	const all = "sed -i s/0-2/0-3/ gres.conf; sed -i s/gpu:3/gpu:4/ slurm.conf"
	const three = "sed -i s/0-3/0-2/ gres.conf; sed -i s/gpu:4/gpu:3/ slurm.conf"
	edit := func(command string) { root(t).run("cd /etc/slurm; %s", command) }

	sound := submit(t, "alice", "--gres=gpu:1")
	login(t, "alice").isIn(sound)
	edit("sed -i 's|^SlurmdSpoolDir=.*|&.next|' slurm.conf; " + three)
	login(t, "alice").isIn(sound)
	root(t).run("systemctl restart sessiond")
	login(t, "alice").isIn(sound)
	if !machine(t).CgroupV1 {
		wantText(t, gresFindings(t), "status 0", "warn slurm-gres", "not after slurmd next reads its files")
	}
	root(t).run("mv /etc/slurm /etc/slurm.away")
	login(t, "alice").isIn(sound)
	root(t).run("mv /etc/slurm.away /etc/slurm")
	cancel(t, sound.id)

	restartSlurm(t)
	root(t).run("sessiond status")
	edit(all)
	wantText(t, gresFindings(t), "status 1", "the running slurmd does not know /dev/nvidia3", "restart slurmd")
	leaky := submit(t, "alice", "--gres=gpu:1")
	wantKeptOut(t, leaky, "does not know /dev/nvidia3")

	root(t).run("systemctl restart slurmd")
	wantKeptOut(t, leaky, "does not know /dev/nvidia3")

	// Without its record, the daemon on cgroup v1 cannot tell.
	root(t).run("systemctl stop sessiond; rm /run/sessiond/gres.json; systemctl start sessiond")
	reason := "does not know /dev/nvidia3"
	if machine(t).CgroupV1 {
		reason = "started the job has ended"
	}
	wantKeptOut(t, leaky, reason)
}

func TestKernelThatHidesTheJobsFilter(t *testing.T) {
	inGuest(t)
	root(t).run("echo 2 >/proc/sys/net/core/bpf_jit_harden")
	j := submit(t, "alice", "--gres=gpu:1")
	login(t, "alice").isIn(j)

	root(t).run("systemctl stop sessiond; rm /run/sessiond/gres.json; touch /etc/slurm/gres.conf; " +
		"systemctl start sessiond")
	wantKeptOut(t, j, "has changed since slurmd started")
}

func TestJobOutlivesItsSlurmd(t *testing.T) {
	inBareLab(t)
	moveSlurm(t)
	w := way{nodes: listedNode, command: "slurmd -f " + siteConf}
	w.start(t, "gpu:4")
	install(t)
	j := submit(t, "alice", "--gres=gpu:2")
	login(t, "alice").isIn(j)

	root(t).run("scontrol reconfigure")
	login(t, "alice").isIn(j)
	root(t).await("! pkill -x slurmd")
	login(t, "alice").isIn(j)
	wantText(t, root(t).run("systemctl restart sessiond; rm %s; sessiond enable", policyFile), `mode = "slurm"`)
	login(t, "alice").isIn(j) // nothing is left that says where its files or its spool are
	login(t, "bob").isConfined()
	root(t).run("%s >/dev/null 2>&1 </dev/null", w.command)
	login(t, "alice").isIn(j)
}

func TestProcessThatIsOnlyNamedSlurmdIsIgnored(t *testing.T) {
	inBareLab(t)
	moveSlurm(t)
	if err := machine(t).Install(t.Context()); err != nil {
		t.Fatal(err)
	}
	alice := login(t, "alice")
	alice.run("mkdir own; cp /bin/sleep own/slurmd; own/slurmd 1h >/dev/null 2>&1 &")
	root(t).run("ln -s /bin/sleep slurmd; ./slurmd 1h >/dev/null 2>&1 &")
	root(t).run("install -D -m 4755 /bin/sleep setuid/slurmd; setuid/slurmd 1h >/dev/null 2>&1 &")
	root(t).run("install -D /bin/sleep container/slurmd; unshare --pid --fork container/slurmd 1h >/dev/null 2>&1 &")
	root(t).await("test $(pgrep -cx slurmd) = 4")
	wantText(t, root(t).run("sessiond enable --dry-run"), `mode = "booking"`)
}

// Slurm takes the GPUs in fake_gpus.conf for those that AutoDetect found, so this needs no NVML.
func TestAutoDetect(t *testing.T) {
	inLab(t)
	detect := func(t *testing.T, gres string, found ...string) {
		t.Helper()
		reconfigureSlurm(t, "echo AutoDetect=nvml >gres.conf", "sed -i 's/Gres=gpu:4/Gres="+gres+"/' slurm.conf",
			"printf 'stand-in|1|(null)|(null)|%s\\n' "+strings.Join(found, " ")+" >fake_gpus.conf")
	}
	t.Run("beside a display card", func(t *testing.T) {
		detect(t, "gpu:3", "/dev/nvidia0 /dev/nvidia1 /dev/nvidia2 /dev/nvidia3")
		wantText(t, gresFindings(t), "status 1", "only 3 of its 4 GPUs")
		setPolicy(t, `gpus.unmanaged = ["00:12.0"]`)
		wantEqual(t, "doctor without a job", gresFindings(t), "status 0")
		j := submit(t, "alice", "--gres=gpu:1")
		login(t, "alice").isIn(job{j.id, nodes(0, 3)})
	})
	t.Run("with MIG instances that Gres= does not count", func(t *testing.T) {
		splitCard(t)
		found := []string{"/dev/nvidia0", "/dev/nvidia1"}
		for gi := 1; gi <= 3; gi++ {
			found = append(found, node(0)+","+strings.Join(capsOf(gi), ","))
		}
		detect(t, "gpu:4", append(found, "/dev/nvidia3")...)
		wantText(t, gresFindings(t), "status 1", "only 4 of its 6 GPUs")
		j := submit(t, "alice", "--gres=gpu:1")
		if !slices.Contains(j.nodes, capsOf(3)[1]) {
			t.Fatalf("the job itself opens only %q", j.nodes)
		}
		wantKeptOut(t, j, "only 4 of its 6 GPUs")
	})
}

func TestJobWithoutAnExternStepIsExplained(t *testing.T) {
	inLab(t)
	reconfigureSlurm(t, "sed -i /^PrologFlags/d slurm.conf")
	j := submit(t, "alice", "--gres=gpu:1")
	root(t).run("echo PrologFlags=Contain >>/etc/slurm/slurm.conf")
	alice, advice := login(t, "alice"), "srun --jobid="+j.id+" --overlap"
	wantText(t, alice.screen("true"), "job "+j.id+" has no extern step", advice)
	alice.isConfined()
	wantText(t, alice.run("sessiond why --json"), "Job "+j.id+" has no extern step", advice)
	wantText(t, alice.run("sessiond job list"), "no-extern-step")
	alice.fails(125, "sessiond attach -- true", "has no extern step")
	wantText(t, gresFindings(t), "status 1", "fail slurm-jobs", "has no extern step")
	wantOpened(t, alice.run("%s try-open", advice), j.nodes)
}

func TestWhyExplainsASuspendedJobAndASilentOne(t *testing.T) {
	inLab(t)
	alice := login(t, "alice")
	j := submit(t, "alice", "--gres=gpu:1")
	wantText(t, login(t, "alice").run("sessiond why --json"), "it is in job "+j.id+",")
	root(t).run("scontrol suspend %s", j.id)
	alice.await("sessiond why --json | grep 'Job %s is suspended'", j.id)
	explained(t, alice.run("sessiond why --json"), "no GPU; scope; [not-joinable];")
	freeze(t, j.stepdPID(t))
	wantText(t, alice.run("sessiond why --json"), "Slurm did not answer for job "+j.id)
}

func TestSrunInAnAdoptedLoginStartsAStepOfItsJob(t *testing.T) {
	inLab(t)
	j := submit(t, "alice", "--gres=gpu:2")
	alice := login(t, "alice")
	wantEqual(t, "the login's variables", alice.run("env | grep ^SLURM"), "SLURM_JOB_ID="+j.id)
	wantOpened(t, alice.run("srun --overlap try-open"), j.nodes)
	// JAX and PyTorch Lightning read these.
	const show = `echo $SLURM_JOB_ID $SLURM_STEP_NODELIST $SLURM_NTASKS $SLURM_PROCID $SLURM_LOCALID`
	wantEqual(t, "a step's variables", alice.run("srun --overlap sh -c '%s'", show), j.id+" lab 1 0 0")

	alice.run("srun sleep 1h >/dev/null 2>&1 </dev/null &")
	alice.await("squeue -h -s -j %s -o %%j | grep sleep", j.id)
	alice.fails(1, "srun --immediate=1 true", "busy")
	wantOpened(t, alice.run("srun --overlap try-open"), j.nodes)
	wantOpened(t, alice.run("env -u SLURM_JOB_ID srun -Q --gres=gpu:1 try-open"), nodes(2))
}

func TestSlurmStartsWithWhatDoctorAdvises(t *testing.T) {
	inLab(t)
	reconfigureSlurm(t, `sed -i 's/^PrologFlags=.*/PrologFlags=Alloc,NoHold/' slurm.conf`,
		`sed -i 's|^TaskPlugin=.*|TaskPlugin=task/none|' slurm.conf`,
		`sed -i 's|^ProctrackType=.*|ProctrackType=proctrack/linuxproc|; s/gpu:4/gpu:3/' slurm.conf`,
		"echo LaunchParameters=test_exec >>slurm.conf", "echo ConstrainDevices=no >cgroup.conf")
	_, findings := root(t).diagnosis()
	var advised []string
	for _, finding := range findings {
		_, fix, _ := strings.Cut(finding, "=> ")
		file, _, _ := strings.Cut(strings.Fields(finding)[2], ":")
		verb, setting := strings.Fields(fix)[0], strings.Fields(fix)[1]
		key, _, _ := strings.Cut(setting, "=")
		if advised = append(advised, key); verb == "add" {
			root(t).run("echo %s >>%s", setting, file)
		} else {
			root(t).run(`sed -i 's|\b%s=[^ ]*|%s|' %s`, key, setting, file)
		}
	}
	wantEqual(t, "advised", strings.Join(advised, " "),
		"PrologFlags ProctrackType TaskPlugin ConstrainDevices Gres LaunchParameters TaskProlog")
	restartSlurm(t)
	login(t, "alice").isConfined()
	j := submit(t, "alice", "--gres=gpu:1")
	login(t, "alice").isIn(job{j.id, nodes(0)})
	if status, findings := root(t).diagnosis(); status != "0" || findings != nil {
		t.Errorf("afterwards: exit status %s, with %q", status, findings)
	}
}
