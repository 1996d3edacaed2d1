package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
)

const unsafeNote = "a\u009b2J\u202eb\x7f\U000e0041 é\u200d"

func storeWith(t *testing.T, records int) booking.Store {
	t.Helper()
	dir := t.TempDir()
	var text strings.Builder
	for id := range records {
		r := booking.Record{Version: 1, ID: api.BookingID(id + 1), User: "ann", Ending: booking.Released,
			Note: unsafeNote}
		line, _ := json.Marshal(r) // raw, as a released daemon wrote it
		fmt.Fprintf(&text, "%s\n", line)
	}
	if err := os.WriteFile(filepath.Join(dir, "history.jsonl"), []byte(text.String()+"torn\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	return booking.Store(dir)
}

func TestHistoryAsJSONKeepsANoteAndPrintsNoControl(t *testing.T) {
	for records, want := range map[int]string{0: "[]", 1: "[1]", 5: "[4 5]"} {
		var screen strings.Builder
		err := history{last: 2, asJSON: true}.print(&screen, storeWith(t, records).EachEnded)
		got, decodeErr := api.Document[struct {
			Bookings []pastBooking
			Warnings []string
		}](screen.String()).Decode()
		if err != nil || decodeErr != nil || len(got.Warnings) != 1 ||
			strings.ContainsAny(screen.String(), "\u009b\u202e\x7f\U000e0041") {
			t.Fatalf("got %q, %v, %v", screen.String(), err, decodeErr)
		}
		ids := []api.BookingID{}
		for _, b := range got.Bookings {
			if ids = append(ids, b.ID); b.Note != unsafeNote {
				t.Errorf("the note became %q", b.Note)
			}
		}
		if fmt.Sprint(ids) != want {
			t.Errorf("got %v, want %s", ids, want)
		}
	}
}

func liveHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestHistoryDoesNotKeepItsRecords(t *testing.T) {
	const records, mostEach = 20_000, 100 // bytes; a record takes over twice that
	store := storeWith(t, records)
	for _, h := range []history{{last: 20}, {}, {asCSV: true}, {asJSON: true}} {
		before, kept := liveHeap(), int64(-1<<40)
		err := h.print(io.Discard, func(visit func(booking.Record)) ([]string, error) {
			_, err := store.EachRecord(time.Now(), func(r booking.Record) {
				if visit(r); r.ID == records {
					kept = liveHeap() - before
				}
			})
			return nil, err
		})
		if err != nil || kept == -1<<40 || kept > records*mostEach {
			t.Errorf("%+v: kept %d bytes, %v", h, kept, err)
		}
	}
}

func TestHistoryNamesTheProfileOfAnInstance(t *testing.T) {
	instance := booking.GPU{Index: 5, Part: booking.Part{Name: "gi1/ci0", Profile: "1g.10gb"}}
	got := pastBookingOf(booking.Record{GPUs: []booking.Use{{GPU: instance}, {}}}).gpuCell()
	if got != "0,5 (1g.10gb)" {
		t.Errorf("got %q", got)
	}
}
