package api

import "fmt"

// FallbackFile is kept by the daemon, and read by the module when the daemon does not answer.
const FallbackFile = StateDir + "/fallback.json"

// FallbackVersion is the format of the fallback file.
const FallbackVersion = 1

// Fallback is what a login needs to know of the last good policy.
type Fallback struct {
	Version int        `json:"version"`
	Exempt  Exemptions `json:"exempt"`
	NeedJob []string   `json:"need_job"` // PAM services whose logins are refused without a job
}

// ReadFallback reads the file. With an error it returns a fallback that exempts only root.
func ReadFallback(path string) (Fallback, error) {
	fallback, err := ReadDocument[Fallback](path)
	if err != nil {
		return Fallback{}, err
	}
	if fallback.Version != FallbackVersion {
		return Fallback{}, fmt.Errorf("%s has format %d, not %d", path, fallback.Version, FallbackVersion)
	}
	return fallback, nil
}
