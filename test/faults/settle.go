package faults

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/fleetgate/fleetgate/test/faults/history"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// clientCopy is a client's copy of a scope.
type clientCopy struct {
	name  string
	scope history.Scope
	state func() map[history.Key]history.Object
}

// settle stops the writers, gives every copy the time to converge, and records what each then holds.
// Before the writers go on it calls meanwhile, unless that is nil.
func (r *run) settle(ctx context.Context, meanwhile func() error) error {
	r.writing.Lock()
	defer r.writing.Unlock()
	var settlements []history.Settlement
	err := fleettest.Await(ctx, recoveryTimeout, func() error {
		held, err := r.readMembers(ctx)
		if err != nil {
			return err
		}
		settlements = nil
		for _, c := range r.copies {
			s := history.Settlement{Client: c.name, At: r.now(), Got: c.state(), Want: r.visible(held, c.scope)}
			for k, o := range s.Got {
				o.Version = 0
				s.Got[k] = o
			}
			if difference := history.Difference(s.Got, s.Want); difference != "" {
				err = errors.Join(err, fmt.Errorf("in %s, %s", c.name, difference))
			}
			settlements = append(settlements, s)
		}
		return err
	})
	r.record(func(h *history.History) { h.Settlements = append(h.Settlements, settlements...) })
	if err == nil && meanwhile != nil {
		err = meanwhile()
	}
	return err
}

// readMembers lists the workload's objects and rights in each member itself.
func (r *run) readMembers(ctx context.Context) (map[history.Key]history.Object, error) {
	held := map[history.Key]history.Object{}
	for _, s := range r.sites {
		for _, resource := range []string{configMaps, widgets, history.Bindings} {
			d, err := s.direct.call(ctx, http.MethodGet, collection(resource, ""), nil)
			if err != nil {
				return nil, err
			}
			for _, o := range d.stamped(resource) {
				o.Cluster, o.Version = s.name, 0
				held[o.Key] = o
			}
		}
	}
	return held, nil
}

func (r *run) visible(held map[history.Key]history.Object, v history.Scope) map[history.Key]history.Object {
	production := map[string]bool{}
	for _, s := range r.sites {
		production[s.name] = s.production
	}
	visible := map[history.Key]history.Object{}
	for k, o := range held {
		_, allowed := held[history.Key{Resource: history.Bindings, Cluster: k.Cluster, Namespace: k.Namespace, Name: v.User}]
		if k.Resource == v.Resource && (v.User == "" || allowed) && (!v.Production || production[k.Cluster]) && v.Selects(o) {
			visible[k] = o
		}
	}
	return visible
}
