package policy

import (
	"slices"
	"strings"
	"testing"
)

func TestServicesAreReadHoweverTheyAreWritten(t *testing.T) {
	for _, text := range []string{
		"[services]\n\"a@1.service\" = ['3b:00.0']", "services = {'a@1.service' = ['3b:00.0']}",
		"services.'a@1'.service = ['3b:00.0']",
	} {
		p, err := Parse("f", []byte(text))
		if err != nil || !slices.Equal(p.Services["a@1.service"], []string{"3b:00.0"}) {
			t.Errorf("%s: got %v, %v", text, p.Services, err)
		}
	}
	for text, want := range map[string]string{
		"services.ollama = ['3b:00.0']":          "give its full name",
		"services.'a.service' = ['3']":           "is not a GPU's UUID or PCI address",
		"services.'a.service' = '3b:00.0'":       "must be a list",
		"services.'a.service' = []":              "list at least one GPU",
		"services.'ssh.service' = ['3b:00.0']":   "cannot be confined",
		"[service]":                              "did you mean [services]",
		"[services.'a.service']\ngpus = ['3b:']": "did you mean [services]",
	} {
		if _, err := Parse("f", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}
