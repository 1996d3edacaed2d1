package slurm

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

const (
	maxHosts  = 1 << 17
	maxRanges = 8   // in one name
	maxName   = 255 // bytes, of a name that a range repeats
)

var hostlistItem = regexp.MustCompile(`(?:[^,\s\[]|\[[^\]]*\]?)+`)

// ExpandHosts lists the names in a host list such as "gpu[01-04,7],login".
func ExpandHosts(list string) ([]string, error) { return expand(list) }

// expand is also for the files in gres.conf, which are named the same way.
func expand(list string) ([]string, error) {
	var names []string
	for _, item := range hostlistItem.FindAllString(list, -1) {
		if strings.Count(item, "[") > maxRanges {
			return nil, fmt.Errorf("%.80q has more than %d ranges", item, maxRanges)
		}
		expanded, err := expandItem(item, maxHosts-len(names))
		if err != nil {
			return nil, fmt.Errorf("%.80q: %w", list, err)
		}
		names = append(names, expanded...)
	}
	return names, nil
}

var errTooMany = fmt.Errorf("names more than %d hosts", maxHosts)

func expandItem(item string, limit int) ([]string, error) {
	prefix, rest, isRange := strings.Cut(item, "[")
	if limit < 1 {
		return nil, errTooMany
	}
	if !isRange {
		return []string{item}, nil
	}
	ranges, suffix, closed := strings.Cut(rest, "]")
	if !closed {
		return nil, errors.New("a [ has no ]")
	}
	suffixes, err := expandItem(suffix, limit)
	if err != nil {
		return nil, err
	}
	var names []string
	for span := range strings.SplitSeq(ranges, ",") {
		from, to, _ := strings.Cut(span, "-")
		first, firstErr := strconv.ParseUint(from, 10, 32)
		last, lastErr := strconv.ParseUint(cmp.Or(to, from), 10, 32)
		if firstErr != nil || lastErr != nil || last < first {
			return nil, fmt.Errorf("%.40q is not a range of numbers", span)
		}
		if (last-first+1)*uint64(len(suffixes)) > uint64(limit-len(names)) {
			return nil, errTooMany
		}
		for n := first; n <= last; n++ {
			for _, suffix := range suffixes {
				name := fmt.Sprintf("%s%0*d%s", prefix, len(from), n, suffix)
				if len(name) > maxName {
					return nil, fmt.Errorf("a name is longer than %d bytes", maxName)
				}
				names = append(names, name)
			}
		}
	}
	return names, nil
}
