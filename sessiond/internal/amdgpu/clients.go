package amdgpu

import (
	"cmp"
	"fmt"
	"io/fs"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// KFDPath is the node that ROCm opens beside a GPU's render node. It gives no GPU to a process that may open none.
const KFDPath = "/dev/kfd"

func kfdDevice(root fs.FS) api.Device {
	text, _ := optional(root, kfdDir+"/dev")
	device, _ := api.ParseDevice(text)
	return device
}

// Clients returns the processes that have opened /dev/kfd. One stays listed after its end while a child has that file.
func Clients(root fs.FS) (pids []int) { return numbered(root, kfdDir+"/proc") }

// Memory returns the bytes that a process has on each GPU or partition that KFD lets it use. KFD asks the device
// filter only when the process opens /dev/kfd, and keeps a render node open for a process that has closed it.
func Memory(root fs.FS, pid int) map[ID]int {
	dir, memory := fmt.Sprintf("%s/proc/%d", kfdDir, pid), map[ID]int{}
	entries, _ := fs.ReadDir(root, dir) // it may have ended
	for _, entry := range entries {
		if id, is := strings.CutPrefix(entry.Name(), "vram_"); is {
			memory[ID(id)] = *cmp.Or(figure(root, dir+"/"+entry.Name()), new(0))
		}
	}
	return memory
}
