package amdgpu

import (
	"fmt"
	"io/fs"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// machine is sysfs as the driver lays it out.
type machine struct {
	files fstest.MapFS
	drm   map[api.Device]string
	nodes int
}

func render(minor uint32) Node {
	return Node{fmt.Sprint("renderD", minor), api.Device{Major: drmMajor, Minor: minor}}
}

func (m *machine) write(file, text string) {
	m.files[file] = &fstest.MapFile{Data: []byte(text + "\n")}
}

func (m *machine) link(file, target string) {
	m.files[file] = &fstest.MapFile{Data: []byte(target), Mode: fs.ModeSymlink}
}

// device adds a device with its two DRM nodes, and files as "name=text".
func (m *machine) device(dir, driver string, minor uint32, files ...string) {
	for name, minor := range map[string]uint32{render(minor).Name: minor, fmt.Sprint("card", minor-128): minor - 128} {
		target := "../../devices/" + dir + "/drm/" + name
		m.drm[api.Device{Major: drmMajor, Minor: minor}] = target
		m.link(drmDir+"/"+name, target)
		m.link("sys/devices/"+dir+"/drm/"+name+"/device", "../..")
	}
	m.link("sys/devices/"+dir+"/driver", "../../../bus/pci/drivers/"+driver)
	for _, file := range files {
		name, text, _ := strings.Cut(file, "=")
		m.write("sys/devices/"+dir+"/"+name, text)
	}
}

func (m *machine) node(minor, domain, location, mib int) {
	dir := fmt.Sprint(nodesDir, "/", m.nodes)
	m.nodes++
	m.write(dir+"/gpu_id", fmt.Sprint(minor*100))
	m.write(dir+"/properties", fmt.Sprintf("location_id %d\ndomain %d\ndrm_render_minor %d", location, domain, minor))
	m.write(dir+"/mem_banks/0/properties", fmt.Sprint("heap_type 1\nsize_in_bytes ", mib<<20))
}

const cut = "sys/devices/pci/0001:85:00.0"

// newMachine has an MI300X in 8 partitions, an MI300A, a Radeon, integrated graphics, and a server's BMC.
func newMachine() *machine {
	m := &machine{files: fstest.MapFS{}, drm: map[api.Device]string{}}
	m.write(kfdDir+"/topology/generation_id", "12")
	m.write(modelLists[1],
		"# device_id,\trevision_id,\tproduct_name\n73BF,\tC0,\tOther\n73BF,\tC1,\tAMD Radeon RX 6800 XT")
	m.node(0, 0, 0, 1<<20)
	m.device("pci/0001:85:00.0", "amdgpu", 128, "unique_id=00b5717e00000085", "current_compute_partition=CPX",
		"product_name=AMD Instinct MI300X OAM", "device=0x74a1", "revision=0x00", "mem_info_vram_total=206158430208")
	m.node(128, 1, 0x8500, 24576)
	for i := 1; i < 8; i++ {
		m.device(fmt.Sprint("platform/amdgpu_xcp_", i), "", uint32(128+i))
		m.node(128+i, 1, 0x8500|i, 24576)
	}
	m.device("pci/0000:85:00.0", "amdgpu", 136, "unique_id=", "current_compute_partition=SPX", "device=0x74a0")
	m.node(136, 0, 0x8500, 131072)
	m.device("pci/0000:85:00.1", "amdgpu", 137, "device=0x73bf", "revision=0xc1", "gpu_busy_percent=99",
		"mem_info_vram_total=17179869184", "mem_info_vram_used=1073741824", "hwmon/hwmon2/in0_label=vddgfx")
	m.node(137, 0, 0x8501, 16384)
	m.device("pci/0000:c5:00.0", "amdgpu", 138, "device=0x164e", "hwmon/hwmon3/in1_label=vddnb")
	m.node(138, 0, 0xc500, 512)
	m.device("pci/0000:02:00.0", "ast", 139)
	return m
}

func TestSurveyAndDescriptions(t *testing.T) {
	m := newMachine()
	s := TakeSurvey(m.files, m.drm)
	var got []string
	for _, g := range s.GPUs {
		d, err := s.Describe(m.files, g)
		got = append(got, fmt.Sprintf("%s %s %s, %s, %q %d %q %d %v", g.Bus, g.Render.Path(), g.Primary.Name,
			d.Model, d.UUID, d.MemoryMiB, d.Mode, len(d.Partitions), err))
		for i, p := range d.Partitions {
			if want := (Partition{i, render(uint32(128 + i)), 24576, ID(fmt.Sprint(12800 + i*100))}); p != want {
				t.Errorf("got %v, want %v", p, want)
			}
		}
	}
	want := []string{
		`0000:85:00.0 /dev/dri/renderD136 card8, AMD GPU 74a0, "" 131072 "" 0 <nil>`,
		`0000:85:00.1 /dev/dri/renderD137 card9, AMD Radeon RX 6800 XT, "" 16384 "" 0 <nil>`,
		`0001:85:00.0 /dev/dri/renderD128 card0, AMD Instinct MI300X OAM, "GPU-00b5717e00000085" 0 "CPX" 8 <nil>`,
	}
	if !slices.Equal(got, want) || len(s.Extra) != 14 {
		t.Errorf("got %d extra nodes, and:\n%s", len(s.Extra), strings.Join(got, "\n"))
	}
	if len(s.Integrated) != 1 || s.Integrated[0].Bus != "0000:c5:00.0" {
		t.Errorf("integrated: %v", s.Integrated)
	}
	const load = `{"memory_used_mib":1024,"memory_total_mib":16384,"load_percent":99}`
	if got := api.Encode(s.GPUs[1].Load(m.files)); got != load {
		t.Errorf("the load: %s", got)
	}
}

func TestAGPUBeingPartitionedIsNotTakenForAWholeOne(t *testing.T) {
	m := newMachine()
	before := TakeSurvey(m.files, m.drm)
	for name := range m.files {
		if strings.HasPrefix(name, nodesDir) {
			delete(m.files, name)
		}
	}
	s := TakeSurvey(m.files, m.drm)
	if !reflect.DeepEqual(s, before) {
		t.Errorf("without a topology the survey is %v", s)
	}
	if d, err := s.Describe(m.files, s.GPUs[2]); err == nil {
		t.Errorf("described as %v", d)
	}
	if d, err := s.Describe(refusing{m.files, cut + "/current"}, s.GPUs[2]); err == nil {
		t.Errorf("during a reset, described as %v", d)
	}
}

// refusing answers EPERM for some files, as KFD does under a device filter and amdgpu during a reset.
type refusing struct {
	fs.FS
	prefix string
}

func (r refusing) Open(name string) (fs.File, error) {
	if strings.HasPrefix(strings.Replace(name, drmDir+"/renderD128/device", cut, 1), r.prefix) {
		return nil, &fs.PathError{Op: "read", Path: name, Err: syscall.EPERM}
	}
	return r.FS.Open(name)
}

func TestUnderADeviceFilter(t *testing.T) {
	m := newMachine()
	s, filtered := TakeSurvey(m.files, m.drm), refusing{m.files, nodesDir + "/1"} // 1, 10 and 11
	if d, err := s.Describe(filtered, s.GPUs[1]); err != nil || d.MemoryMiB != 16384 {
		t.Errorf("a whole GPU: %v, %v", d, err)
	}
	if d, err := s.Describe(filtered, s.GPUs[2]); err == nil {
		t.Errorf("with no copy: %v", d)
	}
	nodes := s.RenderNodes(refusing{m.files, nodesDir + "/2"})
	if len(nodes) != 9 || slices.Contains(nodes, render(129)) {
		t.Errorf("with partition 1 closed, the render nodes are %v", nodes)
	}
	saved, _ := readKFD(m.files)
	m.write(copyFile, string(api.Encode(saved)))
	if d, err := s.Describe(filtered, s.GPUs[2]); err != nil || len(d.Partitions) != 8 {
		t.Errorf("with the daemon's copy: %v, %v", d, err)
	}
	m.write(kfdDir+"/topology/generation_id", "13")
	if d, err := s.Describe(filtered, s.GPUs[2]); err == nil {
		t.Errorf("with an old copy: %v", d)
	}
}

func TestClients(t *testing.T) {
	m := newMachine()
	m.write(kfdDir+"/proc/4810/vram_12900", "1048576")
	m.write(kfdDir+"/proc/4810/vram_13700", "0")
	m.write(kfdDir+"/proc/77/pasid", "0")
	if got := Clients(m.files); !slices.Equal(got, []int{77, 4810}) {
		t.Errorf("the clients: %v", got)
	}
	for pid, want := range map[int]map[ID]int{4810: {"12900": 1 << 20, "13700": 0}, 77: {}, 78: {}} {
		if got := Memory(m.files, pid); !reflect.DeepEqual(got, want) {
			t.Errorf("process %d: got %v", pid, got)
		}
	}
}
