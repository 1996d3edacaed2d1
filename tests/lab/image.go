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

	"golang.org/x/sys/unix"
)

//go:embed image
var recipes embed.FS

// image is the directory of a built tree or guest.
type image string

func (i image) file(name string) string { return filepath.Join(string(i), name) }

// tree returns the Debian tree that a box boots and that a guest is made of.
func (p Platform) tree(ctx context.Context, progress io.Writer) (image, error) {
	if pack := os.Getenv(packVariable); pack != "" {
		return image(pack), nil
	}
	size := "full"
	if p.HostDriver {
		size = "small"
	}
	return cached(p.Suite+"-"+size, "image/tree", progress, func(dir image) error {
		_, err := onHost(ctx, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "lab", "-f", dir.file("key"))
		if err != nil {
			return err
		}
		return runRecipe(ctx, dir, progress, p.Suite, size)
	})
}

// disk returns the kernel and the disk of a guest.
func (p Platform) disk(ctx context.Context, tree image, progress io.Writer) (image, error) {
	flavour := "plain"
	if p.SELinux {
		flavour = "selinux"
	}
	return cached(filepath.Base(string(tree))+"-"+flavour, "image/guest", progress, func(dir image) error {
		return runRecipe(ctx, dir, progress, string(tree), flavour)
	})
}

// layers returns the directories that a box's root is made of, the top one first.
func (p Platform) layers(ctx context.Context, tree image, progress io.Writer) (string, error) {
	if p.Layer == "" {
		return tree.file("root"), nil
	}
	name := filepath.Base(string(tree)) + "-" + string(p.Layer)
	layer, err := cached(name, "image/layer", progress, func(dir image) error {
		return runRecipe(ctx, dir, progress, string(tree), string(p.Layer))
	})
	return layer.file("root") + ":" + tree.file("root"), err
}

// cached returns an image from the user's cache, and builds it if its recipe has changed.
func cached(name, recipeDir string, progress io.Writer, build func(image) error) (image, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	cache = filepath.Join(cache, "gpu-sessiond")
	recipe, _ := fs.Sub(recipes, recipeDir) // fails only for a bad name
	digest, err := digestOf(recipe)
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, name+"-"+digest)
	if err := os.MkdirAll(cache, 0o755); err != nil {
		return "", err
	}
	// Tests start side by side, and only the first is to build.
	lock, err := os.Create(dir + ".lock")
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return "", err
	}
	if _, err := os.Stat(dir); err == nil {
		return image(dir), nil
	}

	fmt.Fprintf(progress, "lab: building %s (once; a few minutes)\n", dir)
	work, err := os.MkdirTemp(cache, "building-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(work)
	if err := os.CopyFS(filepath.Join(work, "recipe"), recipe); err != nil {
		return "", err
	}
	if err := build(image(work)); err != nil {
		return "", err
	}
	return image(dir), os.Rename(work, dir)
}

func runRecipe(ctx context.Context, dir image, progress io.Writer, args ...string) error {
	args = append([]string{"sh", dir.file("recipe/build.sh"), string(dir)}, args...)
	if os.Geteuid() != 0 {
		args = append([]string{"sudo"}, args...)
	}
	if out, err := runShowing(exec.CommandContext(ctx, args[0], args[1:]...), "I: ", progress); err != nil {
		return fmt.Errorf("building the lab: %w\n%s", err, out)
	}
	return nil
}

func digestOf(recipe fs.FS) (string, error) {
	hash := sha256.New()
	err := fs.WalkDir(recipe, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := fs.ReadFile(recipe, path)
		fmt.Fprintf(hash, "%q %q\n", path, content)
		return err
	})
	return fmt.Sprintf("%x", hash.Sum(nil)[:6]), err
}
