package host

import (
	"context"
	"fmt"
	"log/slog"
	"sync"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/engine"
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
	if config.Policy, config.PolicyErr = policy.Load(policy.File); config.PolicyErr != nil {
		last, _ := api.ReadFallback(api.FallbackFile) // without one, only root is exempt
		config.Policy, config.NoPolicy = policy.Closed(last), true
		config.Policy.Login.ConfineUnits = gate.ConfinedUnits()
		slog.Error(fmt.Sprintf("%v\n%s", config.PolicyErr, config.AfterBadPolicy()))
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
		_ = e.SetPolicyErr(ctx, err) // fails only when ctx ends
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
