package main

import (
	"errors"
	"fmt"
	"os/user"

	"golang.org/x/sys/unix"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/policy"
)

// gpuPolicy is the file's [gpus] section, or the default if the file cannot be read.
func gpuPolicy() policy.GPUs {
	loaded, _ := policy.Load(policy.File)
	return loaded.GPUs
}

// renderGroupNotes says if file permissions keep this process from ROCm, which no job or booking changes.
func renderGroupNotes() []api.Puzzle {
	const kfd = "/dev/kfd"
	var stat unix.Stat_t
	if !errors.Is(unix.Access(kfd, unix.R_OK|unix.W_OK), unix.EACCES) || unix.Stat(kfd, &stat) != nil ||
		!gpuPolicy().AMD {
		return nil
	}
	text := "You cannot use an AMD GPU, even with a job or a booking, because you have no permission for " + kfd + "."
	if group, err := user.LookupGroupId(fmt.Sprint(stat.Gid)); err == nil && stat.Gid != 0 {
		text += " Ask the administrator to add you to the group " + group.Name + ", and then log in again."
	}
	return []api.Puzzle{{Kind: "permission", Text: text}}
}
