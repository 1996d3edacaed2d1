// Package lab runs a Debian guest under QEMU, with sshd, systemd, Slurm and
// four stand-in GPUs. Nothing in it changes the host's PAM, cgroups or services.
package lab

import (
	"context"
	"crypto/sha256"
	"embed"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
)

//go:embed image
var recipe embed.FS

// image is the directory of a built guest.
type image string

func (i image) file(name string) string { return filepath.Join(string(i), name) }

// cachedImage returns the guest for a Debian suite, and builds it if its recipe has changed.
func cachedImage(ctx context.Context, suite string, progress io.Writer) (image, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	cache = filepath.Join(cache, "gpu-sessiond")
	digest, err := recipeDigest()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, suite+"-"+digest)
	if _, err := os.Stat(dir); err == nil {
		return image(dir), nil
	}

	fmt.Fprintf(progress, "lab: building the Debian %s guest in %s (once; a few minutes)\n", suite, dir)
	if err := os.MkdirAll(cache, 0o755); err != nil {
		return "", err
	}
	work, err := os.MkdirTemp(cache, "building-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(work)
	if err := buildImage(ctx, suite, work, progress); err != nil {
		return "", err
	}
	return image(dir), os.Rename(work, dir)
}

func buildImage(ctx context.Context, suite, dir string, progress io.Writer) error {
	if err := os.CopyFS(dir, recipe); err != nil {
		return err
	}
	if _, err := onHost(ctx, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "lab", "-f", filepath.Join(dir, "key")); err != nil {
		return err
	}
	args := []string{"sh", filepath.Join(dir, "image", "build.sh"), suite, dir}
	if os.Geteuid() != 0 {
		args = append([]string{"sudo"}, args...)
	}
	build := exec.CommandContext(ctx, args[0], args[1:]...)
	out, err := runShowing(build, "I: ", progress)
	if err != nil {
		return fmt.Errorf("building the guest: %w\n%s", err, out)
	}
	return nil
}

func recipeDigest() (string, error) {
	hash := sha256.New()
	err := fs.WalkDir(recipe, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := recipe.ReadFile(path)
		fmt.Fprintf(hash, "%q %q\n", path, content)
		return err
	})
	return fmt.Sprintf("%x", hash.Sum(nil)[:6]), err
}
