package report

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/fleetgate/fleetgate/api/fleet"
)

// parallelChecks is large, since a check is a few small requests, and that of a silent cluster takes many seconds.
const parallelChecks = 64

// Checks tests the gateway's way to each cluster. One that fails is a finding, and no gap.
func (s *Service) Checks(ctx context.Context, req Request) (*fleet.CheckList, error) {
	if err := s.mayCheck(ctx, req.Caller); err != nil {
		return nil, err
	}
	r, err := s.begin(ctx, req, "check fewer clusters")
	if err != nil {
		return nil, err
	}
	list := &fleet.CheckList{Items: make([]fleet.Check, len(r.members))}
	var checks errgroup.Group
	checks.SetLimit(parallelChecks)
	done := r.counter("checking clusters", len(r.members))
	for i, m := range r.members {
		checks.Go(func() error {
			defer done()
			if ctx.Err() == nil {
				list.Items[i] = m.Check(ctx)
			}
			return nil
		})
	}
	_ = checks.Wait()
	list.ReportHead, err = r.finish(ctx, "CheckList")
	return list, err
}
