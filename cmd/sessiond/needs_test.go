package main

import (
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

func TestMemoryAsPeopleWriteIt(t *testing.T) {
	for text, want := range map[string]memorySize{
		"40G": 40960, "40g": 40960, "40GB": 40960, "40GiB": 40960, "40Gi": 40960, "40 gb": 40960, "40960M": 40960,
		"40960MiB": 40960, "1.5G": 1536, "1,5G": 1536, ".5T": 524288,
		"": 0, "40": 0, "0G": 0, "-1G": 0, "G": 0, "40K": 0, "40,960M": 0, "1e3G": 0, "99999999999999999999T": 0,
	} {
		var got memorySize
		if err := got.Set(text); got != want || (err == nil) != (want != 0) {
			t.Errorf("%q: got %d, %v", text, got, err)
		}
		var padded memorySize
		if err := padded.Set(" " + text + " "); padded != want || (err == nil) != (want != 0) {
			t.Errorf("%q between spaces: got %d, %v", text, padded, err)
		}
	}
}

func TestSuggestedModelsNeedNoQuotes(t *testing.T) {
	for model, want := range map[api.Model]string{
		{Name: "NVIDIA A100-SXM4-80GB"}: "a100-sxm4-80gb", {Name: "NVIDIA GeForce RTX 3080 Ti"}: "rtx-3080-ti",
		{Name: "Tesla T4"}: "t4", {Name: "NVIDIA RTX PRO 6000"}: "rtx-pro-6000",
		{Name: "NVIDIA TITAN V"}:                     "nvidia-titan-v",
		{Name: "NVIDIA A100", Profile: "1g.10gb+me"}: "1g.10gb+me", {}: "",
	} {
		if got := suggestModel(model); got != want {
			t.Errorf("%s: got %q, want %q", model, got, want)
		}
	}
}
