package history_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/fleetgate/fleetgate/internal/history"
	"github.com/fleetgate/fleetgate/internal/history/database"
)

func TestADeletedFolderIsMadeAgain(t *testing.T) {
	p := place{folder: filepath.Join(t.TempDir(), "odd name?#%")}
	r := newRig(t, p, day, 1<<30)
	r.put("east", widget("shop", "old", 1, "a"))
	r.commit()
	noError(t, os.RemoveAll(p.folder))
	err := r.writer.Commit(t.Context(), r.tick(), nil)
	if err == nil {
		t.Fatal("the writer goes on into a file that is gone")
	}
	r.begin(err, widgets())
	want := rowOf(r.put("east", widget("shop", "new", 2, "b")))
	at := r.commit()
	r.store.Close()
	if got := objectsAt(t, openStore(t, history.Options{Engine: p.engine(t, 1<<30), Span: day}), at, history.Selection{}); !slices.Equal(got, []string{want}) {
		t.Errorf("the new file has %s", got)
	}
}

func TestADamagedFileIsSetAside(t *testing.T) {
	p := place{folder: t.TempDir()}
	path, content := filepath.Join(p.folder, database.File), strings.Repeat("no database ", 1000)
	noError(t, os.WriteFile(path, []byte(content), 0o600))
	r := newRig(t, p, day, 1<<30)
	r.put("east", widget("shop", "web", 1, "a"))
	kept, err := os.ReadFile(path + ".damaged")
	if got := objectsAt(t, r.store, r.commit(), history.Selection{}); len(got) != 1 || string(kept) != content {
		t.Errorf("the new file has %s, and the old one gives %v", got, err)
	}
}

func TestALowerBoundShrinksTheFile(t *testing.T) {
	t.Parallel()
	p := place{folder: t.TempDir()}
	r := newRig(t, p, day, 1<<30)
	r.flood(database.MinBytes, func() {})
	before := r.extent().Bytes
	r.store.Close()
	r.store = openStore(t, history.Options{Engine: p.engine(t, database.MinBytes), Span: day})
	r.begin(nil, widgets())
	r.flood(database.MinBytes/4, func() {})
	if after := r.extent().Bytes; before < 3*database.MinBytes/2 || after > database.MinBytes {
		t.Errorf("it took %d bytes, and now takes %d", before, after)
	}
}
