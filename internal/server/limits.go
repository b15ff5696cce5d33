package server

import (
	"fmt"
	"net/http"
	"time"

	"github.com/spf13/pflag"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/fleetgate/fleetgate/internal/budget"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/logs"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/query"
	"github.com/fleetgate/fleetgate/internal/registry"
	"github.com/fleetgate/fleetgate/internal/route"
	"github.com/fleetgate/fleetgate/internal/view"
)

// Limits bound what callers and members can make a gateway hold. Each is a flag, whose
// help text says what it means, and each must be above zero.
type Limits struct {
	BodyBytes, RequestMemory  int64
	EtcdBytes                 int64
	Clusters                  int
	StallTimeout, AccessGrace time.Duration
	// Of these, only the fields that are limits are set.
	Member member.Options
	Cache  cache.Options
	View   view.Options
	Logs   logs.Limits
}

func defaultLimits() Limits {
	return Limits{
		BodyBytes: 3 << 20, RequestMemory: budget.DefaultBytes, EtcdBytes: 2 << 30, Clusters: registry.DefaultMaxClusters,
		StallTimeout: 30 * time.Second, AccessGrace: 5 * time.Minute,
		Member: member.Options{MaxInFlight: 200, MaxConnections: 2048},
		Cache:  cache.Options{MaxTypes: 1000, MaxObjectBytes: 16 << 20, MaxClusterBytes: 1 << 30, HistoryBytes: 64 << 20, TotalHistoryBytes: 1 << 30},
		View: view.Options{
			Limits:     query.Limits{Bytes: 64 << 10, Terms: 256, Cost: 100000},
			MaxWatches: 50000, MaxUserWatches: 5000,
			MaxSnapshots: 1024, MaxUserSnapshots: 128, SnapshotIdle: 5 * time.Minute,
		},
		Logs: logs.Limits{Streams: 2500, UserStreams: 1000, RequestStreams: 500},
	}
}

func (l *Limits) addFlags(fs *pflag.FlagSet) {
	fs.Var(sizeFlag(&l.BodyBytes), "max-body-bytes", "The largest request body that the gateway parses.")
	fs.Var(sizeFlag(&l.View.Limits.Bytes), "max-selector-bytes", "The longest selector.")
	fs.Var(sizeFlag(&l.Cache.MaxObjectBytes), "max-object-bytes", "The largest object of a member that is cached.")
	fs.Var(sizeFlag(&l.Cache.MaxClusterBytes), "max-cluster-bytes", "The most that one member's objects of all types may take in the cache. Past it, that cluster is a gap.")
	fs.Var(sizeFlag(&l.Cache.HistoryBytes), "max-history-bytes", "The changes kept for the watches of one type.")
	fs.Var(sizeFlag(&l.Cache.TotalHistoryBytes), "max-total-history-bytes", "The changes kept for the watches of all types.")
	fs.Var(sizeFlag(&l.RequestMemory), "max-request-memory", "The memory that all running requests share. One user gets at most half of it for large requests, and one request a quarter.")
	fs.Var(sizeFlag(&l.EtcdBytes), "max-etcd-bytes", "The quota of the embedded etcd. Once the gateway's own objects fill it, callers can only read and delete them.")
	count := func(p *int, name, usage string) { fs.IntVar(p, name, *p, usage) }
	count(&l.View.Limits.Terms, "max-selector-terms", "The most terms in a selector.")
	fs.Uint64Var(&l.View.Limits.Cost, "max-expression-cost", l.View.Limits.Cost, "The most that a search's expression may cost on one object, in the units of CEL.")
	count(&l.Clusters, "max-clusters", "The most Clusters, and the most absent ones whose labels are kept.")
	count(&l.Cache.MaxTypes, "max-cached-types", "The most resource types in the cache.")
	count(&l.View.MaxWatches, "max-watches", "The most open watches of the fleet view.")
	count(&l.View.MaxUserWatches, "max-user-watches", "The most open watches of one user.")
	count(&l.View.MaxSnapshots, "max-snapshots", "The most snapshots kept for unfinished paged lists. Old ones make room.")
	count(&l.View.MaxUserSnapshots, "max-user-snapshots", "The most snapshots kept for one user's unfinished paged lists.")
	count(&l.Logs.Streams, "max-log-streams", "The most containers whose logs are merged at once.")
	count(&l.Logs.UserStreams, "max-user-log-streams", "The most containers whose logs are merged at once for one user.")
	count(&l.Logs.RequestStreams, "max-request-log-streams", "The most containers whose logs one request merges.")
	count(&l.Member.MaxInFlight, "max-member-requests", "The most requests that wait for one member's answer, streams left out.")
	count(&l.Member.MaxConnections, "max-member-connections", "The most connections to one member.")
	fs.DurationVar(&l.View.SnapshotIdle, "snapshot-idle", l.View.SnapshotIdle, "How long a paged list waits for the request for its next page.")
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
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		params := req.URL.Query()
		if req.ContentLength > l.BodyBytes {
			route.WriteError(w, apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("the limit is %d bytes (--max-body-bytes)", l.BodyBytes)))
		} else if err := l.View.Limits.Check(params.Get("labelSelector"), params.Get("fieldSelector")); err != nil {
			route.WriteError(w, err)
		} else {
			api.ServeHTTP(w, req)
		}
	})
}

// size is the pflag.Value of a number of bytes, written as a Kubernetes quantity such as 64Mi.
type size[T int | int64] struct{ bytes *T }

func sizeFlag[T int | int64](bytes *T) pflag.Value { return size[T]{bytes} }

func (s size[T]) Set(text string) error {
	if quantity, err := resource.ParseQuantity(text); err == nil {
		if whole := quantity.Value(); quantity.CmpInt64(whole) == 0 {
			*s.bytes = T(whole)
			return nil
		}
	}
	return fmt.Errorf("%q is not a whole number of bytes, such as 65536 or 64Ki", text)
}

func (s size[T]) String() string {
	return resource.NewQuantity(int64(*s.bytes), resource.BinarySI).String()
}
func (size[T]) Type() string { return "size" }
