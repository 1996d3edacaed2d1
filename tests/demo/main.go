// Command demo shows gpu-sessiond at work in the lab, with real logins.
package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/gpu-sessiond/gpu-sessiond/tests/lab"
)

func main() {
	if err := demo(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func demo(ctx context.Context) error {
	fmt.Println("This runs in a throwaway machine, and leaves this one's PAM and systemd alone.")
	fmt.Println("sshd, PAM, systemd and Slurm are real. " +
		"The four GPUs are stand-ins: device nodes with nothing behind them.")
	machine, err := lab.Start(ctx, lab.PlatformFromEnv(), os.Stdout)
	if err != nil {
		return err
	}
	defer machine.Stop()
	fmt.Println("lab: make install")
	if err := machine.Install(ctx); err != nil {
		return err
	}

	s := story{ctx: ctx, machine: machine}
	s.scene("The admin turns the gate on.", "root", "sessiond enable")
	s.scene("Alice logs in. She has no job, so the kernel refuses her every GPU. She submits a job.", "alice",
		"try-open", "sbatch --gres=gpu:2 --output=/dev/null --wrap 'sleep 1h'")
	s.await("sessiond job list | grep running")
	s.scene("She logs in again, and has her job's two GPUs.", "alice", "try-open", "sessiond status")
	s.scene("Bob still has none.", "bob", "sessiond why")
	s.await(`scancel --user=alice; test -z "$(squeue --noheader)"`)

	const setMode = `sed -i 's/^mode = "[a-z]*"/mode = "%s"/' /etc/sessiond/policy.toml && sessiond policy reload`
	s.scene("Now the same machine, as a lab without Slurm.", "root", fmt.Sprintf(setMode, "booking"))
	s.scene("Alice books three GPUs, and has them at once.", "alice",
		"sessiond book --gpus 3 --for 5h --note 'paper deadline'", "try-open")
	s.scene("Bob wants two. He takes the last one for a command, and books two for later.", "bob",
		"sessiond book --gpus 2 || echo exit status $?", "sessiond run -- try-open",
		"sessiond book --gpus 2 --at 1d --for 8h", "sessiond bookings")
	// This leaves the machine fresh for what follows.
	s.await("sessiond release 1; sessiond release 3; " + fmt.Sprintf(setMode, "slurm"))
	if s.err != nil {
		return s.err
	}

	if !term.IsTerminal(int(os.Stdin.Fd())) {
		fmt.Println("\nFor a shell in the lab, run \"make demo\" on a terminal: " +
			"it then keeps the machine, and prints the ssh command.")
		return nil
	}
	fmt.Printf("\nFor a shell in the lab, as alice, bob or root:\n  ssh %s alice@127.0.0.1\n",
		strings.Join(machine.SSHOptions(), " "))
	fmt.Println("Press Enter to end the machine.")
	bufio.NewScanner(os.Stdin).Scan()
	return nil
}

// story does nothing more after its first error.
type story struct {
	ctx     context.Context
	machine *lab.Machine
	err     error
}

// scene is one login, with its greeting and its commands.
func (s *story) scene(caption, user string, commands ...string) {
	if s.err != nil {
		return
	}
	fmt.Printf("\n# %s\n$ ssh %s@lab\n", caption, user)
	var login *lab.Login
	if login, s.err = s.machine.Login(s.ctx, user, lab.PublicKey); s.err != nil {
		return
	}
	defer login.Close()
	var screen string
	screen, s.err = login.Type("")
	greeting, _, _ := strings.Cut(screen, user+"@lab:")
	greeting, _, _ = strings.Cut(greeting, "\x1b") // bash sets up the terminal before its prompt
	fmt.Print(greeting)
	for _, command := range commands {
		if s.err == nil {
			screen, s.err = login.Run(command)
			fmt.Printf("%s@lab$ %s\n%s\n", user, command, screen)
		}
	}
}

func (s *story) await(command string) {
	if s.err == nil {
		s.err = lab.Poll(s.ctx, 2*time.Minute, func() error {
			_, err := s.machine.Root().Run(command)
			return err
		})
	}
}
