package holders

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/container"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/units"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/process"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/when"
)

// Account is what NSS says of a user.
type Account struct {
	Name   string
	Exempt bool
	Known  bool // else it cannot be told whether they are exempt
}

// LookUpAccounts returns a function that asks NSS once about each user.
func LookUpAccounts(ctx context.Context, p policy.Policy) func(api.UID) Account {
	accounts := map[api.UID]Account{}
	return func(uid api.UID) Account {
		if _, asked := accounts[uid]; !asked {
			name, _ := uid.LookUp(ctx) // a number will do
			exempt, err := p.Exempt.Exemption(ctx, uid)
			accounts[uid] = Account{Name: name, Exempt: exempt, Known: err == nil}
		}
		return accounts[uid]
	}
}

// Facts is what holders are judged by. Its functions are called only where they would decide.
type Facts struct {
	Policy     policy.Policy
	Cards      []gpu.Card
	Calendar   booking.Calendar
	Doubt      string // why nothing may be ended now, if so
	Account    func(api.UID) Account
	AtSeat     func(api.UID) bool  // whether a user is logged in at the machine's own screen
	JobMayHave func(gpu.Card) bool // true also where that is not known
	// SeatsUnknown means that logind did not answer. A holder that may be the display server is then spared,
	// but unlike the display server it stays in the way of a hand-over.
	SeatsUnknown bool
}

// Verdict is the judgement of one process's hold on one GPU.
type Verdict struct {
	api.Holder
	ID     process.ID
	Card   booking.GPU
	Reason string // why it has no claim, if it has none
}

// Condemned reports whether the process is to be ended for this hold.
func (v Verdict) Condemned() bool { return v.Standing.Unclaimed() && v.Spared == "" }

// InTheWay reports whether the hold keeps the GPU from being handed to a user.
func (v Verdict) InTheWay(of api.UID) bool { return v.Standing != api.Service && v.UID != of }

// Judge returns a verdict for each process and each GPU that it holds. It goes by cgroup and uid, never by name.
func Judge(processes []Process, f Facts) (verdicts []Verdict) {
	for _, p := range processes {
		held := slices.DeleteFunc(slices.Clone(f.Cards), func(card gpu.Card) bool { return !p.holds(card) })
		for _, card := range held {
			v := Verdict{ID: p.ID, Card: booking.GPUOf(card.GPU), Holder: api.Holder{
				GPU: card.Index, PID: p.ID.PID, UID: p.owner(), User: f.Account(p.owner()).Name,
				Name: p.Name, Job: p.Job,
				Container: api.Text(container.ID(p.Place)),
			}}
			if v.Standing, v.Reason = f.standing(p, card); v.Standing.Unclaimed() {
				v.Spared = f.spared(p, card, held, v.Standing, processes)
			}
			if v.Standing == api.Service { // an MPS server works for its clients, which are holders themselves
				v.Unit, v.Computes = api.Text(p.Place.Leaf()), p.Computes && !p.MPSServer
			}
			verdicts = append(verdicts, v)
		}
	}
	return verdicts
}

func (p Process) holds(card gpu.Card) bool {
	return slices.ContainsFunc(card.Nodes(), func(node api.Device) bool { return slices.Contains(p.Devices, node) })
}

// Users are those whose accounts Judge may ask for.
func (p Process) Users() []api.UID {
	inSlice, _ := p.Place.User()
	return slices.Compact([]api.UID{p.UID, p.owner(), inSlice})
}

// Unexplained returns the processes that have only the control node open, and no reason to. They hold no GPU that
// can be named, so they are in nobody's way.
func Unexplained(processes []Process, f Facts) (unexplained []Process) {
	for _, p := range processes {
		if !p.ControlOnly || p.Devices != nil || p.InJob || f.isService(p) || f.Account(p.owner()).Exempt {
			continue
		}
		if !slices.ContainsFunc(f.Calendar.Bookings,
			func(b booking.Booking) bool { return b.Begun() && b.Admits(p.owner()) }) {
			unexplained = append(unexplained, p)
		}
	}
	return unexplained
}

// owner is the user whose grant the process lives under: that of a rootless container has another uid.
func (p Process) owner() api.UID {
	if uid, inSlice := p.Place.User(); inSlice && !p.InJob {
		return uid
	}
	if container.Ownerless(p.Place) && !p.InJob {
		return 0 // the uids in it need not be this machine's
	}
	return p.UID
}

