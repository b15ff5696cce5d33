package fleettest

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
)

// BinaryVariable is the environment variable that names a fleetgate binary to use, in place of building one.
const BinaryVariable = "FLEETGATE_BINARY"

// Binary returns the path of the fleetgate program. The first call builds it.
func (f *Fleet) Binary(ctx context.Context) (string, error) {
	f.build.Do(func() {
		f.binary = os.Getenv(BinaryVariable)
		if f.binary == "" {
			f.binary, f.binaryErr = Build(ctx, "cmd/fleetgate")
		}
	})
	return f.binary, f.binaryErr
}

// Build builds the program in a folder of this module, such as "examples/operator", and returns its
// path. The program stays in bin/test, so that Go links it again only after its source has changed.
func Build(ctx context.Context, folder string) (string, error) {
	goMod, err := output(exec.CommandContext(ctx, "go", "env", "GOMOD"))
	if err != nil {
		return "", err
	}
	root := filepath.Dir(strings.TrimSpace(goMod))
	program := filepath.Join(root, "bin", "test", path.Base(folder))
	unlock, err := lockFile(ctx, program+".lock")
	if err != nil {
		return "", err
	}
	defer unlock()
	build := exec.CommandContext(ctx, "go", "build", "-ldflags=-s -w", "-o", program, "./"+folder)
	build.Dir = root
	if _, err := output(build); err != nil {
		return "", fmt.Errorf("build %s: %w", folder, err)
	}
	return program, nil
}
