package cluster

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// List prints the Clusters that a label selector matches. A table is followed by their duplicates,
// and by the absent clusters that match.
func (g *Gateway) List(ctx context.Context, selector, format string) error {
	found, err := g.Find(ctx, selector)
	if err != nil {
		return err
	}
	if err := PrintList(g.out, format, found); err != nil || format != "table" {
		return err
	}
	if err := printListedDuplicates(g.out, found); err != nil {
		return err
	}
	absent, err := g.findAbsent(ctx, selector)
	switch {
	case apierrors.IsNotFound(err), apierrors.IsForbidden(err): // through a hub, which need not serve or allow them
		return nil
	case err != nil:
		return g.explain(err)
	case len(absent) == 0:
		return nil
	}
	if _, err := fmt.Fprintln(g.out); err != nil {
		return err
	}
	if err := printAbsent(g.out, format, absent); err != nil {
		return err
	}
	g.say(`What was set on these is kept, and returns when one is a member again. To forget one, run "fleetgate cluster remove %s".`, absent[0].Name)
	return nil
}
