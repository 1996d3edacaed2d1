package setup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gate"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/gpu"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/container"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/dropin"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/internal/front"
)

// DockerFrontCommand is the subcommand that runs DockerFront.
const DockerFrontCommand = front.Command

// DockerFront does a step for the units of the front on Docker's socket.
func DockerFront(ctx context.Context, step string) error {
	switch step {
	case "insert":
		return front.Insert(ctx)
	case "remove":
		return front.Remove()
	case "supervise":
		return front.Supervise(ctx)
	case "serve":
		return front.Serve(ctx)
	}
	return fmt.Errorf("%.40q is not a step of the Docker proxy", step)
}

// frontIsOn is true of a front that is only partly there too.
func frontIsOn() bool {
	inserted, _ := front.Inserted() // root can always tell
	return inserted || front.Enabled() || front.DropInIsCurrent()
}

func (p *plan) planDocker(ctx context.Context) error {
	if p.Docker == nil && front.Installed() && !front.Enabled() {
		p.notes = append(p.notes, "Docker is installed, and its containers can open every GPU. "+
			"To limit each container to the GPUs of the user who creates it: sudo sessiond enable --docker")
	}
	if p.Docker == nil {
		return nil
	}
	if !*p.Docker {
		if frontIsOn() {
			p.front = ActionStop
		}
		return nil
	}
	inserted, _ := front.Inserted()
	if !inserted || !front.Enabled() || !front.DropInIsCurrent() || !container.FloorIsCurrent() {
		p.front = ActionStart
	}
	err := checkDockerUnits(ctx)
	if err == nil {
		err = front.CheckDriver(ctx)
	}
	if err != nil {
		return fmt.Errorf("--docker: %w. Nothing was changed", err)
	}
	if older := container.CountOwnerless(); older > 0 {
		p.notes = append(p.notes, fmt.Sprintf("gpu-sessiond's proxy did not create %d of the running containers. "+
			"Such containers have no owner, and can open every GPU. "+
			"To fix that, their users must remove them and create them again.", older))
	}
	return nil
}

// checkDockerUnits refuses a dockerd that makes its own socket, which would replace the front at each start.
func checkDockerUnits(ctx context.Context) error {
	manager, err := connect(ctx)
	if err != nil {
		return err
	}
	defer manager.Close()
	if !front.Installed() {
		return errors.New("there is no " + front.PublicSocket + "; install Docker, or start it")
	}
	command, err := manager.GetServicePropertyContext(ctx, "docker.service", "ExecStart")
	if err != nil || !strings.Contains(command.Value.String(), "fd://") {
		return errors.New(`dockerd must take its socket from docker.socket, as it does in Docker's own ` +
			`packages. Start it with "-H fd://" in docker.service`)
	}
	return nil
}

// applyDocker comes last, and undoes its own failure.
func (p *plan) applyDocker(ctx context.Context, manager *gate.Systemd, out io.Writer) error {
	if p.front == "" {
		return nil
	}
	if p.front == ActionStop {
		return liftFront(ctx, manager, out)
	}
	wasOn := front.Enabled()
	err := startFront(ctx, manager)
	if err == nil {
		fmt.Fprintln(out, "Started the proxy on Docker's socket. New containers get the GPUs of their creator.")
		return nil
	}
	err = fmt.Errorf("cannot start %s: %w. To see why: journalctl -u %[1]s -u %[3]s",
		front.SocketUnit, err, front.ServiceUnit)
	if wasOn {
		return err
	}
	return errors.Join(err, liftFront(context.WithoutCancel(ctx), manager, out))
}

func startFront(ctx context.Context, manager *gate.Systemd) error {
	if _, _, err := manager.EnableUnitFilesContext(ctx, []string{front.SocketUnit}, false, false); err != nil {
		return err
	}
	if err := errors.Join(front.WriteDropIn(), container.LayFloor(), manager.ReloadContext(ctx)); err != nil {
		return err
	}
	// A restart would cut off containers that have the socket mounted.
	if inserted, _ := front.Inserted(); !inserted {
		err := gate.RunJob(ctx, func(done chan<- string) (int, error) {
			return manager.RestartUnitContext(ctx, front.SocketUnit, "replace", done)
		})
		if err != nil {
			return err
		}
	}
	return front.CheckDriver(ctx) // now through the front
}

// liftFront stops no container, and cuts off no client.
func liftFront(ctx context.Context, manager *gate.Systemd, out io.Writer) error {
	if !frontIsOn() {
		return nil
	}
	err := gate.RunJob(ctx, func(done chan<- string) (int, error) {
		return manager.StopUnitContext(ctx, front.SocketUnit, "replace", done)
	})
	if err == nil {
		err = errors.Join(front.Remove(), container.Lift(ctx, gate.New(manager), gpu.Find()))
	}
	if err == nil {
		err = errors.Join(unlinkFront(), manager.ReloadContext(ctx))
	}
	if err != nil {
		return fmt.Errorf("cannot remove the proxy from Docker's socket: %w", err)
	}
	fmt.Fprintln(out, "Removed the proxy from Docker's socket.")
	return nil
}

// unlinkFront is all of liftFront that a system needs when it is not running.
func unlinkFront() error {
	return errors.Join(dropin.Remove(front.EnabledLink), dropin.Remove(front.DropIn), container.RemoveFloor())
}
