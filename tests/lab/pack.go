package lab

import (
	"context"
	"io"
	"os"
	"path/filepath"
)

// packVariable names the directory of a packed lab. With it set, the lab builds nothing.
const packVariable = "LAB_PACK"

// Pack fills a directory with a small tree, the product and some tools, for a host that has no network and no Go.
func Pack(ctx context.Context, dir string, progress io.Writer, tools ...string) (err error) {
	m := &Machine{Platform: Platform{Suite: "bookworm", HostDriver: true}}
	if m.tree, err = m.Platform.tree(ctx, progress); err != nil {
		return err
	}
	if _, err := onHost(ctx, "cp", "-a", m.tree.file("root"), m.tree.file("key"), dir); err != nil {
		return err
	}
	builds := []build{m.product(ctx)}
	for _, name := range tools {
		builds = append(builds, m.tool(ctx, name))
	}
	for _, b := range builds {
		archive, err := b.archive(ctx)
		if err == nil {
			err = os.WriteFile(filepath.Join(dir, b.name+".tar"), archive, 0o644)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
