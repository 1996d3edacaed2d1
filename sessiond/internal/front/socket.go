package front

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// A connection follows a socket's file, whatever its name. So the front takes Docker's place by renaming, and
// dockerd need not be restarted, which would stop its containers.
const (
	SocketUnit   = "sessiond-docker.socket"
	ServiceUnit  = "sessiond-docker.service"
	PublicSocket = "/run/docker.sock"

	// SocketUnit makes the first, and their directory, which only root can enter.
	frontSocket  = "/run/sessiond-docker/front.sock"
	dockerSocket = "/run/sessiond-docker/docker.sock"
)

// EnabledLink is there while the front starts with Docker's socket.
const EnabledLink = "/etc/systemd/system/docker.socket.wants/" + SocketUnit

// Enabled reports whether "enable --docker" has been run.
func Enabled() bool {
	_, err := os.Lstat(EnabledLink)
	return err == nil
}

// Installed reports whether this machine has a Docker of root's.
func Installed() bool {
	_, err := os.Stat(PublicSocket)
	return err == nil
}

// Inserted reports whether Docker's clients reach the front. Only root can tell.
func Inserted() (bool, error) {
	public, publicErr := os.Stat(PublicSocket)
	front, frontErr := os.Stat(frontSocket)
	if err := errors.Join(publicErr, frontErr); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	return publicErr == nil && frontErr == nil && os.SameFile(public, front), nil
}

// Insert puts the front's socket in the place of Docker's, with no moment at which there is none.
func Insert(ctx context.Context) error {
	if inserted, err := Inserted(); inserted || err != nil {
		return err
	}
	// If Docker's socket has been set aside and still listens, the public one is that of an earlier front.
	if conn, err := new(net.Dialer).DialContext(ctx, "unix", dockerSocket); err == nil {
		_ = conn.Close()
	} else if err := link(PublicSocket, dockerSocket); err != nil {
		return err
	}
	if err := copyAccess(PublicSocket, frontSocket); err != nil {
		return err
	}
	return link(frontSocket, PublicSocket)
}

// Remove undoes Insert. It leaves a socket that Docker has made since.
func Remove() error {
	inserted, err := Inserted()
	if err != nil {
		return err
	}
	if !inserted {
		return os.RemoveAll(dockerSocket)
	}
	return errors.Join(copyAccess(PublicSocket, dockerSocket), os.Rename(dockerSocket, PublicSocket))
}

// link gives a file a second name, in place of whatever has that.
func link(file, name string) error {
	const temporary = frontSocket + ".new"
	_ = os.Remove(temporary) // a crash may have left it
	if err := os.Link(file, temporary); err != nil {
		return err
	}
	return os.Rename(temporary, name)
}

// copyAccess copies the owner, the mode and the access list.
func copyAccess(from, to string) error {
	const accessList = "system.posix_acl_access"
	var stat unix.Stat_t
	if err := unix.Stat(from, &stat); err != nil {
		return &fs.PathError{Op: "stat", Path: from, Err: err}
	}
	_ = unix.Removexattr(to, accessList) // it seldom has one
	err := errors.Join(os.Chown(to, int(stat.Uid), int(stat.Gid)), os.Chmod(to, fs.FileMode(stat.Mode).Perm()))
	list := make([]byte, 64<<10)
	if size, listErr := unix.Getxattr(from, accessList, list); listErr == nil {
		return errors.Join(err, unix.Setxattr(to, accessList, list[:size], 0))
	}
	return err
}
