package faults

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/pki"
	"github.com/fleetgate/fleetgate/test/faults/history"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// credentialSeconds is the life of a credential. A cast lasts for one pass, which is far shorter.
const credentialSeconds = 3600

// cast issues credentials, and owns the goroutines that use them. Only one goroutine may call its methods.
type cast struct {
	*pair
	seeds   *rand.Rand
	holders []*holder
	working sync.WaitGroup
}

// enter gives a user a token and a certificate, and has both used on each replica until ctx ends.
// It returns once all of them have been served, and have open watches.
func (c *cast) enter(ctx context.Context, user string, gap time.Duration) (entered []*holder, _ error) {
	for _, certificate := range []bool{false, true} {
		holders, err := c.issue(ctx, history.Credential{User: user, Certificate: certificate})
		if err != nil {
			return nil, fmt.Errorf("issue a credential to %s: %w", user, err)
		}
		entered = append(entered, holders...)
	}
	c.holders = append(c.holders, entered...)
	for _, h := range entered {
		// A replica learns of a new token a moment after the one that issued it, and that 401 is not to be judged.
		if err := h.client.ensure(ctx, http.MethodGet, "/fleet/strict"+collection(configMaps, stage), nil); err != nil {
			return nil, fmt.Errorf("%s on %s: %w", h.Credential, h.replica, err)
		}
		c.begin(func(random *rand.Rand) { h.work(ctx, random, gap) })
		for _, route := range history.Routes() {
			c.begin(func(random *rand.Rand) { h.watch(ctx, random, route) })
		}
	}
	for _, h := range entered {
		err := fleettest.Await(ctx, recoveryTimeout, func() error {
			if open := int(h.watching.Load()); open < len(history.Routes()) {
				return fmt.Errorf("%d watches have had an event", open)
			}
			return h.try(ctx, errands(h.clusters[:1], history.Reading)...)
		})
		if err != nil {
			return nil, fmt.Errorf("%s on %s: %w", h.Credential, h.replica, err)
		}
	}
	return entered, nil
}

func (c *cast) begin(work func(*rand.Rand)) {
	random := rand.New(rand.NewPCG(c.seeds.Uint64(), 0))
	c.working.Go(func() { work(random) })
}

// issue returns a new credential's holder for each replica.
func (c *cast) issue(ctx context.Context, wanted history.Credential) (holders []*holder, err error) {
	var token fleet.Token
	var signed fleet.Certificate
	var request, key []byte
	if admin, groups := pick(c.seeds, c.replicas).admin, []string{holdersGroup}; !wanted.Certificate {
		err = admin.post(ctx, fleet.TokenPath, fleet.TokenRequest{User: wanted.User, Groups: groups, ExpirationSeconds: credentialSeconds}, &token)
		wanted.ID = token.Credential.ID
	} else if request, key, err = pki.NewRequest(wanted.User, groups); err == nil {
		err = admin.post(ctx, fleet.CertificatePath, fleet.CertificateRequest{Request: string(request), ExpirationSeconds: credentialSeconds}, &signed)
		wanted.ID = signed.Credential.ID
	}
	if err != nil {
		return nil, err
	}
	for _, r := range c.replicas {
		config := r.gateway.Config("", fleettest.Admin)
		config.BearerToken, config.CertData, config.KeyData = token.Token, []byte(signed.Certificate), key
		h := &holder{journal: c.journal, Credential: wanted, replica: r.name, clusters: []string{c.members[0].cluster, c.members[1].cluster}}
		if h.client, err = newClient(config); err != nil {
			return nil, err
		}
		holders = append(holders, h)
	}
	return holders, nil
}

// leave waits for the holders, whose context must have ended.
func (c *cast) leave() {
	c.working.Wait()
	for _, h := range c.holders {
		h.client.close()
	}
}

// sweep has some holders make each request once, all at the same time. What a run has to see then
// does not depend on how many requests a busy machine gets to.
func sweep(ctx context.Context, holders []*holder, actions ...history.Action) {
	var trying sync.WaitGroup
	for _, h := range holders {
		trying.Go(func() { _ = h.try(ctx, errands(h.clusters, actions...)...) }) // the history has it
	}
	trying.Wait()
}
