package lab

import (
	"io"
	"strings"
	"sync"

	"golang.org/x/crypto/ssh"
)

// Program is a command that goes on while a test does other things.
type Program struct {
	*ssh.Session
	Input io.Writer

	mu     sync.Mutex
	output strings.Builder
}

// Start runs a command, on a terminal if asked, and does not wait for it.
func (l *Login) Start(command string, terminal bool) (*Program, error) {
	session, err := l.NewSession()
	if err != nil {
		return nil, err
	}
	p := &Program{Session: session}
	session.Stdout, session.Stderr = p, p
	if p.Input, err = session.StdinPipe(); err == nil && terminal {
		err = session.RequestPty("vt100", 24, 80, ssh.TerminalModes{ssh.ECHO: 0})
	}
	if err == nil {
		err = session.Start(command)
	}
	return p, err
}

func (p *Program) Write(text []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(text)
}

// Printed returns its output so far.
func (p *Program) Printed() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return strings.ReplaceAll(p.output.String(), "\r", "")
}
