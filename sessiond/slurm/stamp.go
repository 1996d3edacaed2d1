package slurm

import (
	"time"

	"golang.org/x/sys/unix"
)

// stamp tells whether a file has changed. It goes by the time of the inode's last change, which no copy or move keeps.
type stamp struct {
	path    string
	inode   uint64 // 0 for a file that is not there
	size    int64
	changes [2]int64 // of the file, and of the link that leads to it, in nanoseconds
}

func stampOf(path string) stamp {
	var file, link unix.Stat_t
	if unix.Stat(path, &file) != nil || unix.Lstat(path, &link) != nil {
		return stamp{path: path}
	}
	return stamp{path, file.Ino, file.Size, [2]int64{file.Ctim.Nano(), link.Ctim.Nano()}}
}

func (s stamp) changed() bool { return stampOf(s.path) != s }

func (s stamp) changedAt() time.Time { return time.Unix(0, max(s.changes[0], s.changes[1])) }
