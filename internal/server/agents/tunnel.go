package agents

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httputil"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/registry/replicas"
	"github.com/fleetgate/fleetgate/internal/route"
	"github.com/fleetgate/fleetgate/internal/tunnel"
)

// serveTunnel lasts as long as the tunnel, which ends with the gateway's listener at the latest.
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
	s.Log.Info("An agent has connected", "cluster", a.Cluster, "from", req.RemoteAddr)
	reason := s.keep(req.Context(), tunnel.NewGatewaySession(conn), a, m)
	s.Log.Info("An agent has disconnected", "cluster", a.Cluster, "from", req.RemoteAddr, "reason", reason)
	return nil
}

// admit returns the agent's member. The first agent ties the Cluster to the cluster that it is in.
func (s *Server) admit(ctx context.Context, a applicant) (*member.Member, error) {
	m, known := s.Members.Get(a.Cluster)
	if known = known && a.mayServe(m.State().Cluster) == nil; known && m.State().Cluster.Spec.ID != "" {
		return m, nil
	}
	ctx, cancel := context.WithTimeout(ctx, registryTimeout)
	defer cancel()
	c, err := s.lookUp(ctx, a)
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
		return nil, apierrors.NewServiceUnavailable(fmt.Sprintf("this replica has not read cluster %q yet; try again", a.Cluster))
	}
	return m, nil
}

// keep puts a session to use, and returns why it has ended.
func (s *Server) keep(ctx context.Context, session *tunnel.Session, a applicant, m *member.Member) error {
	notices, err := session.Open()
	if err != nil {
		return errors.Join(err, session.Close())
	}
	defer m.Probe()
	defer s.Tunnels.Attach(a.UID, session)()
	m.Probe()

	var wg sync.WaitGroup
	defer wg.Wait()
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	wg.Go(func() { end(s.inform(ctx, notices, a)) })
	wg.Go(func() {
		if _, err := session.Accept(); err == nil {
			end(errors.New("the agent opened a stream"))
		}
	})
	// Apart from inform, which an agent can hold up by not reading.
	wg.Go(func() {
		for state := m.State(); ctx.Err() == nil; state = m.State() {
			if state.Removed || a.mayServe(state.Cluster) != nil {
				end(errors.New("its cluster was removed or changed"))
			}
			select {
			case <-ctx.Done():
			case <-state.Changed:
			}
		}
	})
	return session.Keep(ctx)
}

// inform tells the agent of the replicas, and renews its identity each time a tenth of its life has passed.
func (s *Server) inform(ctx context.Context, to io.Writer, a applicant) (err error) {
	for expires := a.Expiry(); ; {
		renewal := func() time.Duration { return time.Until(expires) - s.IdentityLife*9/10 }
		var notice tunnel.Notice
		if renewal() <= 0 {
			if notice, expires, err = s.identity(a); err != nil {
				return err
			}
		}
		view := s.Replicas.View()
		for _, r := range view.Replicas {
			notice.Replicas = append(notice.Replicas, r.ID)
		}
		if err := json.NewEncoder(to).Encode(notice); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-view.Changed:
		case <-time.After(max(renewal(), time.Second)):
		}
	}
}

// relay passes the request of an agent that this replica has on to one that lacks it, for balancers
// that send a client to the same replica every time.
func (s *Server) relay(w http.ResponseWriter, req *http.Request) error {
	lacking := slices.DeleteFunc(slices.Clone(s.Replicas.View().Replicas), func(r replicas.Replica) bool {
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
			route.WriteError(w, apierrors.NewServiceUnavailable(fmt.Sprintf("the replica at %s cannot be reached from another: %v", peer.Address, err)))
		},
	}).ServeHTTP(w, req)
	return nil
}
