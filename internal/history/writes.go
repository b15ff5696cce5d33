package history

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/internal/history/database"
)

// writeReach bounds the time from sending a write to seeing its change.
const writeReach = 2 * time.Minute

// A Write is one that a caller has made through the gateway, as far as its reply has told. It need not have changed anything.
type Write struct {
	// Cluster is empty for the gateway's own objects.
	Cluster   string               `json:"-"`
	Resource  schema.GroupResource `json:"-"`
	Namespace string               `json:"-"`
	Name      string               `json:"-"`
	// Sent is before the member has got the write, and Took reaches until after it was made.
	Sent time.Time     `json:"-"`
	Took time.Duration `json:"took"`

	// User is who the member has taken the caller for, and Impersonator who has asked for that, if anybody.
	User         string `json:"user"`
	Impersonator string `json:"impersonator,omitempty"`
	// Manager is the write's field manager.
	Manager string `json:"manager,omitempty"`
	// Fields are the paths of those that a patch names, in the API version FieldsVersion. Without any, it may have changed all.
	Fields        [][]string `json:"fields,omitempty"`
	FieldsVersion string     `json:"fieldsVersion,omitempty"`

	// UID and Version are those of the object in the reply, if there was one.
	UID     string `json:"uid,omitempty"`
	Version string `json:"version,omitempty"`
	// Deletes says that the write asked for a deletion, and Removed that the object was gone afterwards.
	Deletes bool `json:"deletes,omitempty"`
	Removed bool `json:"removed,omitempty"`
}

func writesKey(cluster string, resource schema.GroupResource, namespace, name string) int64 {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q", cluster, resource, namespace, name))
	return int64(binary.BigEndian.Uint64(sum[:]))
}

func (c storedChain) writesKey() int64 {
	namespace, name, cluster := c.key.Split()
	return writesKey(cluster, c.stream.Type.GVR.GroupResource(), namespace, name)
}

// AddWrites stores some writes. Any replica may call it, whichever records.
func (s *Store) AddWrites(ctx context.Context, writes []Write) error {
	db, err := s.database()
	if err != nil {
		return err
	}
	var rows [][]any
	size := 0
	for _, w := range writes {
		data, _ := json.Marshal(w) // strings and numbers always encode
		rows, size = append(rows, []any{writesKey(w.Cluster, w.Resource, w.Namespace, w.Name), w.Sent.UnixNano(), string(data)}), size+rowBytes+len(data)
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	return db.Update(ctx, func(tx database.Runner) error {
		if err := tx.ExecBatch(ctx, "INSERT INTO history_writes VALUES "+database.Batch, rows); err != nil {
			return err
		}
		_, err := tx.Exec(ctx, "UPDATE history_meta SET bytes = bytes + ?", size)
		return err
	})
}

// writesAbout returns the writes that may have made some changes, by the writesKey of their objects.
func (r *reader) writesAbout(ctx context.Context, entries []logEntry, chains []storedChain) (map[int64][]Write, error) {
	writes := map[int64][]Write{}
	if len(entries) == 0 {
		return writes, nil
	}
	var keys [][]any
	for _, c := range chains {
		if _, known := writes[c.writesKey()]; !known {
			writes[c.writesKey()], keys = nil, append(keys, []any{c.writesKey()})
		}
	}
	return writes, r.db.QueryBatch(ctx, func(rows *sql.Rows) error {
		var key, sent int64
		var data sql.RawBytes
		if err := rows.Scan(&key, &sent, &data); err != nil {
			return err
		}
		w := Write{Sent: timeOf(sent)}
		err := json.Unmarshal(data, &w)
		writes[key] = append(writes[key], w)
		return err
	}, "SELECT object, sent, data FROM history_writes WHERE object IN "+database.Batch+" AND sent BETWEEN ? AND ?",
		keys, entries[0].time-int64(writeReach), entries[len(entries)-1].time)
}
