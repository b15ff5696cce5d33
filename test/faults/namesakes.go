package faults

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/faults/history"
)

// namesakes writes objects whose own names look like each other's names in the fleet view. It
// changes and deletes them by the names that a list shows, and means the UID that it saw there.
type namesakes struct {
	*run
	client *client
}

func (n namesakes) work(ctx context.Context, random *rand.Rand) {
	names := []string{"kim", "kim@east", "kim@west", "kim@east@east", "kim.example", "kim@east.example", "kim-2", "kim@east-2"}
	for n.think(ctx, random, 50*time.Millisecond, 150*time.Millisecond) {
		k := history.Key{Resource: budgets, Cluster: pick(random, n.sites).name, Namespace: shop, Name: pick(random, names)}
		// Either the name has the cluster, or the namespace has, and then the name is literal.
		path, name := "/fleet/write"+collection(budgets, shop), k.Name+fleet.Separator+k.Cluster
		literal := random.IntN(2) == 0
		if literal {
			path, name = "/fleet/write"+collection(budgets, shop+fleet.Separator+k.Cluster), k.Name
		}
		n.writing.RLock()
		if random.IntN(2) == 0 {
			w := history.Write{Key: k, Stamp: n.newStamp()}
			n.send(ctx, w, http.MethodPost, path, fmt.Appendf(nil, `{"metadata":{"name":%q,"annotations":{"stamp":"%d"}}}`, name, w.Stamp))
		} else if listed, ok := n.pickListed(ctx, random, path); ok {
			w := history.Write{Key: listed.object(budgets).Key, UID: listed.Metadata.UID}
			if literal {
				w.Key, w.Name = k, listed.Metadata.Name
			}
			n.change(ctx, random, w, path+"/"+listed.Metadata.Name)
		}
		n.writing.RUnlock()
	}
}

func (n namesakes) pickListed(ctx context.Context, random *rand.Rand, path string) (document, bool) {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	list, err := n.client.call(ctx, http.MethodGet, path, nil)
	if err != nil || len(list.Items) == 0 {
		return document{}, false
	}
	return pick(random, list.Items), true
}

func (n namesakes) change(ctx context.Context, random *rand.Rand, w history.Write, path string) {
	if random.IntN(2) == 0 {
		n.send(ctx, w, http.MethodDelete, path, nil)
		return
	}
	w.Stamp = n.newStamp()
	n.send(ctx, w, http.MethodPatch, path, fmt.Appendf(nil, `{"metadata":{"annotations":{"stamp":"%d"}}}`, w.Stamp))
}

func (n namesakes) send(ctx context.Context, w history.Write, method, path string, body []byte) {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	start := n.now()
	_, err := n.client.call(ctx, method, path, body)
	w.Span, w.Outcome = n.since(start), outcomeOf(err)
	n.record(func(h *history.History) { h.Writes = append(h.Writes, w) })
}
