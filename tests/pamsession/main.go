// Command pamsession is a PAM application other than sshd: "pamsession SERVICE USER COMMAND..."
// opens and closes a silent session, opens another in the same process, and runs the command in it.
// With SESSIONS set, it opens that many in all.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"strconv"

	"github.com/msteinert/pam/v2"
)

func main() {
	sessions, _ := strconv.Atoi(os.Getenv("SESSIONS"))
	for range max(sessions, 2) - 1 {
		if err := inSession(pam.Silent, func() error { return nil }); err != nil {
			log.Fatal(err)
		}
	}
	cmd := exec.CommandContext(context.Background(), os.Args[3], os.Args[4:]...)
	cmd.Stdout = os.Stdout
	if err := inSession(0, cmd.Run); err != nil {
		log.Fatal(err)
	}
}

func inSession(flags pam.Flags, work func() error) error {
	transaction, err := pam.StartFunc(os.Args[1], os.Args[2], func(_ pam.Style, message string) (string, error) {
		fmt.Println(message)
		return "", nil
	})
	if err != nil {
		return err
	}
	if err := transaction.OpenSession(flags); err != nil {
		return err
	}
	return errors.Join(work(), transaction.CloseSession(flags), transaction.End())
}
