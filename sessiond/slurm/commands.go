package slurm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// command prepares one of Slurm's programs, from where the node's slurmd is installed and with its configuration.
func (n *Node) command(ctx context.Context, name string, args ...string) *exec.Cmd {
	command := exec.CommandContext(ctx, cmp.Or(n.slurmd.besideProgram("bin/"+name), name), args...)
	if command.Env = os.Environ(); n.confErr == nil {
		command.Env = append(command.Env, "SLURM_CONF="+n.Conf.Path)
	}
	return command
}

// Version is what the node's Slurm prints for -V, or "".
func (n *Node) Version(ctx context.Context) string {
	out, err := exec.CommandContext(ctx, cmp.Or(n.slurmd.program, "slurmd"), "-V").Output()
	if err != nil { // slurmd is on root's PATH alone
		out, _ = n.command(ctx, "scontrol", "-V").Output()
	}
	return string(out)
}

// SourceJob asks the slurmd at the other end of an SSH connection which job made it.
// The answer is that machine's word, and may name anyone's job.
func (n *Node) SourceJob(ctx context.Context, sshConnection string) (api.JobID, error) {
	var fromAddr, toAddr string
	var fromPort, toPort uint16
	_, scanErr := fmt.Sscan(sshConnection, &fromAddr, &fromPort, &toAddr, &toPort)
	from, fromErr := netip.ParseAddr(fromAddr)
	to, toErr := netip.ParseAddr(toAddr)
	if errors.Join(scanErr, fromErr, toErr) != nil {
		return 0, fmt.Errorf("%q is not an SSH connection", sshConnection)
	}
	from, to = from.Unmap().WithZone(""), to.Unmap().WithZone("")
	family := "6"
	if from.Is4() {
		family = "4"
	}
	scontrol := n.command(ctx, "scontrol", "callerid",
		from.String(), fmt.Sprint(fromPort), to.String(), fmt.Sprint(toPort), family)
	out, err := scontrol.Output()
	if err != nil {
		return 0, fmt.Errorf("%s: %w", scontrol, err)
	}
	id, _, _ := strings.Cut(string(out), " ")
	return api.ParseJobID(id)
}

// EndTimes is TimeLimits without the jobs that have none.
func (n *Node) EndTimes(ctx context.Context) (map[api.JobID]time.Time, error) {
	ends, err := n.TimeLimits(ctx)
	maps.DeleteFunc(ends, func(_ api.JobID, end time.Time) bool { return end.IsZero() })
	return ends, err
}

// TimeLimits asks slurmctld when the node's jobs reach their time limits. A job that has none gets the zero time.
// Never call it for a login.
func (n *Node) TimeLimits(ctx context.Context) (map[api.JobID]time.Time, error) {
	squeue := n.command(ctx, "squeue", "--noheader", "--all", "--nodelist="+n.Name, "--format=%A %e %l")
	squeue.Env = append(squeue.Env, "SLURM_TIME_FORMAT=%s")
	out, err := squeue.Output()
	ends := map[api.JobID]time.Time{}
	for line := range strings.Lines(string(out)) {
		var id api.JobID
		var end, limit string
		if _, err := fmt.Sscan(line, &id, &end, &limit); err != nil {
			continue
		}
		if seconds, err := strconv.ParseInt(end, 10, 64); limit == "UNLIMITED" {
			ends[id] = time.Time{}
		} else if err == nil {
			ends[id] = time.Unix(seconds, 0)
		}
	}
	return ends, err
}

var compoundID = regexp.MustCompile(`^(\d+)[_+]\d+$`)

// IsJobName reports whether text has the form that ResolveJob reads.
func IsJobName(text string) bool {
	_, err := api.ParseJobID(text)
	return err == nil || compoundID.MatchString(text)
}

// ResolveJob reads a job as squeue shows it. A task of an array (12_3) or a component of a
// heterogeneous job (12+1) has a number of its own, which only slurmctld knows.
func ResolveJob(ctx context.Context, text string) (api.JobID, error) {
	parts := compoundID.FindStringSubmatch(text)
	if parts == nil {
		return api.ParseJobID(text)
	}
	out, err := exec.CommandContext(ctx, "squeue", "--noheader", "--jobs="+parts[1], "--format=%i %A").Output()
	if err != nil {
		return 0, fmt.Errorf("squeue does not know job %s (%w); use its number from \"sessiond job list\"", text, err)
	}
	for line := range strings.Lines(string(out)) {
		if id, ok := strings.CutPrefix(strings.TrimSpace(line), text+" "); ok {
			return api.ParseJobID(id)
		}
	}
	return 0, fmt.Errorf("job %s is not running", text)
}
