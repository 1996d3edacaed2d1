package host

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/engine"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/slow"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/state"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
)

// PolicyFile reads the policy for an engine. The zero value is ready to use.
type PolicyFile struct {
	LogLevel slog.LevelVar // follows the policy
	mu       sync.Mutex    // so that an older file never follows a newer one
}

var logLevels = map[policy.LogLevel]slog.Level{
	policy.LogDebug: slog.LevelDebug, policy.LogInfo: slog.LevelInfo, policy.LogWarning: slog.LevelWarn,
}

// First is the policy to start with. If the file is bad, that is one which keeps the GPUs closed.
func (f *PolicyFile) First() (config state.Config) {
	var err error
	if config.Policy, err = policy.Load(policy.File); err != nil {
		last, _ := api.ReadFallback(api.FallbackFile) // without one, only root is exempt
		config.Policy, config.NoPolicy = policy.Closed(last), true
		config.Policy.Login.ConfineUnits = gate.ConfinedUnits()
		slog.Error(fmt.Sprintf("%v\n%s", err, config.AfterBadPolicy()))
	}
	config.Mode = config.Policy.Authority()
	f.LogLevel.Set(logLevels[config.Policy.LogLevel])
	return config
}

// Reload puts the file in force, with a fresh inventory. A bad file changes nothing.
func (f *PolicyFile) Reload(ctx context.Context, e *engine.Engine, drivers *Drivers) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	loaded, err := policy.Load(policy.File)
	if err != nil {
		err = fmt.Errorf("%w\n%s", err, e.Snapshot().AfterBadPolicy())
		slog.Error(err.Error())
		return err
	}
	f.LogLevel.Set(logLevels[loaded.LogLevel])
	drivers.Refresh(ctx, e, true)
	if err := e.SetConfig(ctx, state.Config{Policy: loaded, Mode: loaded.Authority()}); err != nil {
		return err
	}
	drivers.Refresh(ctx, e, false) // the new policy may call for nvidia-uvm
	slog.Info("reloaded " + policy.File)
	return nil
}

// policyReads keeps a policy file on a dead file server from costing more than one thread.
var policyReads = slow.NewPool(1)

// PolicyProblems says why the policy in force is not the one in the file. Comments and layout do not count.
func PolicyProblems(config state.Config) []string {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	written, err := slow.Do(ctx, policyReads, "", func() (policy.Policy, error) { return policy.Load(policy.File) })
	switch {
	case errors.Is(err, slow.ErrNoAnswer):
		return []string{fmt.Sprintf("%s cannot be read: %v", policy.File, err)}
	case err != nil:
		return append(strings.Split(err.Error(), "\n"), config.AfterBadPolicy())
	case config.NoPolicy || !written.Equal(config.Policy):
		return []string{policy.NotReloaded}
	}
	return nil
}
