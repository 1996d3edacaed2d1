package slurm

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
)

// site is a directory of Slurm's files, with a process that stands for its slurmd.
type site struct {
	t       *testing.T
	dir     string
	slurmd  slurmd
	tracker Tracker
}

func newSite(t *testing.T, gpus string) *site {
	s := &site{t: t, dir: t.TempDir(), tracker: Tracker{ReadOnly: true, record: &gresRecord{}}}
	files{"slurm.conf": "SlurmdSpoolDir=" + s.dir + "\n" + withGres("gpu:2")}.write(t, s.dir)
	s.listGPUs(gpus)
	s.restart()
	return s
}

func (s *site) listGPUs(gpus string) {
	files{"gres.conf": "Name=gpu File=/dev/nvidia" + gpus}.write(s.t, s.dir)
}

// restart returns once a file that is written counts as newer than the slurmd.
func (s *site) restart() {
	child := exec.CommandContext(s.t.Context(), "sleep", "1h")
	if err := child.Start(); err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { _ = child.Wait() })
	stat, _ := process.Stat(child.Process.Pid)
	s.slurmd = slurmd{pid: child.Process.Pid, ticks: stat.Starttime}
	for !stampOf(filepath.Join(s.dir, "clock")).changedAt().After(s.slurmd.loaded("").Add(time.Millisecond)) {
		files{"clock": "now"}.write(s.t, s.dir)
	}
}

func (s *site) node() *Node {
	s.tracker.load(s.slurmd, filepath.Join(s.dir, "slurm.conf"), "", hostname)
	node := *s.tracker.node
	node.record = s.tracker.updateRecord(&node, cards(a100, a100))
	return &node
}

func (s *site) wantNextJob(when, problem string) {
	s.t.Helper()
	wantProblem(s.t, when, s.node().CheckNextJob(cards(a100, a100)), problem)
}

func TestFilesAreParsedOnlyWhenTheyChange(t *testing.T) {
	s := newSite(t, "[0-1]")
	s.node()
	first := s.tracker.node
	if s.node(); s.tracker.node != first || !s.tracker.settled {
		t.Error("files that had not changed were read again")
	}
	if err := os.Remove(filepath.Join(s.dir, "gres.conf")); err != nil {
		t.Fatal(err)
	}
	wantProblem(t, "without gres.conf", s.node().CheckGRES(cards(a100, a100)), "does not list")
	s.listGPUs("[0-1]")
	wantProblem(t, "with it again", s.node().CheckGRES(cards(a100, a100)), "")
}

func TestMendedFilesCountOnlyOnceSlurmdHasReadThem(t *testing.T) {
	s := newSite(t, "0")
	s.wantNextJob("at first", "gres.conf does not list /dev/nvidia1")
	s.listGPUs("[0-1]")
	s.wantNextJob("mended", "the running slurmd does not know /dev/nvidia1")
	s.restart()
	s.wantNextJob("restarted", "")
	s.listGPUs("[0,1] # a harmless edit")
	s.wantNextJob("edited", "")
	s.listGPUs("0")
	s.wantNextJob("broken", "has changed since slurmd started")
	s.listGPUs("[0-1]")
	s.wantNextJob("mended, perhaps after a reconfigure", "has changed since slurmd started")
}

func TestFilesThatChangedUnseenProveNothing(t *testing.T) {
	s := newSite(t, "0")
	s.listGPUs("[0-1]")
	s.wantNextJob("mended before the first look", ErrCannotTell.Error())
	if s.tracker.settled {
		t.Error("the spool directory of an edited configuration is trusted")
	}
}

func TestNodeThatIsListedByAnAliasIsNamedByItsJob(t *testing.T) {
	s := newSite(t, "[0-1]")
	files{"slurm.conf": "GresTypes=gpu\nNodeName=alias Gres=gpu:1\nSlurmdSpoolDir=" + s.dir}.write(t, s.dir)
	s.restart()
	s.wantNextJob("without a job", ErrCannotTell.Error())
	files{"alias_1.4294967292": ""}.write(t, s.dir)
	s.tracker.node.learnName()
	s.wantNextJob("with one", "gives node alias only 1 of its 2 GPUs")
}

func TestJobKeepsTheRecordOfTheSlurmdThatStartedIt(t *testing.T) {
	s := newSite(t, "0")
	files{"host2_1.4294967292": ""}.write(t, s.dir)
	s.node()
	files{"host2_2.4294967292": ""}.write(t, s.dir) // and slurmd is restarted before the next look
	s.listGPUs("[0-1]")
	s.restart()
	files{"host2_3.4294967292": "", "host2_3.0": "", "host2_4.0": ""}.write(t, s.dir)
	node := s.node()
	jobs, _ := node.sockets()
	if len(jobs) != 4 || !jobs[2].extern || jobs[3].extern {
		t.Fatalf("got %+v", jobs)
	}
	for i, problem := range []string{"does not know /dev/nvidia1", ErrCannotTell.Error(), ""} {
		known := node.record.Jobs[jobs[i].recordKey()]
		wantProblem(t, jobs[i].ID.String(), node.judge(known, cards(a100, a100), "it", ""), problem)
	}
}
