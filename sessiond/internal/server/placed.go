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
	bySender map[dbus.Sender]caller.Caller
}

func (p *placedCallers) add(sender dbus.Sender, c caller.Caller) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.bySender == nil {
		p.bySender = map[dbus.Sender]caller.Caller{}
	}
	p.bySender[sender] = c
	time.AfterFunc(api.MaxTimeout, func() { p.take(sender) }) // the module may have died
}

func (p *placedCallers) take(sender dbus.Sender) (_ caller.Caller, known bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	c, known := p.bySender[sender]
	delete(p.bySender, sender)
	return c, known
}
