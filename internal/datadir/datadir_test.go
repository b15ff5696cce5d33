package datadir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantMode(t *testing.T, path string, want fs.FileMode) {
	t.Helper()
	info, err := os.Stat(path)
	must(t, err)
	if got := info.Mode().Perm(); got != want {
		t.Errorf("%s has mode %v, want %v", path, got, want)
	}
}

func wantEntries(t *testing.T, path string, want int) {
	t.Helper()
	entries, err := os.ReadDir(path)
	must(t, err)
	if len(entries) != want {
		t.Errorf("%s holds %v, want %d entries", path, entries, want)
	}
}

func TestOpenLocksAndMakesPrivate(t *testing.T) {
	path := t.TempDir()
	must(t, os.Chmod(path, 0o755))
	first, err := Open(path)
	must(t, err)
	wantMode(t, path, 0o700)

	_, err = Open(path)
	if !errors.Is(err, ErrLocked) || !strings.Contains(err.Error(), path) || strings.Contains(err.Error(), "\n") {
		t.Fatalf("second Open: got %v, want one line that names the locked folder", err)
	}
	must(t, first.Close())
	second, err := Open(path)
	must(t, err)
	must(t, second.Close())
}

func TestUnknownFormatIsRefusedUntouched(t *testing.T) {
	for content, want := range map[string]string{"3\n": "has format 3", "junk": "no format number"} {
		path := t.TempDir()
		must(t, os.Chmod(path, 0o750))
		must(t, os.WriteFile(filepath.Join(path, formatFile), []byte(content), 0o600))
		must(t, os.WriteFile(filepath.Join(path, partialPrefix+"1"), nil, 0o600))
		if _, err := Open(path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("format %q: got %v, want %q", content, err, want)
		}
		wantMode(t, path, 0o750)
		wantEntries(t, path, 2)
		if got, _ := os.ReadFile(filepath.Join(path, formatFile)); string(got) != content {
			t.Errorf("the format file changed from %q to %q", content, got)
		}
	}
}

func TestOpenDeletesWhatAKilledProcessWasWriting(t *testing.T) {
	path := t.TempDir()
	first, err := Open(path)
	must(t, err)
	partial, usersOwn := first.Path(partialPrefix+"1"), first.Path(".admin.kubeconfig.1")
	must(t, os.WriteFile(partial, []byte("a key"), 0o600))
	must(t, os.WriteFile(usersOwn, nil, 0o600))
	if _, err := Open(path); !errors.Is(err, ErrLocked) {
		t.Fatalf("second Open: got %v, want ErrLocked", err)
	}
	wantEntries(t, path, 3) // the holder may still be writing
	must(t, first.Close())

	second, err := Open(path)
	must(t, err)
	must(t, second.Close())
	wantEntries(t, path, 2)
	wantMode(t, usersOwn, 0o600)
}

func TestSharedFolderIsRefused(t *testing.T) {
	path := t.TempDir()
	must(t, os.Chmod(path, 0o777|fs.ModeSticky))
	if _, err := Open(path); err == nil || !strings.Contains(err.Error(), "shared") {
		t.Errorf("got %v, want a refusal", err)
	}
	wantMode(t, path, 0o777)
}

func TestWriteFile(t *testing.T) {
	d, err := Open(filepath.Join(t.TempDir(), "new", "data"))
	must(t, err)
	defer func() { must(t, d.Close()) }()

	must(t, WriteFile(d.Path("pki/key"), []byte("the first content")))
	must(t, WriteFile(d.Path("pki/key"), []byte("second")))
	if got, _ := os.ReadFile(d.Path("pki", "key")); string(got) != "second" {
		t.Errorf("read %q, want the second content", got)
	}
	wantMode(t, d.Path("pki", "key"), 0o600)

	if err := WriteFile(d.Path("pki"), nil); err == nil {
		t.Error("replacing a folder succeeded")
	}
	wantEntries(t, d.Path(), 2) // format and pki, but no temporary file
}