func (f Facts) standing(p Process, card gpu.Card) (_ api.Standing, reason string) {
	owner := p.owner()
	current, booked := f.Calendar.On(booking.GPUOf(card.GPU))
	switch {
	case p.InJob:
		return api.InJob, ""
	case f.isService(p):
		return api.Service, ""
	case !card.Managed:
		return api.Owner, ""
	case p.Exiting: // and on cgroup v1 it no longer shows where it was
		return api.Exiting, ""
	case container.Ownerless(p.Place):
		return api.Container, fmt.Sprintf("it has GPU %d open, and is not part of a job or a booking", card.Index)
	case booked && current.Admits(owner):
		return api.Owner, ""
	case f.Account(owner).Exempt || f.Account(p.UID).Exempt:
		return api.Exempted, ""
	}
	for _, l := range f.Calendar.Leftovers {
		if l.UID == owner && l.GPU.Is(booking.GPUOf(card.GPU)) {
			ended := when.Format(l.Ended)
			reason = fmt.Sprintf("it still has GPU %d open, which booking %d had until %s",
				card.Index, l.Booking, ended)
			if booked && current.ID == l.Booking {
				reason = fmt.Sprintf("it still has GPU %d open, which %s shared until %s",
					card.Index, current.User, ended)
			} else if booked {
				reason += fmt.Sprintf(", and %s's booking %d needs it", current.User, current.ID)
			}
			return api.Overrun, reason
		}
	}
	return api.Stray, fmt.Sprintf("it has GPU %d open without a job or a booking", card.Index)
}

func (f Facts) isService(p Process) bool {
	if units.Exempt(f.Policy, p.Place) || units.Assigned(f.Policy, p.Place) != "" {
		return true
	}
	if p.MPSServer && p.UID == 0 { // it serves whoever has the GPU, and its clients are holders themselves
		return true
	}
	if uid, inSlice := p.Place.User(); inSlice {
		return api.IsDisplayManager(f.Account(uid).Name) || p.Display && !f.SeatsUnknown && f.AtSeat(uid)
	}
	return p.Place.Container() == "" && units.IsSystemAccount(p.UID) && strings.HasSuffix(p.Place.Leaf(), ".service")
}

// spared returns why a holder without a claim is not ended, or "".
func (f Facts) spared(p Process, card gpu.Card, held []gpu.Card, standing api.Standing, all []Process) string {
	_, needed := f.Calendar.On(booking.GPUOf(card.GPU))
	switch strays, overrun := f.Policy.Strays, f.Policy.Booking.Overrun; {
	case f.Doubt != "":
		return f.Doubt
	case slices.ContainsFunc(held, gpu.Card.Unidentified):
		return "nvidia-smi does not say which MIG instance it uses, and its user may have booked that one"
	case standing == api.Overrun && overrun == policy.Never:
		return "this machine does not kill processes when a booking ends"
	case standing == api.Overrun && overrun == policy.WhenNeeded && !needed:
		return "nobody needs the GPU yet"
	case standing != api.Overrun && strays.Action != policy.Kill:
		return "this machine only reports such processes"
	case standing == api.Container && strays.Containers != policy.Kill:
		return "this machine only reports containers"
	case !f.Account(p.owner()).Known:
		return "its user or an exempt group cannot be looked up, so it may be exempt"
	case p.Display && f.SeatsUnknown:
		return "logind does not answer, so it may be the display server"
	case p.ControlOnly:
		return "it has closed the GPU but kept /dev/nvidiactl open, so it may or may not still use the GPU"
	case p.MPSServer && slices.ContainsFunc(all, p.serves):
		return "it is an MPS server that may have clients"
	case slices.ContainsFunc(all, func(server Process) bool { return server.serves(p) }):
		return "it may be an MPS client, and killing one client can harm the others"
	}
	for _, other := range held {
		current, booked := f.Calendar.On(booking.GPUOf(other.GPU))
		switch {
		case standing == api.Container && (booked || f.JobMayHave(other)):
			return fmt.Sprintf("whoever has GPU %d may have started it", other.Index)
		case standing == api.Container && f.isAssigned(other):
			return fmt.Sprintf("the service that is assigned GPU %d may have started it", other.Index)
		case booked && current.Admits(p.owner()):
			return fmt.Sprintf("it also has GPU %d open, which its user has booked", other.Index)
		// CUDA opens every GPU that it can see. If this spared an overrun too, none would ever end.
		case !other.Managed && standing != api.Overrun:
			return fmt.Sprintf("it also has GPU %d open, which anyone may use", other.Index)
		}
	}
	if !f.Policy.Enforce {
		return "the policy has enforce = false, and that is the only reason"
	}
	return ""
}

func (f Facts) isAssigned(card gpu.Card) bool {
	names := slices.Concat(slices.Collect(maps.Values(f.Policy.Services))...)
	return len(gpu.Inventory{Cards: []gpu.Card{card}}.Named(names)) > 0
}

// serves reports whether p is an MPS server that client could be using. One of root's serves every user.
func (p Process) serves(client Process) bool {
	return p.MPSServer && !client.MPSServer && (p.UID == client.UID || p.UID == 0) &&
		slices.ContainsFunc(p.Devices, func(device api.Device) bool { return slices.Contains(client.Devices, device) })
}
