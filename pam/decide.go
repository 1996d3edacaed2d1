package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/coreos/go-systemd/v22/journal"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

const (
	retryInterval = 250 * time.Millisecond
	tellAdmin     = "Please tell the administrator."
)

// decide has the login placed, proves the result and records it, all before the host stops waiting.
func decide(
	host host, login api.Login, started time.Time, timeout time.Duration, admitsWithoutJob func(context.Context) bool,
) api.Decision {
	after := func(tenths time.Duration) time.Time { return started.Add(timeout * tenths / 10) }
	ctx, cancel := context.WithDeadline(context.Background(), after(9))
	defer cancel()
	// The daemon gives up before we stop listening, and that leaves time for the fallback.
	login.Deadline = api.In(time.Until(after(7)))
	listening, stop := context.WithDeadline(ctx, after(8))
	defer stop()

	login.Open, _ = host.probe() // the proof below reports the error
	client, placement, err := askDaemon(listening, login, after(4))
	if err != nil {
		placement = confineUnattended(host, login, withoutDaemon(ctx, login, err), timeout)
	}
	if placement.Outcome == api.Refused && !booksGPUs() && admitsWithoutJob(ctx) {
		placement.Outcome = api.Confined // the daemon confines a login before it refuses one, and the proof follows
	}
	open, err := host.probe()
	if placement.Outcome != api.Adopted && !within(open, placement.Granted) {
		// A booking may have begun since the daemon answered.
		fallback, _ := api.ReadFallback(api.FallbackFile)
		placement.Granted = append(placement.Granted, fallback.Granted(login.UID, time.Now())...)
	}
	decision := api.Decision{Login: login, Placement: proven(placement, open, err), Open: open}
	decision.Took = time.Since(started)
	if client == nil && switchedOff(login.Service) {
		decision.Placement = api.Placement{Outcome: api.Exempt, Reason: "gpu-sessiond was disabled during this login"}
	}

	if client == nil || tellDaemon(listening, client, decision) != nil {
		record(ctx, decision)
	}
	return decision
}

// tellDaemon waits only for the record of a refusal, which delays nobody's work and is what an admin will look for.
func tellDaemon(ctx context.Context, client *api.Client, decision api.Decision) error {
	if decision.Placement.Outcome == api.Refused {
		return client.RecordLogin(ctx, decision)
	}
	return client.PostLogin(ctx, decision)
}

// askDaemon tries again until lastTry while no daemon is there, so that a restart goes unnoticed.
func askDaemon(ctx context.Context, login api.Login, lastTry time.Time) (*api.Client, api.Placement, error) {
	for {
		client, err := api.Dial(ctx)
		if err == nil {
			go api.Encode(api.Decision{}) // the first use of a type is slow, so it is made while the daemon works
			placement, placeErr := client.PlaceParent(ctx, login)
			if placeErr == nil {
				return client, placement, nil
			}
			client.Close()
			err = placeErr
		}
		if !errors.Is(err, api.ErrNotRunning) || time.Now().After(lastTry) {
			return nil, api.Placement{}, err
		}
		time.Sleep(retryInterval)
	}
}

// withoutDaemon decides from the last good policy. The floor is what confines the login.
func withoutDaemon(ctx context.Context, login api.Login, cause error) api.Placement {
	placement := api.Placement{Outcome: api.Confined, Reason: cause.Error(), Notes: []string{tellAdmin}}
	fallback, err := api.ReadFallback(api.FallbackFile)
	if err != nil {
		placement.Reason += fmt.Sprintf(", and the saved copy of its policy cannot be read (%v)", err)
	}
	placement.Audit, placement.Granted = fallback.Audit, fallback.Granted(login.UID, time.Now())
	exempt, _ := fallback.Exempt.Exempts(ctx, login.UID)
	switch bars := fallback.Bars(login, time.Now()); {
	case exempt:
		placement.Outcome = api.Exempt
	case bars != "":
		return api.Placement{Outcome: api.Refused, Audit: fallback.Audit, Reason: bars}
	case slices.Contains(fallback.NeedJob, login.Service):
		placement.Outcome = api.Refused
		placement.Reason += ", so your jobs cannot be checked"
	case placement.Granted != nil:
		placement.Outcome, placement.GPUs = api.Booked, fallback.GPUs
	}
	return placement
}

// booksGPUs reports whether a refusal is for an exclusive booking, and has nothing to do with jobs.
func booksGPUs() bool {
	fallback, _ := api.ReadFallback(api.FallbackFile)
	return fallback.Mode == "booking"
}

// confineUnattended puts a cron or at job under the floor, which without the daemon nothing else would do. Such a job
// is lost if it is refused, and nobody waits for it, so this step has a timeout of its own.
func confineUnattended(host host, login api.Login, placement api.Placement, timeout time.Duration) api.Placement {
	confined := placement.Outcome == api.Confined || placement.Outcome == api.Booked
	if !api.Unattended(login.Service) || !confined || placement.Audit {
		return placement
	}
	if open, err := host.probe(); err == nil && within(open, placement.Granted) { // by pam_systemd
		return placement
	}
	host.waitLonger()
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	if err := api.Confine(ctx, login); err != nil { // the proof then refuses it
		placement.Reason += ", and " + err.Error()
	}
	placement.Outcome = api.Confined
	return placement
}

// switchedOff reports whether "sessiond disable" has run since this process read its stack, as it does before
// it asks for a password. That takes both signs: either alone could be an accident.
func switchedOff(service string) bool {
	_, floorErr := os.Stat(api.FloorFile)
	stack, stackErr := os.ReadFile(filepath.Join("/etc/pam.d", filepath.Base(service)))
	// The file is gone if "sessiond enable" had copied it from the distribution's directory.
	read := stackErr == nil || errors.Is(stackErr, fs.ErrNotExist)
	return errors.Is(floorErr, fs.ErrNotExist) && read && !bytes.Contains(stack, []byte("pam_sessiond.so"))
}

// proven returns the placement if the kernel bears it out, and otherwise a refusal.
func proven(placement api.Placement, open []api.Device, probeErr error) api.Placement {
	var doubt string
	switch {
	case placement.Audit || placement.Outcome == api.Exempt || placement.Outcome == api.Refused:
		return placement
	case probeErr != nil:
		doubt = fmt.Sprintf("the check of which GPUs this login can open has failed (%v)", probeErr)
	case placement.Outcome == api.Adopted || within(open, placement.Granted):
		return placement
	default:
		doubt = "the GPUs could not be closed for this login"
	}
	if placement.Reason != "" {
		doubt += " (" + placement.Reason + ")"
	}
	placement.Outcome, placement.Reason, placement.Notes = api.Refused, doubt, []string{tellAdmin}
	return placement
}

func within(open, granted []api.Device) bool {
	return !slices.ContainsFunc(open, func(device api.Device) bool { return !slices.Contains(granted, device) })
}

// record writes the journal entry that the daemon could not.
func record(ctx context.Context, decision api.Decision) {
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		message, fields := decision.JournalEntry()
		_ = journal.Send(message, journal.PriWarning, fields) // there is nowhere else to report to
	}()
	select {
	case <-sent:
	case <-ctx.Done(): // journald is stuck
	}
}
