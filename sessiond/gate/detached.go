package gate

import (
	"fmt"

	systemd "github.com/coreos/go-systemd/v22/dbus"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// DetachedUnits matches the name of each detached run's service.
const DetachedUnits = runPrefix + "*.service"

// DetachedUnit names the service of a detached run. The key keeps it apart from one of a calendar that was lost.
func DetachedUnit(id api.BookingID, key string) string {
	return fmt.Sprintf("%s%d-%.6s.service", runPrefix, id, key)
}

// UnitProperty is the DeviceAllow of one of the user's units, from their rule.
func (r Rule) UnitProperty(unit string) systemd.Property { return deviceAllow(r.of(unit).allow) }
