package fleettest

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
)

// imageArchive returns Image as "docker save" would write it, made from a statically linked busybox.
func imageArchive(ctx context.Context, busybox string) ([]byte, error) {
	program, err := os.ReadFile(busybox)
	if err != nil {
		return nil, err
	}
	applets, err := output(exec.CommandContext(ctx, busybox, "--list"))
	if err != nil {
		return nil, err
	}
	files := []archived{{name: "bin/"}, {name: "tmp/"}, {name: "bin/busybox", content: program}}
	for applet := range strings.FieldsSeq(applets) {
		if applet != "busybox" {
			files = append(files, archived{name: "bin/" + applet, link: "busybox"})
		}
	}
	layer, err := archive(files...)
	if err != nil {
		return nil, err
	}
	// The default command lets the image hold a pod's sandbox too.
	config := fmt.Appendf(nil, `{"architecture":%q,"os":"linux","config":{"Env":["PATH=/bin"],"Cmd":["sleep","inf"]},`+
		`"rootfs":{"type":"layers","diff_ids":["sha256:%x"]}}`, runtime.GOARCH, sha256.Sum256(layer))
	manifest := fmt.Appendf(nil, `[{"Config":"config.json","RepoTags":[%q],"Layers":["layer.tar"]}]`, Image)
	return archive(archived{name: "layer.tar", content: layer}, archived{name: "config.json", content: config}, archived{name: "manifest.json", content: manifest})
}

// archived is a file, a symbolic link, or a folder if its name ends with a slash.
type archived struct {
	name, link string
	content    []byte
}

func archive(files ...archived) ([]byte, error) {
	var b bytes.Buffer
	w := tar.NewWriter(&b)
	for _, f := range files {
		header := &tar.Header{Name: f.name, Linkname: f.link, Size: int64(len(f.content)), Mode: 0o755}
		if f.link != "" {
			header.Typeflag = tar.TypeSymlink
		}
		if err := w.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := w.Write(f.content); err != nil {
			return nil, err
		}
	}
	err := w.Close()
	return b.Bytes(), err
}
