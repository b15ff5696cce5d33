package history_test

import (
	"bytes"
	"compress/gzip"
	"database/sql"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/fleetgate/fleetgate/internal/history"
	"github.com/fleetgate/fleetgate/internal/history/database"
	"github.com/fleetgate/fleetgate/internal/object"
)

var writeSample = flag.Bool("write-sample", false, "write the sample of a new format; that of a released one must never change")

const forever = 200 * 365 * day

// sample is a database, and what a reader found in it when it was written.
type sample struct {
	Database     []byte
	Since, Until time.Time
	Content      content
}

type content struct {
	Objects [][]string
	Changes []change
	Authors []string
}

func readContent(t *testing.T, s *history.Store, since, until time.Time) (c content) {
	for at := since; at.Before(until); at = at.Add(until.Sub(since) / 4) {
		c.Objects = append(c.Objects, objectsAt(t, s, at, history.Selection{}))
	}
	changes := changesOf(t, s, since, until, history.Search{Status: true})
	for _, change := range changes {
		if author, known := change.Author(""); known {
			c.Authors = append(c.Authors, fmt.Sprint(change.Version, " ", author.User, " ", stateAt(t, s, change.Time, change.Stream.Cluster.Name).State))
		}
	}
	c.Changes = summarize(changes)
	return c
}

func samplePath(format int) string { return fmt.Sprintf("testdata/format%d.json.gz", format) }

func createSample(t *testing.T) {
	p := place{folder: t.TempDir()}
	m := &model{rig: newRig(t, p, forever, 1<<30), random: rand.New(rand.NewPCG(3, 3)), live: map[object.Key]*life{}}
	s := sample{Since: m.now}
	m.run(200)
	last := m.put("east", widget("shop", "by-ann", 1000, "a"))
	noError(t, m.store.AddWrites(t.Context(), []history.Write{{Cluster: "east", Resource: widgets().GVR.GroupResource(), Namespace: "shop", Name: last.Name(), Sent: m.now, User: "ann", Version: "1000"}}))
	s.Until = m.commit()
	s.Content = readContent(t, m.store, s.Since, s.Until)
	m.store.Close()
	var err error
	s.Database, err = os.ReadFile(filepath.Join(p.folder, database.File))
	noError(t, err)
	var file bytes.Buffer
	zip := gzip.NewWriter(&file)
	noError(t, json.NewEncoder(zip).Encode(s))
	noError(t, zip.Close())
	noError(t, os.WriteFile(samplePath(database.Format), file.Bytes(), 0o644))
}

// copyTables fills an empty database with the rows of another.
func copyTables(t *testing.T, from, to *database.DB) {
	noError(t, to.Update(t.Context(), func(tx database.Runner) error {
		_, err := tx.Exec(t.Context(), "DELETE FROM history_meta")
		for _, table := range []string{"meta", "types", "clusters", "spans", "objects", "chains", "blobs", "uses", "log", "writes"} {
			var rows [][]any
			noError(t, from.Query(t.Context(), func(r *sql.Rows) error {
				columns, _ := r.Columns()
				row, into := make([]any, len(columns)), []any{}
				for i := range row {
					into = append(into, &row[i])
				}
				rows = append(rows, row)
				return r.Scan(into...)
			}, "SELECT * FROM history_"+table))
			noError(t, tx.ExecBatch(t.Context(), "INSERT INTO history_"+table+" VALUES "+database.Batch, rows))
		}
		return err
	}))
}

func TestEachStoredFormatOpensWhole(t *testing.T) {
	if *writeSample {
		createSample(t)
	}
	onBothEngines(t, func(t *testing.T, p place) {
		var s sample
		file, err := os.ReadFile(samplePath(1))
		noError(t, err)
		zip, err := gzip.NewReader(bytes.NewReader(file))
		noError(t, err)
		text, err := io.ReadAll(zip)
		noError(t, err)
		noError(t, json.Unmarshal(text, &s))
		stored := place{folder: p.folder}
		if p.folder == "" {
			stored.folder = t.TempDir()
		}
		noError(t, os.WriteFile(filepath.Join(stored.folder, database.File), s.Database, 0o600))
		if p.folder == "" {
			copyTables(t, stored.open(t), p.open(t))
		}
		// Recording goes on from it too.
		r := newRig(t, p, forever, 1<<30)
		r.put("east", widget("shop", "by-ann", 1001, "b"))
		r.commit()
		if diff := cmp.Diff(s.Content, readContent(t, r.store, s.Since, s.Until), cmp.AllowUnexported(change{})); diff != "" || len(s.Content.Authors) != 1 {
			t.Errorf("with the authors %q, the sample reads otherwise:\n%.2000s", s.Content.Authors, diff)
		}
	})
}
