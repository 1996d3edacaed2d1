package e2e

import (
	"os"
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// withRelease gives a test a machine on which the released product is enabled. "make compat" names the commit.
func withRelease(t *testing.T) {
	t.Helper()
	commit := os.Getenv("RELEASED")
	if commit == "" {
		t.Skip(`"make compat" runs it`)
	}
	inBareLab(t)
	if err := machine(t).InstallRelease(t.Context(), commit); err != nil {
		t.Fatal(err)
	}
	root(t).run("sessiond enable && cp /usr/local/bin/sessiond /usr/local/bin/released && cp %s /root", moduleFile)
}

// upgrade installs today's product as a package would. The released client stays on the PATH, as "released".
func upgrade(t *testing.T) {
	t.Helper()
	if err := machine(t).Install(t.Context()); err != nil {
		t.Fatal(err)
	}
	script, err := os.ReadFile("../../etc/packaging/postinstall.sh")
	if err != nil {
		t.Fatal(err)
	}
	writeFile(t, "/root/postinstall", string(script))
	root(t).run("sh /root/postinstall make /usr/local/share && ! cmp -s /usr/local/bin/{sessiond,released}")
}

// wantFieldsKept checks that each field of an earlier JSON document is in a later one, with the same value.
func wantFieldsKept(t *testing.T, path string, earlier, later any) {
	t.Helper()
	switch earlier := earlier.(type) {
	case map[string]any:
		later, _ := later.(map[string]any)
		for key, value := range earlier {
			if key != "now" && key != "time" {
				wantFieldsKept(t, path+"."+key, value, later[key])
			}
		}
	case []any:
		later, _ := later.([]any)
		if len(later) != len(earlier) {
			t.Fatalf("%s was %v, and is %v", path, earlier, later)
		}
		for i := range earlier {
			wantFieldsKept(t, path+"[]", earlier[i], later[i])
		}
	default:
		wantEqual(t, path, later, earlier)
	}
}

func TestReleasedBookingsOpenWhole(t *testing.T) {
	withRelease(t)
	takeBookings(t, "booking.max_duration = '2d'")
	alice, bob := login(t, "alice"), login(t, "bob")
	alice.run(`sessiond book --gpus 2 --note 'über "all"' && sessiond release &&
		sessiond book --gpu-ids 0,1 --for 2h &&
		sessiond release --gpu-ids 1 && sessiond book --gpu-ids 3 --at 2d --note later`)
	root(t).run("sessiond book --maintenance --gpu-ids 2 --for 1d")
	run := bob.start(false, "released run --gpu-ids 1 --for 1h -- sh -c 'read -r _; try-open'")
	run.prints("has GPU 1")
	waiter := bob.start(false, "released book --gpu-ids 0 --wait")
	waiter.prints("number 1 in the queue")
	// A box has no holder to end. The released daemon reads this record as one of its own.
	writeFile(t, "/var/lib/sessiond/kills.json", `{"version":1,"kills":[{"time":"`+root(t).run("date -u +%%FT%%TZ")+
		`","signal":"SIGTERM","pid":4242,"uid":1000,"name":"python","reason":"it held GPU 3 without a booking"}]}`)
	wantText(t, alice.run("sessiond why 4242"), "was sent SIGTERM")

	reports := map[string]any{"bookings": nil, "history": nil}
	for report := range reports {
		reports[report] = decode[any](t, alice.run("sessiond %s --json", report))
	}
	upgrade(t)
	for report, before := range reports {
		wantFieldsKept(t, report, before, decode[any](t, alice.run("sessiond %s --json", report)))
	}
	wantText(t, alice.run("sessiond why 4242"), "python", "SIGTERM", "without a booking")
	alice.opens(gpuNodes(0))

	// What the released client began goes on.
	alice.run("sessiond release 2")
	waiter.exits(0)
	run.types("\n")
	run.exits(0)
	wantOpened(t, run.Printed(), gpuNodes(1))
	bob.comesToOpen(gpuNodes(0))
}

func TestReleasedDaemonIsNotAskedForAModel(t *testing.T) {
	withRelease(t)
	takeBookings(t, "")
	if err := machine(t).Install(t.Context()); err != nil { // and the daemon is not restarted
		t.Fatal(err)
	}
	alice := login(t, "alice")
	alice.fails(1, "sessiond book --model a100", "too old")
	alice.fails(125, "sessiond run --detach --memory 40G true", "too old")
	alice.opens(noNodes)
}

func TestReleasedClientWorksWithThisDaemon(t *testing.T) {
	withRelease(t)
	upgrade(t)
	alice := login(t, "alice")
	j := submit(t, "alice", "--gres=gpu:1")
	wantOpened(t, alice.run("released attach -- try-open"), j.nodes)
	wantText(t, alice.run("released job list; released job use none; released status"), "running", "alice, job "+j.id)
	cancel(t, j.id)

	writeFile(t, policyFile, "mode = 'booking'")
	root(t).run("released policy reload && released reap")
	wantEqual(t, "the booking",
		decode[api.Receipt](t, alice.run("released book --gpus 3 --json")).Booking.GPUs.String(), "0,1,2")
	alice.run("released extend --by 1h && released release --gpu-ids 2")
	alice.opens(gpuNodes(0, 1))
	bob := login(t, "bob")
	bob.fails(75, "released book --gpus 3", "alice has GPUs 0,1")
	bob.fails(1, "released release 1", "alice")
	wantOpened(t, bob.run("released run --gpu-ids 3 try-open"), gpuNodes(3))
	bob.await("released history | grep bob")
	for _, report := range []string{
		"bookings", "history", "report", "sessions", "why", "policy show", "metrics", "status",
	} {
		alice.run("released %s | grep .", report)
	}
}

// An sshd that loaded the module before an upgrade goes on with that copy.
func TestReleasedModuleWorksWithThisDaemon(t *testing.T) {
	withRelease(t)
	older := submit(t, "alice", "--gres=gpu:1")
	submit(t, "alice", "--gres=gpu:2")
	joined := login(t, "alice")
	joined.run("sessiond job use %s", older.id)
	slow, err := machine(t).SlowLogin(t.Context(), "alice", func() { upgrade(t) })
	if err != nil {
		t.Fatal(err)
	}
	defer slow.Close()
	shell{slow, t}.isIn(older) // by the choice that the released daemon stored
	root(t).run("loginctl terminate-session %s", joined.run("echo $XDG_SESSION_ID"))
	joined.awaitDisconnect()

	setModuleOptions(t, "timeout=2s")
	const fallbackFile = "/var/lib/sessiond/fallback.json"
	root(t).run("cp %s /root/today.so; install /root/pam_sessiond.so %[1]s", moduleFile)
	login(t, "bob").isConfined()
	changePolicy(t, "mode = 'booking'")
	root(t).run("scancel -u alice; sessiond book --user bob --gpu-ids 3")
	wantText(t, login(t, "bob").screen("true"), "this login has GPU 3")

	// Without a daemon, each module reads the other release's fallback.
	root(t).run("systemctl stop sessiond")
	login(t, "bob").opens(gpuNodes(3))
	root(t).run("install /root/today.so %s; rm %s", moduleFile, fallbackFile)
	writeFile(t, fallbackFile, `{"version":1,"mode":"booking","exempt":{},"need_job":[],
		"grants":[{"uid":1001,"devices":[{"major":195,"minor":1}],"until":"2999-01-01T00:00:00Z"}]}`)
	login(t, "bob").opens(gpuNodes(3))
}
