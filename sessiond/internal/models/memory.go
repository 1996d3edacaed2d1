package models

import (
	"regexp"
	"strconv"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

var profileMemory = regexp.MustCompile(`\dg\.(\d{1,4})gb`)

// soldMemory is the size that people know a GPU by, from the size that its driver reports.
func soldMemory(reported api.MiB, profile string) api.MiB {
	if found := profileMemory.FindStringSubmatch(profile); found != nil {
		gib, _ := strconv.Atoi(found[1]) // the pattern has checked it
		return api.MiB(gib) * api.GiB
	}
	// ECC takes a sixteenth of GDDR memory: a 24 GB A10 reports 23028 MiB. Such cards come in multiples of 8 GB.
	if withECC := roundUp(reported * 16 / 15); withECC%(8*api.GiB) == 0 && withECC <= 64*api.GiB {
		return withECC
	}
	return roundUp(reported) // the firmware keeps some: an 80 GB H100 reports 81559 MiB
}

func roundUp(size api.MiB) api.MiB { return (size + api.GiB - 1) / api.GiB * api.GiB }
