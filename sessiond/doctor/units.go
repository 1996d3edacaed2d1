package doctor

import (
	"context"
	"regexp"
	"slices"

	"github.com/godbus/dbus/v5"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
)

var (
	loginUnits = []string{"ssh.service", "sshd.service", "cron.service", "crond.service", "atd.service"}
	deviceLine = regexp.MustCompile(`^(?:DeviceAllow|DevicePolicy|PrivateDevices|ProtectClock)\s*=`)
	limitLine  = regexp.MustCompile(`^LimitAS\s*=`)
)

// unit is what systemd says of one.
type unit struct {
	ID           string
	FragmentPath string
	DropInPaths  []string
	Slice        string
	DevicePolicy string
	DeviceAllow  []struct{ Device, Access string }
	LimitASSoft  uint64
}

func (m machine) unit(ctx context.Context, name string) (u unit, _ error) {
	if m.systemdErr != nil {
		return u, m.systemdErr
	}
	properties, err := m.systemd.GetAllPropertiesContext(ctx, name)
	for key, field := range map[string]any{
		"Id": &u.ID, "FragmentPath": &u.FragmentPath, "DropInPaths": &u.DropInPaths, "Slice": &u.Slice,
		"DevicePolicy": &u.DevicePolicy, "DeviceAllow": &u.DeviceAllow, "LimitASSoft": &u.LimitASSoft,
	} {
		if value, has := properties[key]; has && err == nil {
			err = dbus.Store([]any{value}, field)
		}
	}
	return u, err
}

func (u unit) devices() (devices []string) {
	for _, entry := range u.DeviceAllow {
		devices = append(devices, entry.Device)
	}
	return devices
}

// filters is false of a list that allows everything, as "sessiond disable" leaves one.
func (u unit) filters() bool {
	return !slices.Contains(u.devices(), "char-*") && (len(u.DeviceAllow) > 0 || u.DevicePolicy != "auto" && u.DevicePolicy != "")
}

// setting returns the last line of a unit's files that matches, but for those of one file.
func (m machine) setting(u unit, pattern *regexp.Regexp, except string) api.Source {
	files := slices.DeleteFunc(append([]string{u.FragmentPath}, u.DropInPaths...), func(file string) bool { return file == except || file == "" })
	if matches, _ := grep(m.root, pattern, files...); matches != nil { // without them the finding only lacks its line
		return matches[len(matches)-1].Source
	}
	return api.Source{}
}

func (m machine) checkFloor(ctx context.Context) []Finding {
	if !m.policy.Enforce {
		return found(Warn, api.Source{}, "sudo sessiond enable --audit=false", "there is none while enforce = false")
	}
	stranger, err := m.unit(ctx, "user-4294967200.slice") // nobody's, so it has what a new user's would
	if err != nil {
		return unknown(err)
	}
	if other := m.setting(stranger, deviceLine, api.FloorFile); !gate.IsFloor(stranger.devices()) && other.File != "" && gate.FloorIsLaid() {
		return found(Fail, other, "remove that line, and run: sudo systemctl daemon-reload", "another drop-in changes the device list of users' slices")
	} else if !gate.IsFloor(stranger.devices()) || !gate.FloorIsLaid() {
		return found(Fail, api.Source{File: api.FloorFile}, "sudo sessiond enable", "the floor is missing or changed, so a user's slice starts with the GPUs open")
	}
	if root, err := m.unit(ctx, "user-0.slice"); err != nil {
		return unknown(err)
	} else if root.filters() {
		return found(Fail, m.setting(root, deviceLine, ""), "sudo sessiond enable", "root's own slice has a device list")
	}
	return nil
}

func (m machine) checkDeviceLists(ctx context.Context) (findings []Finding) {
	const fix = "remove that line, run \"sudo systemctl daemon-reload\", and restart "
	seen := map[string]bool{}
	for _, start := range []struct {
		unit   string
		result Result
		harm   string
	}{
		{"slurmd.service", Fail, "jobs lose the GPUs that it leaves out"},
		{"system.slice", Fail, "jobs and the daemon lose the GPUs that it leaves out"}, // slurmstepd.scope is there
		{"ssh.service", Warn, "a login that stays in it, as root's does without pam_systemd, loses devices"},
		{"sshd.service", Warn, "a login that stays in it, as root's does without pam_systemd, loses devices"},
	} {
		for name := start.unit; name != ""; {
			u, err := m.unit(ctx, name)
			if err != nil {
				return unknown(err)
			}
			if u.filters() && !seen[u.ID] {
				findings = append(findings, found(start.result, m.setting(u, deviceLine, ""), fix+start.unit, "%s has a device list, so %s", u.ID, start.harm)...)
			}
			seen[u.ID], name = true, u.Slice
		}
	}
	return findings
}

func (m machine) checkUnitLimits(ctx context.Context) (findings []Finding) {
	for _, name := range loginUnits {
		if u, err := m.unit(ctx, name); err == nil && u.ID == name && u.FragmentPath != "" && u.LimitASSoft < neededKiB<<10 {
			findings = append(findings, found(Fail, m.setting(u, limitLine, ""), "set LimitAS=2G or more", "%s limits its address space, so the module refuses its logins", name)...)
		}
	}
	return findings
}
