package faults

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"

	"github.com/fleetgate/fleetgate/test/fleettest"
)

const (
	clustersPath = "/apis/cluster.karmada.io/v1alpha1/clusters"
	secretsPath  = "/api/v1/namespaces/members/secrets"
)

// way is how the gateway learns of a cluster and reaches it.
type way int

const (
	bySecret way = iota
	byKubeconfig
	byAgent
)

// context reaches the member through its relay, with the gateway's credential.
func (s *site) context() fleettest.Context {
	c := s.member.Context()
	c.Cluster.Server, c.User.Token = "https://"+s.relay.Address, s.token
	return c
}

// register adds the cluster to the fleet, or hands over its current credential.
func (s *site) register(ctx context.Context) (err error) {
	g, admin := s.run.gateway, s.run.admin
	switch s.way {
	case byKubeconfig:
		err = g.SetMembers(s.context())
	case byAgent:
		s.agent, err = g.StartAgent(ctx, fleettest.AgentOptions{Member: s.context(), Args: []string{"--gateway=https://" + s.run.uplink.Address}})
	case bySecret:
		secret := fmt.Appendf(nil, `{"metadata":{"name":%q},"data":{"caBundle":%q},"stringData":{"token":%q}}`,
			s.name, base64.StdEncoding.EncodeToString(s.run.lab.CA.PEM), s.token)
		err = errors.Join(
			admin.ensure(ctx, http.MethodPost, secretsPath, secret),
			admin.ensure(ctx, http.MethodPatch, secretsPath+"/"+s.name, secret),
			admin.ensure(ctx, http.MethodPost, clustersPath, fmt.Appendf(nil, `{"metadata":{"name":%[1]q},
				"spec":{"syncMode":"Push","apiEndpoint":%q,"secretRef":{"namespace":"members","name":%[1]q}}}`, s.name, s.context().Cluster.Server)),
		)
	}
	if err != nil {
		return err
	}
	return s.label(ctx)
}

func (s *site) unregister(ctx context.Context) error {
	path := clustersPath + "/" + s.name
	switch s.way {
	case byKubeconfig:
		if err := s.run.gateway.SetMembers(); err != nil {
			return err
		}
		return s.run.admin.awaitAbsence(ctx, path)
	case byAgent:
		defer s.agent.Kill()
	}
	return s.run.admin.remove(ctx, path)
}

func (s *site) label(ctx context.Context) error {
	return s.run.admin.ensure(ctx, http.MethodPatch, clustersPath+"/"+s.name, fmt.Appendf(nil, `{"metadata":{"labels":{"production":"%t"}}}`, s.production))
}
