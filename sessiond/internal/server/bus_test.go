package server

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/godbus/dbus/v5/introspect"
)

func TestManualAndBusPolicyAgreeOnWhoMayCallEachMethod(t *testing.T) {
	manual, manualErr := os.ReadFile("../../../docs/dbus.md")
	policy, policyErr := os.ReadFile("../../../etc/io.gpusessiond.Manager1.conf")
	if manualErr != nil || policyErr != nil {
		t.Fatal(manualErr, policyErr)
	}
	for _, method := range introspect.Methods(&service{}) {
		row := regexp.MustCompile("`" + method.Name + `\(.*?\| (anyone|root) \|`).FindSubmatch(manual)
		if open := strings.Contains(string(policy), `send_member="`+method.Name+`"`); row == nil ||
			open != (string(row[1]) == "anyone") {
			t.Errorf("%s: open to all is %v, and the manual has %q", method.Name, open, row)
		}
	}
}
