package slurm

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// request is a message of slurmstepd's private protocol: unframed integers in the host's byte order.
type request int32

const (
	requestState      request = 5
	requestOwner      request = 20
	requestAdopt      request = 22
	requestX11        request = 23
	requestNamespace  request = 26 // up to 25.05; later versions may never answer it
	requestNamespaces request = 28
)

const (
	anyVersion   = 0x7fff // the stepd turns away only versions that are too old
	version2511  = 44 << 8
	stateRunning = 2

	maxNamespaces = 8
)

// stepd is a connection to the slurmstepd of a job's extern step.
type stepd struct {
	conn    *net.UnixConn
	pid     int
	version int32
}

// dialStepd connects. All that follows on the connection must end by ctx's deadline.
func dialStepd(ctx context.Context, socket string) (*stepd, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return nil, err
	}
	s := &stepd{conn: conn.(*net.UnixConn)}
	deadline, _ := ctx.Deadline()
	if err = errors.Join(conn.SetDeadline(deadline), s.checkPeer()); err == nil {
		s.version, err = s.ask(anyVersion)
	}
	if err == nil && s.version < 0 {
		err = errors.New("its slurmstepd refused the connection")
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *stepd) close() { _ = s.conn.Close() }

// checkPeer makes sure that it is not a user who listens on the socket.
func (s *stepd) checkPeer() error {
	raw, err := s.conn.SyscallConn()
	if err != nil {
		return err
	}
	var peer *unix.Ucred
	var peerErr error
	err = raw.Control(func(fd uintptr) {
		peer, peerErr = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	})
	if err := errors.Join(err, peerErr); err != nil {
		return err
	}
	if peer.Uid != 0 {
		return fmt.Errorf("its socket is served by user %d, not by root", peer.Uid)
	}
	s.pid = int(peer.Pid)
	return nil
}

// ask sends a request, and reads the first integer of the reply.
func (s *stepd) ask(r request, args ...int32) (int32, error) {
	if err := binary.Write(s.conn, binary.NativeEndian, append([]int32{int32(r)}, args...)); err != nil {
		return 0, explain(err)
	}
	return s.readInt()
}

func (s *stepd) readInt() (n int32, err error) {
	err = binary.Read(s.conn, binary.NativeEndian, &n)
	return n, explain(err)
}

var (
	errSilent = errors.New("its slurmstepd does not answer")
	errEnding = errors.New("it is ending")
)

func explain(err error) error {
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return errSilent
	case errors.Is(err, io.EOF), errors.Is(err, unix.ECONNRESET), errors.Is(err, unix.EPIPE):
		return errEnding // since 24.11, an ending step hangs up
	}
	return err
}

func (s *stepd) owner() (api.UID, error) {
	uid, err := s.ask(requestOwner)
	return api.UID(uid), err
}

// adopt asks for a process to be moved. A stepd reports success even where the move failed.
func (s *stepd) adopt(pid int) error {
	if pid <= 0 { // 0 would make the stepd move itself
		return fmt.Errorf("%d is not a process", pid)
	}
	status, err := s.ask(requestAdopt, int32(pid))
	if err == nil && status != 0 {
		return errors.New("its slurmstepd refused; slurmd's log says why")
	}
	return err
}

// x11 returns the variables for Slurm's X11 forwarding, if the job has it.
func (s *stepd) x11() ([]string, error) {
	display, err := s.ask(requestX11)
	if err != nil {
		return nil, err
	}
	length, err := s.readInt()
	if err != nil {
		return nil, err
	}
	if length < 0 || length > unix.PathMax {
		return nil, fmt.Errorf("its slurmstepd sent a path of %d bytes", length)
	}
	path := make([]byte, length)
	if _, err := io.ReadFull(s.conn, path); err != nil || display == 0 {
		return nil, explain(err)
	}
	authority, _, _ := strings.Cut(string(path), "\x00")
	if display < 0 || !utf8.ValidString(authority) || strings.ContainsFunc(authority, unicode.IsControl) {
		return nil, fmt.Errorf("its slurmstepd sent a bad X11 display (%d) or file (%.80q)", display, authority)
	}
	env := []string{fmt.Sprintf("DISPLAY=localhost:%d.0", display)}
	if authority != "" {
		env = append(env, "XAUTHORITY="+authority)
	}
	return env, nil
}

// Namespace is one of a job's namespaces.
type Namespace struct {
	Kind int // CLONE_NEWNS, CLONE_NEWPID or CLONE_NEWUSER
	File *os.File
}

// namespaces returns what has arrived even with an error, for the caller to close.
func (s *stepd) namespaces() (namespaces []Namespace, err error) {
	if s.version < version2511 {
		if fd, err := s.ask(requestNamespace); err != nil || fd <= 0 {
			return nil, err
		}
		return s.receiveNamespace(nil, unix.CLONE_NEWNS)
	}
	count, err := s.ask(requestNamespaces)
	if count > maxNamespaces {
		return nil, fmt.Errorf("its slurmstepd announced %d namespaces", count)
	}
	for ; count > 0 && err == nil; count-- {
		var kind int32
		if kind, err = s.readInt(); err == nil {
			namespaces, err = s.receiveNamespace(namespaces, int(kind))
		}
	}
	return namespaces, err
}

// receiveNamespace reads the one byte that carries a descriptor, and appends that.
func (s *stepd) receiveNamespace(namespaces []Namespace, kind int) ([]Namespace, error) {
	control := make([]byte, unix.CmsgLen(4))
	_, length, _, _, err := s.conn.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return namespaces, explain(err)
	}
	if messages, _ := unix.ParseSocketControlMessage(control[:length]); len(messages) == 1 {
		if fds, _ := unix.ParseUnixRights(&messages[0]); len(fds) == 1 {
			return append(namespaces, Namespace{kind, os.NewFile(uintptr(fds[0]), "namespace")}), nil
		}
	}
	return namespaces, errors.New("its slurmstepd sent no descriptor")
}
