package slurm

import (
	"encoding/binary"
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
)

func FuzzExpand(f *testing.F) {
	for _, seed := range []string{"a[08-10,7],b", "r[1-2]n[1-2]x /c", "n[3-1]", "n[", "n[0-4294967295]"} {
		f.Add(seed)
	}
	f.Add(strings.Repeat("n", 300) + "[0-131071]")
	f.Fuzz(func(t *testing.T, list string) {
		names, _ := expand(list)
		if size := len(strings.Join(names, "")); len(names) > maxHosts || size > len(list)+maxHosts*maxName {
			t.Fatalf("%d names, of %d bytes", len(names), size)
		}
		if again, err := expand(strings.Join(names, ",")); err != nil || !slices.Equal(again, names) {
			t.Errorf("%.80q, written out, reads as %.80q, %v", names, again, err)
		}
	})
}

func FuzzConf(f *testing.F) {
	f.Add(withGres("gpu:2"), "Name=gpu File=/dev/nvidia[0-1]", "-D")
	f.Add("\ufeffClusterName=Gres\r\ninclude %c.conf\nGresTypes = \"gpu\" # c\n",
		"NodeName=host2 \\\n Gres=gpu", "-N host2")
	f.Add("GresTypes=gpu\nNodeName=DEFAULT State=FUTURE Gres=gpu:a100:1(S:0),gpu:1g.5gb\nNodeName=f[1-2] Features=a",
		"AutoDetect=nvml\nName=gpu Type=a100 MultipleFiles=/dev/nvidia0,/dev/dri/card0\nName=mps Count=1", "-Fa")
	f.Add("SlurmdSpoolDir=/%n/%h\nNodeName=a[1-2] NodeHostname=host[1-2]", "Name=gpu Count=2", "-Z --conf Gres=gpu:2")
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, slurmConf, gresConf, args string) {
		if strings.Contains(strings.ToLower(slurmConf+gresConf), "include") &&
			strings.Contains(slurmConf+gresConf, "/") {
			t.Skip("it could read a file that is not the test's")
		}
		path := files{"slurm.conf": slurmConf, "gres.conf": gresConf}.write(t, dir)
		node := slurmd{options: parseOptions(strings.Fields(args), nil)}.node(path, "", hostname)
		if node.confErr != nil || node.gresErr != nil {
			return
		}
		_ = node.gresConf.Check(node, gpu.Inventory{})
		inventory := cards(a100, a100, display)
		known, err := node.gresConf.known(node, inventory), node.CheckGRES(inventory)
		if all := known["195:0"] && known["195:1"]; all != (err == nil) {
			t.Errorf("slurmd knows %v, but the check says %v", known, err)
		}
		if err == nil && !node.Conf.Get("GresTypes").Lists("gpu") {
			t.Error("it passes without GresTypes=gpu")
		}
	})
}

func words(values ...int32) []byte {
	encoded, _ := binary.Append(nil, binary.NativeEndian, values) // it fails only for a type without a size
	return encoded
}

// replying returns a stepd that has sent these bytes, and then hung up.
func replying(t *testing.T, replies []byte) *stepd {
	t.Helper()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "ours"), os.NewFile(uintptr(pair[1]), "theirs")
	defer ours.Close()
	conn, err := net.FileConn(ours)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = conn.Close(), theirs.Close() })
	if _, err := theirs.Write(replies[:min(len(replies), 2*unix.PathMax)]); err != nil {
		t.Fatal(err)
	}
	if err := unix.Shutdown(pair[1], unix.SHUT_WR); err != nil {
		t.Fatal(err)
	}
	return &stepd{conn: conn.(*net.UnixConn), pid: os.Getpid()}
}

// FuzzStepdReplies has a stepd answer an adoption: its owner, its state, the move, its state, X11 and namespaces.
func FuzzStepdReplies(f *testing.F) {
	adopts := words(1000, stateRunning, 0, stateRunning)
	f.Add(int32(38<<8), slices.Concat(adopts, words(0, 0, 0)))
	f.Add(int32(42<<8), slices.Concat(adopts, words(10, 7), []byte("/tmp/x\x00"), words(-1)))
	f.Add(int32(45<<8), slices.Concat(adopts, words(0, 0, 1, unix.CLONE_NEWNS), []byte{0}))
	f.Add(int32(45<<8), slices.Concat(adopts, words(1, 1<<30)))
	f.Add(int32(45<<8), words(1001, 3))
	f.Add(int32(42<<8), slices.Concat(adopts, words(10, 2), []byte("\xf10"), words(0)))
	f.Add(int32(42<<8), slices.Concat(adopts, words(-1, 0, 0)))
	f.Fuzz(func(t *testing.T, version int32, replies []byte) {
		s, a := replying(t, replies), Adoption{PID: os.Getpid(), UID: 1000, X11: true, Namespaces: true}
		s.version = version
		if _, err := s.checkJoinable(a); err != nil {
			return
		}
		adopted, err := Job{}.join(s, nil, a)
		if err != nil {
			return
		}
		if !slices.Equal(replies[:len(adopts)], adopts) || len(adopted.Namespaces) > 0 {
			t.Errorf("got %+v", adopted)
		}
		for _, assignment := range adopted.Env {
			// The placement crosses the bus as JSON, which would change what is not UTF-8.
			if strings.ToValidUTF8(assignment, "") != assignment || strings.ContainsAny(assignment, "\x00\n") ||
				strings.HasPrefix(assignment, "DISPLAY=localhost:-") {
				t.Errorf("the login gets %q", assignment)
			}
		}
	})
}
