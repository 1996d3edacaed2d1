package host

import (
	"context"
	"log/slog"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/durable"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
)

const (
	detailsPatience = 3 * time.Second // so that a quick answer comes with the change that it is about
	detailsTimeout  = time.Minute
)

// details keeps what only nvidia-smi can tell. It runs one at a time, in the background, when the GPUs have changed.
type details struct {
	ask      func(gpu.Inventory, context.Context) (gpu.Details, error)
	file     string
	answered chan struct{} // gets a signal, if it has room, when there is an answer to collect

	known    gpu.Details
	saved    gpu.Details
	awaited  bool               // the next question's answer is worth waiting for
	subjects gpu.Details        // of the last question; nil makes it ask again
	retry    time.Time          // after a failure
	pins     []*os.File         // of the instances that were last asked about
	answer   chan detailsAnswer // not nil while a question is out
}

type detailsAnswer struct {
	details gpu.Details
	err     error
}

func newDetails() *details {
	saved := gpu.SavedDetails()
	return &details{
		ask: gpu.Inventory.AskDetails, file: gpu.DetailsFile, answered: make(chan struct{}, 1),
		saved: saved, known: saved.OfCards(), // the instances may have been replaced while no daemon ran
	}
}

// addTo returns an inventory with what is known of its GPUs.
func (d *details) addTo(inventory gpu.Inventory) gpu.Inventory {
	d.known = d.known.Of(inventory)
	if len(d.answer) > 0 {
		d.collect(<-d.answer, inventory)
	}
	subjects, split := inventory.Subjects(), len(inventory.Split) > 0
	changed := !maps.Equal(subjects, d.subjects)
	if d.answer == nil && (changed || !d.retry.IsZero() && time.Now().After(d.retry)) {
		d.pin(inventory)
		if d.subjects, d.retry = subjects, (time.Time{}); len(subjects) > 0 {
			d.start(inventory)
		}
		if d.answer != nil && changed && (split || d.awaited) {
			select {
			case answer := <-d.answer:
				d.collect(answer, inventory)
			case <-time.After(detailsPatience):
			}
		}
		d.awaited = split // a card that loses its last instance may still be in MIG mode
	}
	if !maps.Equal(d.known, d.saved) {
		d.saved = maps.Clone(d.known)
		if err := durable.WriteDocument(d.file, d.known, 0o644); err != nil {
			slog.Warn("what nvidia-smi said about the GPUs cannot be saved: " + err.Error())
		}
	}
	return inventory.With(d.known)
}

// askAgain has the next addTo ask, and wait for the answer.
func (d *details) askAgain() { d.subjects, d.awaited = nil, true }

func (d *details) pin(inventory gpu.Inventory) {
	older := d.pins
	d.pins = inventory.PinInstances()
	for _, pin := range older {
		pin.Close()
	}
}

func (d *details) start(inventory gpu.Inventory) {
	d.answer = make(chan detailsAnswer, 1)
	go func(answer chan<- detailsAnswer) {
		ctx, cancel := context.WithTimeout(context.Background(), detailsTimeout)
		defer cancel()
		details, err := d.ask(inventory, ctx)
		answer <- detailsAnswer{details, err}
		nudge(d.answered)
	}(d.answer)
}

// collect keeps what is known of a GPU that the answer leaves out, since that is still the same GPU.
func (d *details) collect(answer detailsAnswer, inventory gpu.Inventory) {
	d.answer = nil
	maps.Copy(d.known, answer.details.Of(inventory))
	switch cards := inventory.With(d.known).Cards; {
	case slices.ContainsFunc(cards, gpu.Card.Unidentified):
		d.retry = time.Now().Add(surveyInterval)
	case answer.err != nil, slices.ContainsFunc(cards, func(card gpu.Card) bool { return card.NoInstances }):
		d.retry = time.Now().Add(detailsTimeout)
	}
	if answer.err != nil {
		slog.Debug("nvidia-smi: " + answer.err.Error())
	}
}
