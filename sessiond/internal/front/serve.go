// Package front stands on Docker's socket. It gives each new container the cgroup parent that has its caller's
// GPUs, and passes all else through. It needs no daemon.
package front

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"os/exec"
	"path"
	"regexp"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/logs"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/nss"
)

// Command is the subcommand that has the front's own under it.
const Command = "docker-front"

// Supervise is the unit's main process, and Serve is its child. A stop ends only this one. The child then takes no
// new connection but serves those that it has, so neither an upgrade nor "disable" cuts off an attached container.
func Supervise(ctx context.Context) error {
	runtime.LockOSThread() // Pdeathsig goes by the thread that started the child
	child := exec.CommandContext(context.WithoutCancel(ctx), "/proc/self/exe", Command, "serve")
	child.Args[0], child.Stdin, child.Stdout, child.Stderr = os.Args[0], os.Stdin, os.Stdout, os.Stderr
	child.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	if err := child.Start(); err != nil {
		return err
	}
	ended := make(chan error, 1)
	go func() { ended <- child.Wait() }()
	select {
	case err := <-ended:
		return err
	case <-ctx.Done():
		return nil
	}
}

// Serve accepts from the socket that is its input until ctx ends, and then waits for the requests under way.
func Serve(ctx context.Context) error {
	slog.SetDefault(slog.New(logs.Journal{Level: new(slog.LevelVar)}))
	listener, err := net.FileListener(os.Stdin)
	if err != nil {
		return fmt.Errorf("the proxy on Docker's socket is started by %s, not by hand. "+
			"To set it up: sudo sessiond enable --docker", SocketUnit)
	}
	_ = os.Stdin.Close() // the listener has a copy
	nss.System.ListGroupsInChildren()
	docker := dialDockerd(dockerSocket)
	return serve(ctx, listener, docker.transport, placer{docker}.place)
}

// placeFunc changes a request to create a container, given the process that sent it. It returns a warning, or "".
type placeFunc func(ctx context.Context, pid int, request *creation) (warning string, err error)

type peerKey struct{}

var createPath = regexp.MustCompile(`^(/v[0-9.]+)?/containers/create$`)

func serve(ctx context.Context, listener net.Listener, docker http.RoundTripper, place placeFunc) error {
	var requests sync.WaitGroup // Shutdown does not wait for a connection that attach or exec has taken over
	server := &http.Server{
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, peerKey{}, peerOf(conn))
		},
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			requests.Add(1)
			defer requests.Done()
			proxy := newProxy(docker)
			if r.Method == http.MethodPost && createPath.MatchString(path.Clean(r.URL.Path)) {
				pid, _ := r.Context().Value(peerKey{}).(int)
				warning, err := amend(r, pid, place)
				if err != nil {
					refuse(w, http.StatusForbidden, err)
					return
				}
				proxy.ModifyResponse = func(answer *http.Response) error { return warn(answer, warning) }
			}
			// A build or a load prints while its upload goes on.
			_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/1 always can
			proxy.ServeHTTP(w, r)
		}),
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	defer requests.Wait()
	return server.Shutdown(context.WithoutCancel(ctx))
}

func newProxy(docker http.RoundTripper) *httputil.ReverseProxy {
	return &httputil.ReverseProxy{
		Transport: docker, FlushInterval: -1,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host, r.Out.URL.RawQuery = "http", "docker", r.In.URL.RawQuery
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			refuse(w, http.StatusBadGateway, noAnswer(err))
		},
	}
}

// peerOf returns the process that connected, or 0.
func peerOf(conn net.Conn) (pid int) {
	raw, err := conn.(*net.UnixConn).SyscallConn()
	if err == nil {
		_ = raw.Control(func(fd uintptr) {
			if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
				pid = int(peer.Pid)
			}
		})
	}
	return pid
}

// refuse answers as dockerd would, so that each client prints the message.
func refuse(w http.ResponseWriter, status int, err error) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(map[string]string{"message": "gpu-sessiond: " + err.Error()})
}
