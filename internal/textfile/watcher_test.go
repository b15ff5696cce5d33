package textfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path, content string) string {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func watch(path string) *Watcher[[]byte] {
	return NewWatcher(Options[[]byte]{Paths: []string{path}, Load: func(files Files, _ []byte) ([]byte, error) { return files.Read(path) }})
}

// expectChange requires that the second poll, and no other, replaces the value with want.
func expectChange(t *testing.T, w *Watcher[[]byte], want string, wantErr error) {
	t.Helper()
	polls := [3]bool{w.Poll(), w.Poll(), w.Poll()}
	if got, err := w.Value(); polls != [3]bool{false, true, false} || string(got) != want || !errors.Is(err, wantErr) {
		t.Fatalf("got %q, %v after the polls %v; want %q, %v", got, err, polls, want, wantErr)
	}
}

func TestEncodings(t *testing.T) {
	for content, want := range map[string]string{
		"": "", "é": "é", "\ufeffé": "é", "\xff\xfe\xe9\x00": "é", "\xfe\xff\x00\xe9": "é", "# caf\xe9": "# caf\xe9",
	} {
		path := write(t, filepath.Join(t.TempDir(), "file"), content)
		read, readErr := Read(path)
		watched, err := watch(path).Value()
		if string(read) != want || string(watched) != want || readErr != nil || err != nil {
			t.Errorf("%q: read %q, %v; watched %q, %v; want %q", content, read, readErr, watched, err, want)
		}
	}
}

func TestWaysToChangeAFile(t *testing.T) {
	t.Chdir(t.TempDir())
	link := func(target string) {
		must(t, os.Symlink(target, "next"))
		must(t, os.Rename("next", "data"))
	}
	w := watch("data/file")

	write(t, "v1/file", "created")
	link("v1")
	expectChange(t, w, "created", nil)

	write(t, "v1/file", "in place")
	expectChange(t, w, "in place", nil)

	must(t, os.Rename(write(t, "v1/.swp", "renamed"), "v1/file"))
	expectChange(t, w, "renamed", nil)

	write(t, "v2/file", "swapped")
	link("v2")
	expectChange(t, w, "swapped", nil)

	write(t, "v2/file", "hal")
	w.Poll()
	write(t, "v2/file", "half no more")
	expectChange(t, w, "half no more", nil)

	must(t, os.RemoveAll("v2"))
	expectChange(t, w, "", fs.ErrNotExist)
}

func TestPipeKeepsItsContent(t *testing.T) {
	r, pipe, err := os.Pipe()
	must(t, err)
	defer func() { _ = r.Close() }()
	_, err = pipe.WriteString("once")
	must(t, errors.Join(err, pipe.Close()))

	w := watch(fmt.Sprintf("/dev/fd/%d", r.Fd()))
	polls := [2]bool{w.Poll(), w.Poll()}
	if got, err := w.Value(); polls != [2]bool{} || string(got) != "once" || err != nil {
		t.Fatalf("got %q, %v after the polls %v", got, err, polls)
	}
}
