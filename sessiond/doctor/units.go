package doctor

import (
	"context"
	"regexp"
	"slices"

	"github.com/godbus/dbus/v5"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
)

var deviceLine = regexp.MustCompile(`^(?:DeviceAllow|DevicePolicy|PrivateDevices|ProtectClock)\s*=`)

// unit is what systemd says of one.
type unit struct {
	ID           string
	FragmentPath string
	DropInPaths  []string
	Slice        string
	DevicePolicy string
	DeviceAllow  []struct{ Device, Access string }
}

func (m machine) unit(ctx context.Context, name string) (u unit, _ error) {
	if m.systemdErr != nil {
		return u, m.systemdErr
	}
	properties, err := m.systemd.GetAllPropertiesContext(ctx, name)
	for key, field := range map[string]any{
		"Id": &u.ID, "FragmentPath": &u.FragmentPath, "DropInPaths": &u.DropInPaths, "Slice": &u.Slice,
		"DevicePolicy": &u.DevicePolicy, "DeviceAllow": &u.DeviceAllow,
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
	return !slices.Contains(u.devices(), "char-*") &&
		(len(u.DeviceAllow) > 0 || u.DevicePolicy != "auto" && u.DevicePolicy != "")
}

// setting returns the last line of a unit's files that matches, but for those of one file.
func (m machine) setting(u unit, pattern *regexp.Regexp, except string) api.Source {
	files := slices.DeleteFunc(append([]string{u.FragmentPath}, u.DropInPaths...),
		func(file string) bool { return file == except || file == "" })
	if matches, _ := grep(m.root, pattern, files...); matches != nil { // or the finding only lacks its line
		return matches[len(matches)-1].Source
	}
	return api.Source{}
}

func (m machine) checkFloor(ctx context.Context) []Finding {
	if !m.policy.Enforce {
		return found(Warn, api.Source{}, "sudo sessiond enable --audit=false", auditing)
	}
	stranger, err := m.unit(ctx, "user-4294967200.slice") // nobody's, so it has what a new user's would
	if err != nil {
		return unknown(err)
	}
	other := m.setting(stranger, deviceLine, api.FloorFile)
	if !gate.IsFloor(stranger.devices()) && other.File != "" && gate.FloorIsLaid() {
		return found(Fail, other, "remove that line, and run: sudo systemctl daemon-reload",
			"another systemd drop-in changes which devices users can open")
	} else if !gate.IsFloor(stranger.devices()) || !gate.FloorIsLaid() {
		return found(Fail, api.Source{File: api.FloorFile}, "sudo sessiond enable",
			"the systemd drop-in that closes the GPUs to users from boot is missing or has been changed")
	}
	if root, err := m.unit(ctx, "user-0.slice"); err != nil {
		return unknown(err)
	} else if root.filters() {
		return found(Fail, m.setting(root, deviceLine, ""), "sudo sessiond enable",
			"systemd restricts the devices that root's logins can open (user-0.slice)")
	}
	return nil
}

func (m machine) checkDeviceLists(ctx context.Context) (findings []Finding) {
	const fix = "remove that line, run \"sudo systemctl daemon-reload\", and restart "
	const sshHarm = "a login that stays in that unit (root's, without pam_systemd) cannot open the other devices"
	seen := map[string]bool{}
	for _, start := range []struct {
		unit   string
		result Result
		harm   string
	}{
		{"slurmd.service", Fail, "jobs cannot open a GPU that is not on the list"},
		{"system.slice", Fail, "jobs and the daemon cannot open a GPU that is not on the list"}, // it has slurmstepd
		{"ssh.service", Warn, sshHarm},
		{"sshd.service", Warn, sshHarm},
	} {
		for name := start.unit; name != ""; {
			u, err := m.unit(ctx, name)
			if err != nil {
				return unknown(err)
			}
			if u.filters() && !seen[u.ID] {
				findings = append(findings, found(start.result, m.setting(u, deviceLine, ""), fix+start.unit,
					"%s allows only a list of devices, so %s", u.ID, start.harm)...)
			}
			seen[u.ID], name = true, u.Slice
		}
	}
	return findings
}
