package gpu

import (
	"encoding/xml"
	"fmt"
	"maps"
	"strings"
	"testing"
	"testing/fstest"
	"time"
)

// addCap makes the directory of a GI or a CI on the A100 of machine.
func addCap(root fstest.MapFS, dir string, minor int) {
	text := fmt.Sprintf("DeviceFileMinor: %d\nDeviceFileMode: 292\nDeviceFileModify: 1\n", minor)
	root[capsDir+"/gpu2/mig/"+dir+"/access"] = &fstest.MapFile{Data: []byte(text), ModTime: time.Unix(1, 0)}
}

// splitMachine has a GI with two CIs, a GI with none, and a GI with one.
func splitMachine() fstest.MapFS {
	root := machine()
	for dir, minor := range map[string]int{
		"gi2": 291, "gi2/ci0": 292, "gi2/ci1": 293, "gi5": 318, "gi13": 390, "gi13/ci0": 391,
	} {
		addCap(root, dir, minor)
	}
	return root
}

func wantSame(t *testing.T, what string, got any, want string) {
	t.Helper()
	if fmt.Sprint(got) != want {
		t.Errorf("%s: got %v, want %s", what, got, want)
	}
}

func indexes(cards []Card) (list []int) {
	for _, card := range cards {
		list = append(list, card.Index)
	}
	return list
}

func TestMIGInstancesTakeTheirCardsPlace(t *testing.T) {
	inventory, err := read(t, splitMachine())
	var got []string
	for _, c := range inventory.Cards {
		got = append(got, fmt.Sprint(c.Index, " ", c.Address(), " holds by ", c.Nodes(), " needs ", c.MainNodes()))
	}
	wantSame(t, "error", err, "<nil>")
	wantSame(t, "cards", strings.Join(got, "\n"), `1 0001:00:00.0 holds by [195:0] needs [195:0]
2 0000:3b:00.0/gi2/ci0 holds by [510:292] needs [195:2 510:291 510:292]
3 0000:3b:00.0/gi2/ci1 holds by [510:293] needs [195:2 510:291 510:293]
4 0000:3b:00.0/gi13/ci0 holds by [510:391 510:390] needs [195:2 510:390 510:391]`)
	wantSame(t, "withheld", inventory.Withheld, "[226:1 226:128 510:0 510:1 510:2]")
	common, _ := inventory.Common(inventory.Cards)
	wantSame(t, "common nodes", common, fmt.Sprintf("[195:255 195:254 234:%d]", AnyMinor))

	for name, want := range map[string]string{
		"0": "[2 3 4]", "0:1": "[3]", "4": "[4]", "0-1": "[1 2 3 4]", uuid: "[2 3 4]", "3b:00.0": "[2 3 4]",
		"0:3": "[]", "1:0": "[]", "5": "[]",
	} {
		cards, err := inventory.Pick([]string{name})
		wantSame(t, name, indexes(cards), want)
		wantSame(t, name+" is refused", err != nil, fmt.Sprint(want == "[]"))
	}
}

func TestMIGCapabilityThatCannotBeReadOpensNothing(t *testing.T) {
	for _, text := range []string{"", "DeviceFileMinor: -1\n", "DeviceFileMinor: 1\n"} {
		root := machine()
		addCap(root, "gi1", 282)
		root[capsDir+"/gpu2/mig/gi1/ci0/access"] = &fstest.MapFile{Data: []byte(text)}
		inventory, _ := read(t, root)
		wantSame(t, text, indexes(inventory.Cards), "[1]")
		wantSame(t, text, inventory.Withheld, "[226:1 226:128 510:0 510:1 510:2 195:2]")
	}
}

const (
	smiList = "GPU 0: NVIDIA A100 (UUID: " + uuid + `)
  MIG 1c.2g.20gb  Device  0: (UUID: MIG-a)
  MIG 1c.2g.20gb  Device  1: (UUID: MIG-b)
Unable to determine the device handle for gpu 0001:00:00.0: Unknown Error
  MIG 1g.5gb      Device  2: (UUID: MIG-of-another)
`
	smiXML = `<?xml version="1.0" ?>
<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">
<nvidia_smi_log><gpu id="00000000:3B:00.0"><uuid>` + uuid + `</uuid><mig_devices>
<mig_device><index>0</index><gpu_instance_id>2</gpu_instance_id><compute_instance_id>1</compute_instance_id>
<fb_memory_usage><total>19968 MiB</total><used>25 MiB</used></fb_memory_usage></mig_device>
<mig_device><index>1</index><gpu_instance_id>2</gpu_instance_id><compute_instance_id>0</compute_instance_id>
<fb_memory_usage><total>N/A</total></fb_memory_usage></mig_device>
<mig_device><index>2</index><gpu_instance_id>13</gpu_instance_id><compute_instance_id>0</compute_instance_id>
</mig_device></mig_devices><processes><process_info><gpu_instance_id>2</gpu_instance_id>
<compute_instance_id>1</compute_instance_id><pid>7</pid><used_memory>20 MiB</used_memory></process_info></processes>
</gpu><gpu id="00000001:00:00.0"><mig_devices>None</mig_devices><processes><process_info>
<gpu_instance_id>N/A</gpu_instance_id><compute_instance_id>N/A</compute_instance_id><pid>8</pid>
<used_memory>300 MiB</used_memory></process_info></processes></gpu></nvidia_smi_log>`
)

func TestMIGDetailsBelongToTheInstanceThatTheyWereSaidOf(t *testing.T) {
	var report smiReport
	if err := xml.Unmarshal([]byte(smiXML), &report); err != nil {
		t.Fatal(err)
	}
	if want := (map[Client]int{{"0000:3b:00.0/gi2/ci1", 7}: 20, {"0001:00:00.0", 8}: 300}); !maps.Equal(
		report.clients(), want) {
		t.Errorf("got the clients %v", report.clients())
	}
	root := splitMachine()
	inventory, _ := read(t, root)
	details := report.details(smiList).Of(inventory)
	described := func() (list []string) {
		inventory, _ := read(t, root)
		for _, c := range inventory.With(details).Cards[1:] {
			list = append(list, fmt.Sprintf("%s/%s/%d/%t", c.UUID, c.Part.Profile, c.MemoryMiB, c.Unidentified()))
		}
		return list
	}
	wantSame(t, "at first", described(), "[MIG-b/1c.2g.20gb/0/false MIG-a/1c.2g.20gb/19968/false //0/true]")
	root[capsDir+"/gpu2/mig/gi2/ci0/access"].ModTime = time.Unix(2, 0)
	wantSame(t, "with one made anew", described(), "[//0/true MIG-a/1c.2g.20gb/19968/false //0/true]")
}
