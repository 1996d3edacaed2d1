package logins

import (
	"os"
	"path/filepath"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
)

// PrepareMoves saves an adoption 10 ms or more. Call it when logind starts a session.
//
// A move between cgroups waits for an RCU grace period, unless another move was made within the last one. A login has
// that wait when systemd moves it to its scope, and would have it again some 20 ms later, on its way into the job. So
// in between, the daemon "moves" to the cgroup that it is in. The kernel's option favordynmods has the same effect.
func (l *Service) PrepareMoves() {
	const moves, pause = 3, 8 * time.Millisecond
	if l.Engine.Snapshot().Mode != policy.ModeSlurm {
		return
	}
	own, err := process.PlaceOf(os.Getpid())
	for i := 0; i < moves && err == nil; i++ { // an error costs only that time
		err = os.WriteFile(filepath.Join(process.UnitTree(), own.Unit, "cgroup.procs"), []byte("0"), 0)
		time.Sleep(pause)
	}
}
