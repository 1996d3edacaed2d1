// Package hosts asks other machines for their status, over the user's own ssh.
package hosts

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/slurm"
)

const (
	// Variable holds the default list. Without it, that comes from the user's file, or else from SiteFile.
	Variable = "SESSIOND_HOSTS"
	// SiteFile is the default list for all users of a machine.
	SiteFile = "/etc/sessiond/hosts"

	maxHosts    = 256 // all are asked at once, so that none waits for another
	maxName     = 255
	maxFileSize = 64 << 10
)

// Name is a destination for ssh, "host" or "user@host". It has no character that ssh or a shell treats specially:
// ssh puts it into the user's ProxyCommand unquoted.
type Name string

// List is hosts in the order in which they were given, each once.
type List []Name

var (
	hostName = regexp.MustCompile(`^\w[\w.-]*$`)
	userName = regexp.MustCompile(`^\w[\w.@-]*$`)
)

func parseName(text string) (Name, error) {
	at := strings.LastIndex(text, "@")
	host := text[at+1:]
	address, err := netip.ParseAddr(host)
	isHost := hostName.MatchString(host) || err == nil && address.Zone() == ""
	if !isHost || at >= 0 && !userName.MatchString(text[:at]) || len(text) > maxName {
		return "", fmt.Errorf("%.80q is not a host name such as gpu01, alice@gpu01 or gpu[01-08]. "+
			"A port or any other ssh option belongs in ~/.ssh/config", text)
	}
	return Name(text), nil
}

// Add appends the hosts of a list in Slurm's syntax, such as "gpu[01-04,7],login".
func (l *List) Add(text string) error {
	expanded, err := slurm.ExpandHosts(text)
	if err != nil {
		return err
	}
	for _, item := range expanded {
		name, err := parseName(item)
		switch {
		case err != nil:
			return err
		case slices.Contains(*l, name):
		case len(*l) == maxHosts:
			return fmt.Errorf("at most %d hosts can be asked at once; split the list", maxHosts)
		default:
			*l = append(*l, name)
		}
	}
	return nil
}

// Default returns the first list that is there: the variable's, the user's or the site's.
func Default() (list List, _ error) {
	if err := list.Add(os.Getenv(Variable)); err != nil {
		return nil, fmt.Errorf("$%s: %w", Variable, err)
	} else if list != nil {
		return list, nil
	}
	files := []string{SiteFile}
	if dir, err := os.UserConfigDir(); err == nil { // a service may have no home
		files = []string{filepath.Join(dir, "sessiond/hosts"), SiteFile}
	}
	for _, file := range files {
		if list, err := readFile(file); !errors.Is(err, fs.ErrNotExist) {
			return list, err
		}
	}
	return nil, fmt.Errorf("there is no default list of hosts. Write the names in %s, one a line, or set $%s",
		strings.Join(files, " or "), Variable)
}

func readFile(path string) (list List, _ error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	decoded := transform.NewReader(file, unicode.BOMOverride(unicode.UTF8.NewDecoder()))
	text, err := io.ReadAll(io.LimitReader(decoded, maxFileSize+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxFileSize {
		return nil, fmt.Errorf("%s is larger than %d KiB, so it is not a list of hosts", path, maxFileSize>>10)
	}
	for i, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text)), "\n") {
		line, _, _ = strings.Cut(line, "#")
		if err := list.Add(strings.Join(strings.Fields(line), " ")); err != nil {
			return nil, fmt.Errorf("%s:%d: %w", path, i+1, err)
		}
	}
	if list == nil {
		return nil, fmt.Errorf("%s names no host. Write the names in it, one a line", path)
	}
	return list, nil
}
