package host

import (
	"fmt"
	"io/fs"
	"strings"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"
)

// stuckFS hangs on the files of one GPU.
type stuckFS struct {
	fstest.MapFS
	bus  string
	thaw chan struct{}
}

func (s stuckFS) ReadFile(name string) ([]byte, error) {
	if strings.Contains(name, s.bus) {
		<-s.thaw
	}
	return s.MapFS.ReadFile(name)
}

func informationOf(bus string) string { return "proc/driver/nvidia/gpus/" + bus + "/information" }

func threeGPUs() fstest.MapFS {
	root := fstest.MapFS{"proc/devices": {Data: []byte("195 nvidia\n")}}
	for minor, bus := range []string{"bus-a", "bus-b", "bus-c"} {
		root[informationOf(bus)] = &fstest.MapFile{Data: fmt.Appendf(nil, "Device Minor: %d\n", minor)}
	}
	return root
}

func (inv *inventory) is(t *testing.T, want string) {
	t.Helper()
	inv.read(true)
	var cards []string
	for _, card := range inv.last.Inventory.Cards {
		cards = append(cards, fmt.Sprintf("%d=%s", card.Index, card.Device))
	}
	if got := fmt.Sprint(cards, inv.last.Outdated, inv.last.InventoryErr != nil); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestOneStuckGPUCostsTheOthersNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		root := stuckFS{threeGPUs(), "bus-b", make(chan struct{})}
		inv := newInventory(fs.FS(root))
		inv.is(t, "[0=195:0 2=195:2] [] true")
		if _, err := inv.last.Inventory.Pick([]string{"1"}); err == nil {
			t.Error("the stuck one can be booked")
		}
		if cards, err := inv.last.Inventory.Pick([]string{"2"}); err != nil || cards[0].Bus != "bus-c" {
			t.Errorf("GPU 2 is %v, %v", cards, err)
		}
		from := time.Now()
		if inv.is(t, "[0=195:0 2=195:2] [] true"); time.Since(from) > 0 {
			t.Error("it was waited for again")
		}
		close(root.thaw)
		synctest.Wait()
		inv.is(t, "[0=195:0 1=195:1 2=195:2] [] false")
	})
}

func TestUnreadableGPUKeepsItsLastAnswerUnlessItsMinorIsTaken(t *testing.T) {
	root := threeGPUs()
	inv := newInventory(root)
	inv.is(t, "[0=195:0 1=195:1 2=195:2] [] false")
	root[informationOf("bus-b")].Data = nil
	inv.is(t, "[0=195:0 1=195:1 2=195:2] [bus-b] false")
	root[informationOf("bus-c")].Data = []byte("Device Minor: 1\n")
	inv.is(t, "[0=195:0 2=195:1] [] true")
}
