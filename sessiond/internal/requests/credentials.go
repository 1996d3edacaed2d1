package requests

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/caller"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/nss"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
)

// rlimits are in the kernel's order, which is that of the lines of /proc/PID/limits.
var rlimits = strings.Fields(
	"CPU FSIZE DATA STACK CORE RSS NPROC NOFILE MEMLOCK AS LOCKS SIGPENDING MSGQUEUE NICE RTPRIO RTTIME")

// credentialsOf takes the kernel's word, so that a detached run gets nothing that its caller did not have.
func credentialsOf(ctx context.Context, c caller.Caller) (credentials booking.Credentials, _ error) {
	p, err := c.Open()
	if err != nil {
		return credentials, err
	}
	defer p.Close()
	status, statusErr := os.ReadFile(fmt.Sprintf("/proc/%d/status", c.PID))
	limits, limitsErr := os.ReadFile(fmt.Sprintf("/proc/%d/limits", c.PID))
	stat, statErr := process.Stat(c.PID)
	account, accountErr := nss.System.UserByID(ctx, uint32(c.UID))
	if err := errors.Join(statusErr, limitsErr, statErr, accountErr); err != nil {
		return credentials, err
	}
	// The process may have become a setuid program since it called, whose groups are not the user's to have.
	uids := fmt.Sprintf("\nUid:\t%d\t%[1]d\t%[1]d\t%[1]d\n", c.UID)
	if !strings.Contains(string(status), uids) || !p.Alive() {
		return credentials, fmt.Errorf("process %d is not the caller's", c.PID)
	}
	credentials.Nice = int32(stat.Nice)
	for i, gid := range groupsIn(string(status)) {
		if fmt.Sprint(gid) == account.Gid {
			continue
		}
		switch _, err := nss.System.GroupByID(ctx, gid); {
		case nss.Unknown(err): // systemd would refuse it
		case err != nil:
			return credentials, err
		case i == 0:
			credentials.Group = &gid
		default:
			credentials.Groups = append(credentials.Groups, gid)
		}
	}
	credentials.Limits, err = parseLimits(string(limits))
	return credentials, err
}

// groupsIn returns the real group in a /proc/PID/status, and then the supplementary ones.
func groupsIn(status string) (gids []uint32) {
	for line := range strings.Lines(status) {
		key, value, _ := strings.Cut(line, ":")
		for i, field := range strings.Fields(value) {
			if gid, err := strconv.ParseUint(field, 10, 32); err == nil && (key == "Groups" || key == "Gid" && i == 0) {
				gids = append(gids, uint32(gid))
			}
		}
	}
	return gids
}

func parseLimits(text string) (map[string]booking.Rlimit, error) {
	const nameWidth = 26
	limits, lines := map[string]booking.Rlimit{}, strings.Split(text, "\n")
	if len(lines) <= len(rlimits) {
		return nil, process.ErrEnded
	}
	for i, name := range rlimits {
		line := lines[i+1]
		figures := strings.ReplaceAll(line[min(nameWidth, len(line)):], "unlimited", fmt.Sprint(uint64(math.MaxUint64)))
		var limit booking.Rlimit
		if _, err := fmt.Sscan(figures, &limit.Soft, &limit.Hard); err != nil {
			return nil, fmt.Errorf("the limit %q: %w", line, err)
		}
		limits[name] = limit
	}
	return limits, nil
}
