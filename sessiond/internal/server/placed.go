package server

import (
	"sync"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/caller"
)

// placedCallers remembers who had a login placed, for one more call. The module hangs up as soon as it has sent
// RecordLogin, and then the bus no longer knows who it was. A bus never gives a connection's name to another.
type placedCallers struct {
	mu       sync.Mutex
	bySender map[dbus.Sender]placedCaller
}

type placedCaller struct {
	caller.Caller
	expiry *time.Timer // the module may die before its second call
}

func (p *placedCallers) add(sender dbus.Sender, c caller.Caller) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.bySender == nil {
		p.bySender = map[dbus.Sender]placedCaller{}
	}
	p.bySender[sender] = placedCaller{c, time.AfterFunc(api.MaxTimeout, func() { p.take(sender) })}
}

func (p *placedCallers) take(sender dbus.Sender) (_ caller.Caller, known bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	placed, known := p.bySender[sender]
	if known {
		placed.expiry.Stop() // it keeps the sender's name, and with that a 4 kB buffer of godbus
		delete(p.bySender, sender)
	}
	return placed.Caller, known
}
