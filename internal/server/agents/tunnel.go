package agents

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/replicas"
	"github.com/fleetgate/fleetgate/internal/route"
	"github.com/fleetgate/fleetgate/internal/tunnel"
)

const (
	// noticeInterval bounds how long a connected agent is left unaware of a replaced certificate.
	noticeInterval = time.Hour
	noticeTimeout  = time.Minute
)

func (s *Server) serveTunnel(w http.ResponseWriter, req *http.Request) error {
	a, err := s.authenticate(req, tunnel.Identity)
	if err != nil {
		return err
	}
	if req.ProtoMajor != 1 || req.Header.Get("Upgrade") != tunnel.Protocol {
		return apierrors.NewBadRequest("a tunnel is an HTTP/1.1 upgrade to " + tunnel.Protocol + "; a proxy on the way must pass that on")
	}
	m, err := s.admit(req.Context(), a)
	if err != nil {
		return err
	}
	if slices.Contains(req.Header.Values(tunnel.ReplicaHeader), s.Replicas.Self.ID) {
		return s.relay(w, req)
	}

	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	_ = conn.SetDeadline(time.Time{})
	// A failed write shows again as the session's end.
	_, _ = fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n%s: %s\r\n\r\n", tunnel.Protocol, tunnel.ReplicaHeader, s.Replicas.Self.ID)
	from := req.RemoteAddr
	s.Tunnels.Attach(a.UID, conn, func(ctx context.Context, notices net.Conn) error {
		s.Log.Info("An agent has connected", "cluster", a.Cluster, "from", from)
		m.Probe()
		return s.sendNotices(ctx, notices, a, m)
	}, func(reason error) {
		m.Probe()
		s.Log.Info("An agent has disconnected", "cluster", a.Cluster, "from", from, "reason", reason)
	})
	return nil
}

// admit returns the agent's member. The first agent ties the Cluster to the cluster that it is in.
func (s *Server) admit(ctx context.Context, a agent) (*member.Member, error) {
	m, known := s.Members.Get(a.Cluster)
	known = known && a.mayServe(m.State().Cluster) == nil
	if known && m.State().Cluster.Spec.ID != "" {
		return m, nil
	}
	ctx, cancel := context.WithTimeout(ctx, registryTimeout)
	defer cancel()
	c, err := s.getCluster(ctx, a)
	if err != nil {
		return nil, err
	}
	if c.Spec.ID == "" {
		patch, _ := json.Marshal(map[string]map[string]string{ // strings always encode
			"metadata": {"resourceVersion": c.ResourceVersion}, "spec": {"id": a.memberID},
		})
		if _, err := s.Clusters.Patch(ctx, c.Name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
			return nil, unavailable(err)
		}
	}
	if !known {
		return nil, apistatus.Unavailable("this replica has not read cluster %q yet; try again", a.Cluster)
	}
	return m, nil
}

// sendNotices keeps the agent up to date for as long as it may serve its member, and renews its identity
// each time a tenth of its life has passed, or the authority was replaced.
func (s *Server) sendNotices(ctx context.Context, to net.Conn, a agent, m *member.Member) error {
	next := time.NewTimer(0)
	group, authorities := s.Replicas.State(), s.Authorities.Authorities()
	renewal := func() time.Duration { return time.Until(a.Expiry()) - s.IdentityLife*9/10 }
	for {
		state := m.State()
		if state.Removed || a.mayServe(state.Cluster) != nil {
			return errors.New("its cluster was removed or changed")
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-state.Changed:
			continue
		case <-group.Changed:
		case <-authorities.Changed:
		case <-next.C:
		}
		authorities = s.Authorities.Authorities()
		trust, err := s.Trust()
		if err != nil {
			return err
		}
		notice := tunnel.Notice{Trust: trust}
		if renewal() <= 0 || a.signer != authorities.Current.ID() {
			notice.Identity, a = s.identity(a)
		}
		group = s.Replicas.State()
		for _, r := range group.Replicas {
			notice.Replicas = append(notice.Replicas, r.ID)
		}
		_ = to.SetWriteDeadline(time.Now().Add(noticeTimeout)) // a stream's never fails
		if err := json.NewEncoder(to).Encode(notice); err != nil {
			return err
		}
		next.Reset(min(max(renewal(), time.Second), noticeInterval))
	}
}

// relay forwards the request of an agent that is already connected here to a replica where it is not.
// That is for load balancers that send a client to the same replica every time.
func (s *Server) relay(w http.ResponseWriter, req *http.Request) error {
	lacking := slices.DeleteFunc(slices.Clone(s.Replicas.State().Replicas), func(r replicas.Replica) bool {
		return slices.Contains(req.Header.Values(tunnel.ReplicaHeader), r.ID)
	})
	if len(lacking) == 0 || req.Header.Get(tunnel.RelayHeader) == "" {
		return apierrors.NewConflict(schema.GroupResource{Resource: "replica"}, s.Replicas.Self.ID, errors.New("it has this agent's tunnel already"))
	}
	peer := lacking[rand.IntN(len(lacking))]
	(&httputil.ReverseProxy{
		Transport: s.Peers,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host = "https", peer.Address
			r.Out.Header.Del(tunnel.RelayHeader)
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			route.WriteError(w, apistatus.Unavailable("the replica at %s cannot be reached from another: %v", peer.Address, err))
		},
	}).ServeHTTP(w, req)
	return nil
}
