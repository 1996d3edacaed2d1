package api

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// FallbackFile is kept by the daemon, and read by the module when the daemon does not answer.
const FallbackFile = StateDir + "/fallback.json"

// ExemptFile repeats who is exempt, in a form that the module can read when its Go fails.
const ExemptFile = StateDir + "/exempt"

// FallbackVersion is the format of the fallback file.
const FallbackVersion = 1

// Fallback is what a login needs to know of the last good policy, and of the bookings.
type Fallback struct {
	Version int      `json:"version"`
	Mode    string   `json:"mode,omitempty"`
	Audit   bool     `json:"audit,omitempty"`
	Exempt  Accounts `json:"exempt"`
	NeedJob []string `json:"need_job"` // PAM services whose logins are refused without a job
	Grants  []Grant  `json:"grants,omitempty"`
	GPUs    []GPU    `json:"gpus,omitempty"` // to name the granted ones
	AMD     bool     `json:"amd,omitempty"`  // AMD's GPUs are managed
}

// Grant is an active booking.
type Grant struct {
	UID     UID       `json:"uid"`
	Devices []Device  `json:"devices"`
	Until   time.Time `json:"until"`
	Bars    string    `json:"bars,omitempty"` // why others' logins are refused meanwhile, if they are
}

// Granted returns the devices that a user has booked.
func (f Fallback) Granted(uid UID, now time.Time) (devices []Device) {
	for _, grant := range f.Grants {
		if grant.UID == uid && now.Before(grant.Until) {
			devices = append(devices, grant.Devices...)
		}
	}
	return devices
}

// Bars returns why a booking keeps a login out, unless its user is exempt, or "".
func (f Fallback) Bars(login Login, now time.Time) string {
	if f.Granted(login.UID, now) != nil { // a guest
		return ""
	}
	for _, grant := range f.Grants {
		if grant.Bars != "" && grant.UID != login.UID && now.Before(grant.Until) && !Unattended(login.Service) {
			return grant.Bars
		}
	}
	return ""
}

// ExemptLines returns the content of ExemptFile: "user NAME", "group NAME" or, in audit mode, "everyone".
func (f Fallback) ExemptLines() (lines []byte) {
	if f.Audit {
		return []byte("everyone\n")
	}
	add := func(kind string, names []string) {
		for _, name := range names {
			if !strings.Contains(name, "\n") { // no account has such a name
				lines = fmt.Appendf(lines, "%s %s\n", kind, name)
			}
		}
	}
	add("user", f.Exempt.Users)
	add("group", f.Exempt.Groups)
	return lines
}

// Unattended reports whether a PAM service runs jobs for users who are away. A job that it is refused is lost.
func Unattended(service string) bool {
	return slices.Contains([]string{"cron", "crond", "atd"}, service)
}

// Format returns the file's version.
func (f Fallback) Format() int { return f.Version }

// ReadFallback reads the file. With an error it returns a fallback that exempts only root.
func ReadFallback(path string) (Fallback, error) { return ReadFormat[Fallback](path, FallbackVersion) }
