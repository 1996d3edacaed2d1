package host

import (
	"context"
	"errors"
	"path/filepath"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
)

// oneInstance is a card with one MIG instance, which was made at a time.
func oneInstance(made int64) gpu.Inventory {
	const gi = "proc/driver/nvidia/capabilities/gpu0/mig/gi1"
	root := fstest.MapFS{
		"proc/devices":                {Data: []byte("195 nvidia\n240 nvidia-caps\n")},
		informationOf("0000:01:00.0"): {Data: []byte("Device Minor: 0\n")},
		gi + "/access":                {Data: []byte("DeviceFileMinor: 12\n")},
		gi + "/ci0/access":            {Data: []byte("DeviceFileMinor: 13\n"), ModTime: time.Unix(made, 0)},
	}
	survey, _ := gpu.TakeSurvey(root)
	inventory, _ := survey.Inventory(root)
	return inventory
}

func TestMIGInstanceIsNeverDescribedByAnAnswerAboutAnEarlierOne(t *testing.T) {
	file := filepath.Join(t.TempDir(), "gpus.json")
	synctest.Test(t, func(t *testing.T) {
		profiles, asked := make(chan string, 1), 0
		d := &details{file: file, answered: make(chan struct{}, 1)}
		d.ask = func(inventory gpu.Inventory, _ context.Context) (gpu.Details, error) {
			asked++
			if profile := <-profiles; profile != "" {
				return gpu.Details{inventory.Cards[0].Address(): {Profile: profile}}.Of(inventory), nil
			}
			return nil, errors.New("it failed")
		}
		want := func(when string, made int64, profile string, questions int) {
			t.Helper()
			synctest.Wait()
			got := d.addTo(oneInstance(made)).Cards[0].Part.Profile
			if synctest.Wait(); got != profile || asked != questions {
				t.Errorf("%s: got %q after %d questions, want %q after %d", when, got, asked, profile, questions)
			}
		}
		profiles <- "first"
		want("at the start", 1, "first", 1)
		time.Sleep(time.Hour)
		want("with no change", 1, "first", 1)
		want("while nvidia-smi hangs", 2, "", 2)
		want("after another change", 3, "", 2)
		profiles <- "second"
		want("after its late answer", 3, "", 3)
		profiles <- ""
		want("after a failure", 3, "", 3)
		time.Sleep(surveyInterval + time.Second)
		want("when it is tried again", 3, "", 4)
		profiles <- "third"
		want("at last", 3, "third", 4)
	})
}
