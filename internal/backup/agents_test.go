package backup

import (
	"fmt"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetgate/fleetgate/internal/etcd"
)

func TestWhomARestoreAdmits(t *testing.T) {
	const key = etcd.ClustersKey + "/edge"
	day := func(n int) time.Time { return time.Date(2026, 1, n, 0, 0, 0, 0, time.UTC) }
	// state is that of a day. Its Cluster, if it has a UID, was created on the second.
	state := func(n int, uid string, removed ...types.UID) *Backup {
		b := stateOf("gateway", 0, 0)
		b.Taken, b.Removed = day(n), map[types.UID]string{}
		if uid != "" {
			b.Values[key] = fmt.Appendf(nil, `{"metadata":{"name":"edge","uid":%q,"creationTimestamp":"2026-01-02T00:00:00Z"},"spec":{"syncMode":"Pull"}}`, uid)
		}
		for _, uid := range removed {
			b.Removed[uid] = "edge"
		}
		return b
	}
	encrypted := func(b *Backup) *Backup {
		b.Values[key] = []byte(etcd.EncryptedPrefix + "secretbox:")
		return b
	}
	direct := func(b *Backup) *Backup {
		b.Values[key] = []byte(`{"metadata":{"name":"edge","uid":"1","generation":2},"spec":{"syncMode":"Push"}}`)
		return b
	}
	leftBehind := state(1, "")
	leftBehind.Values[etcd.RunKey] = []byte("6")
	restored := func(b, over *Backup) *Backup {
		values, _ := b.replacing(over)
		return fromValues(values)
	}
	const admitted, removed, unknown = "[edge] [] []", "[] [edge] []", "[] [] [edge]"
	before, with := state(1, ""), state(3, "1")
	for name, c := range map[string]struct {
		backup, old *Backup
		want        string
	}{
		"no state":                      {with, &Backup{}, admitted},
		"another gateway's state":       {with, stateOf("other", 0, 0), admitted},
		"still there":                   {with, state(4, "1"), admitted},
		"still there, and encrypted":    {with, encrypted(state(4, "1")), admitted},
		"a deletion that failed":        {with, state(4, "1", "1"), admitted},
		"lost only to an older backup":  {with, restored(before, with), admitted},
		"invited again before":          {state(5, "2", "1"), state(6, "2", "1"), admitted},
		"a state from before a move":    {with, leftBehind, admitted},
		"now reached directly":          {with, direct(state(4, "")), removed},
		"reached directly by then":      {direct(state(4, "")), restored(with, direct(state(4, ""))), "[] [] []"},
		"removed":                       {with, state(4, "", "1"), removed},
		"removed and invited again":     {with, state(4, "2", "1"), removed},
		"removed without a record":      {with, state(4, "2"), removed},
		"removed, and restored twice":   {with, restored(before, restored(with, state(4, ""))), removed},
		"removed before an older one":   {with, restored(before, state(4, "", "1")), removed},
		"removed before a later backup": {with, restored(state(4, ""), &Backup{}), removed},
		"encrypted":                     {encrypted(state(3, "1")), state(4, ""), unknown},
		"encrypted and removed":         {encrypted(state(3, "1")), state(4, "", "1"), removed},
		"encrypted and invited again":   {encrypted(state(5, "2", "1")), state(6, "2", "1"), unknown},
	} {
		values, agents := c.backup.replacing(c.old)
		if got := fmt.Sprint(agents.Admitted, agents.Removed, agents.Encrypted); got != c.want || (values[key] == nil) != (c.want == removed) {
			t.Errorf("%s: got %s and the Cluster %q, want %s", name, got, values[key], c.want)
		}
	}
	const used = etcd.RedeemedKey + "/2/b"
	if restored(with, &Backup{Values: map[string][]byte{used: []byte("claim")}}).Values[used] == nil {
		t.Error("a used invitation works again")
	}
}
