package server

import (
	"fmt"
	"net/http"
	"time"

	"github.com/spf13/pflag"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/fleetgate/fleetgate/internal/budget"
	"github.com/fleetgate/fleetgate/internal/query"
	"github.com/fleetgate/fleetgate/internal/registry"
	"github.com/fleetgate/fleetgate/internal/route"
)

// Limits bound what callers and members can make a gateway hold. Each is a flag, whose
// help text says what it means, and each must be above zero.
type Limits struct {
	BodyBytes, SelectorBytes, ObjectBytes ByteSize
	HistoryBytes, TotalHistoryBytes       ByteSize
	ClusterBytes, RequestMemory           ByteSize
	SelectorTerms, Clusters, CachedTypes  int
	ExpressionCost                        int
	Watches, UserWatches                  int
	Snapshots, UserSnapshots              int
	MemberRequests, MemberConnections     int
	SnapshotIdle, StallTimeout            time.Duration
	AccessGrace                           time.Duration
}

func defaultLimits() Limits {
	return Limits{
		BodyBytes: 3 << 20, SelectorBytes: 64 << 10, ObjectBytes: 16 << 20, ClusterBytes: 1 << 30,
		HistoryBytes: 64 << 20, TotalHistoryBytes: 1 << 30, RequestMemory: budget.DefaultBytes,
		SelectorTerms: 256, ExpressionCost: 100000, Clusters: registry.DefaultMaxClusters, CachedTypes: 1000,
		Watches: 50000, UserWatches: 5000,
		Snapshots: 1024, UserSnapshots: 128,
		MemberRequests: 200, MemberConnections: 2048,
		SnapshotIdle: 5 * time.Minute, StallTimeout: 30 * time.Second, AccessGrace: 5 * time.Minute,
	}
}

func (l *Limits) addFlags(fs *pflag.FlagSet) {
	fs.Var(&l.BodyBytes, "max-body-bytes", "The largest request body that the gateway parses.")
	fs.Var(&l.SelectorBytes, "max-selector-bytes", "The longest selector.")
	fs.Var(&l.ObjectBytes, "max-object-bytes", "The largest object of a member that is cached.")
	fs.Var(&l.ClusterBytes, "max-cluster-bytes", "The most that one member's objects of all types may take in the cache. Past it, that cluster is a gap.")
	fs.Var(&l.HistoryBytes, "max-history-bytes", "The changes kept for the watches of one type.")
	fs.Var(&l.TotalHistoryBytes, "max-total-history-bytes", "The changes kept for the watches of all types.")
	fs.Var(&l.RequestMemory, "max-request-memory", "The memory that all running requests share. One user gets at most half of it for large requests, and one request a quarter.")
	count := func(p *int, name, usage string) { fs.IntVar(p, name, *p, usage) }
	count(&l.SelectorTerms, "max-selector-terms", "The most terms in a selector.")
	count(&l.ExpressionCost, "max-expression-cost", "The most that a search's expression may cost on one object, in the units of CEL.")
	count(&l.Clusters, "max-clusters", "The most Clusters, and the most absent ones whose labels are kept.")
	count(&l.CachedTypes, "max-cached-types", "The most resource types in the cache.")
	count(&l.Watches, "max-watches", "The most open watches of the fleet view.")
	count(&l.UserWatches, "max-user-watches", "The most open watches of one user.")
	count(&l.Snapshots, "max-snapshots", "The most snapshots kept for unfinished paged lists. Old ones make room.")
	count(&l.UserSnapshots, "max-user-snapshots", "The most snapshots kept for one user's unfinished paged lists.")
	count(&l.MemberRequests, "max-member-requests", "The most requests that wait for one member's answer, streams left out.")
	count(&l.MemberConnections, "max-member-connections", "The most connections to one member.")
	fs.DurationVar(&l.SnapshotIdle, "snapshot-idle", l.SnapshotIdle, "How long a paged list waits for the request for its next page.")
	fs.DurationVar(&l.AccessGrace, "access-grace", l.AccessGrace, "How long an unreachable member's last answer about a caller's rights stands.")
	fs.DurationVar(&l.StallTimeout, "stall-timeout", l.StallTimeout, "How long a client may read nothing of its reply before it is cut off.")
}

// validate goes through the flags, so that no limit can be forgotten and each is named as the user knows it.
func (l *Limits) validate() (errs []error) {
	fs := pflag.NewFlagSet("limits", pflag.ContinueOnError)
	l.addFlags(fs)
	fs.VisitAll(func(f *pflag.Flag) {
		if value := f.Value.String(); value[0] == '-' || value == "0" || value == "0s" {
			errs = append(errs, fmt.Errorf("--%s is %s; it must be above zero", f.Name, value))
		}
	})
	return errs
}

// enforce refuses, in the words of the fleet view, what is past a limit on the gateway's own API.
// The library bounds a body of unknown length itself.
func (l *Limits) enforce(api http.Handler) http.Handler {
	selectors := query.Limits{Bytes: int(l.SelectorBytes), Terms: l.SelectorTerms}
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		params := req.URL.Query()
		if req.ContentLength > int64(l.BodyBytes) {
			route.WriteError(w, apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("the limit is %d bytes (--max-body-bytes)", l.BodyBytes)))
		} else if err := selectors.Check(params.Get("labelSelector"), params.Get("fieldSelector")); err != nil {
			route.WriteError(w, err)
		} else {
			api.ServeHTTP(w, req)
		}
	})
}

// ByteSize is a number of bytes, written in a flag as a Kubernetes quantity such as 64Mi.
type ByteSize int64

// Set implements pflag.Value.
func (b *ByteSize) Set(text string) error {
	if quantity, err := resource.ParseQuantity(text); err == nil {
		if size := quantity.Value(); quantity.CmpInt64(size) == 0 {
			*b = ByteSize(size)
			return nil
		}
	}
	return fmt.Errorf("%q is not a whole number of bytes, such as 65536 or 64Ki", text)
}

// String implements pflag.Value.
func (b *ByteSize) String() string {
	return resource.NewQuantity(int64(*b), resource.BinarySI).String()
}

// Type implements pflag.Value.
func (*ByteSize) Type() string { return "size" }
