package lab

import (
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"
)

const (
	password       = "lab"
	handshakeLimit = 2 * time.Minute // as sshd's LoginGraceTime
	commandLimit   = 3 * time.Minute
)

// Auth is an SSH authentication method.
type Auth string

// The methods that take different paths through sshd's PAM code.
const (
	PublicKey           Auth = "publickey"
	Password            Auth = "password"
	KeyboardInteractive Auth = "keyboard-interactive"
)

// Login is one SSH connection to the machine, and so one PAM session.
type Login struct {
	*ssh.Client
}

// Login connects and authenticates. A refusal by the session stack shows only when a command is run.
func (m *Machine) Login(ctx context.Context, user string, auth Auth) (*Login, error) {
	return m.login(ctx, user, m.method(auth), handshakeLimit)
}

// SlowLogin is a login whose user does something else at the password prompt.
func (m *Machine) SlowLogin(ctx context.Context, user string, meanwhile func()) (*Login, error) {
	return m.login(ctx, user, ssh.PasswordCallback(func() (string, error) {
		meanwhile()
		return password, nil
	}), handshakeLimit)
}

func (m *Machine) method(auth Auth) ssh.AuthMethod {
	return map[Auth]ssh.AuthMethod{
		PublicKey: ssh.PublicKeys(m.key),
		Password:  ssh.Password(password),
		KeyboardInteractive: ssh.KeyboardInteractive(func(_, _ string, questions []string, _ []bool) ([]string, error) {
			return slices.Repeat([]string{password}, len(questions)), nil
		}),
	}[auth]
}

func (m *Machine) login(
	ctx context.Context, user string, method ssh.AuthMethod, greetingLimit time.Duration,
) (*Login, error) {
	address := net.JoinHostPort("127.0.0.1", strconv.Itoa(m.Port))
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	greeted := time.AfterFunc(greetingLimit, func() { _ = conn.Close() })
	defer greeted.Stop()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	client, channels, requests, err := ssh.NewClientConn(conn, address, &ssh.ClientConfig{
		User: user,
		Auth: []ssh.AuthMethod{method},
		// Any host key will do: the machine is ours, on loopback.
		HostKeyCallback: func(string, net.Addr, ssh.PublicKey) error {
			greeted.Reset(handshakeLimit)
			return nil
		},
		HostKeyAlgorithms: []string{ssh.KeyAlgoED25519},
	})
	if err != nil {
		return nil, fmt.Errorf("logging in as %s: %w", user, err)
	}
	return &Login{ssh.NewClient(client, channels, requests)}, nil
}

// Close logs out.
func (l *Login) Close() { _ = l.Client.Close() }

// Run runs a shell command without a terminal, and returns all that it printed.
func (l *Login) Run(command string) (string, error) { return l.Feed(command, nil) }

// Feed is Run with standard input.
func (l *Login) Feed(command string, input io.Reader) (string, error) {
	return l.session(command, func(s *ssh.Session) ([]byte, error) {
		s.Stdin = input
		return s.CombinedOutput(command)
	})
}

// Type starts an interactive shell on a terminal, types a line and "exit", and returns the screen.
func (l *Login) Type(line string) (string, error) {
	return l.session(line, func(s *ssh.Session) ([]byte, error) {
		if err := s.RequestPty("vt100", 24, 200, ssh.TerminalModes{ssh.ECHO: 0}); err != nil {
			return nil, err
		}
		s.Stdin = strings.NewReader("PS1=; echo\n" + line + "\nexit\n")
		screen, err := s.StdoutPipe()
		if err != nil {
			return nil, err
		}
		if err := s.Shell(); err != nil {
			return nil, err
		}
		out, _ := io.ReadAll(screen) // Wait reports what went wrong
		return out, s.Wait()
	})
}

func (l *Login) session(command string, run func(*ssh.Session) ([]byte, error)) (string, error) {
	hung := time.AfterFunc(commandLimit, l.Close)
	defer hung.Stop()
	s, err := l.NewSession()
	if err != nil {
		return "", fmt.Errorf("%s: %w", command, err)
	}
	defer s.Close()
	raw, err := run(s)
	out := strings.TrimSpace(strings.ReplaceAll(string(raw), "\r", ""))
	if err != nil {
		return out, fmt.Errorf("%s: %w\n%s", command, err, out)
	}
	return out, nil
}

// SSHOptions are the options with which OpenSSH's ssh, scp and sftp reach the machine.
func (m *Machine) SSHOptions() []string {
	return []string{
		"-F", "none", "-i", m.KeyFile(), "-oPort=" + strconv.Itoa(m.Port), "-oIdentitiesOnly=yes",
		"-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null", "-oLogLevel=ERROR",
	}
}

// listen takes a free port on the host's loopback for the machine's sshd.
func (m *Machine) listen(ctx context.Context) (net.Listener, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err == nil {
		m.Port = listener.Addr().(*net.TCPAddr).Port
	}
	return listener, err
}
