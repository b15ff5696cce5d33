package fleet

import (
	"cmp"
	"crypto/sha256"
	"iter"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/query"
)

// A mistyped path is one that every object lacks, so that "!=" selects them all. A path that no Go
// struct vouches for must therefore be in some object, or in a CRD's schema.

// checkCachedPaths judges the query's paths by all cached objects that the caller may see.
func (c *call) checkCachedPaths(s *source) error {
	return c.checkPaths(func(yield func(*store.Entry) bool) {
		sel := store.Selection{Visible: c.shows}
		if !c.sight.Everything() { // the caller's rights are known only for what the request asks
			sel.Namespace, sel.Name, sel.Cluster = c.query.Namespace, c.query.Name, c.concerns
		}
		s.Store.Snapshot(sel).After("")(yield)
	})
}

func (c *call) checkPaths(objects iter.Seq[*store.Entry]) error {
	if err := c.prepareSearch(); err != nil { // a watch that sends no first list comes only here
		return err
	}
	if c.resuming || len(c.query.OpenPaths()) == 0 {
		return nil
	}
	unseen, empty := slices.DeleteFunc(slices.Clone(c.query.OpenPaths()), c.isKnownDeclared), true
	var u object.Unpacked
	for e := range objects {
		if unseen, empty = slices.DeleteFunc(unseen, func(p query.OpenPath) bool { return p.In(&e.Object, &u) }), false; len(unseen) == 0 {
			return nil
		}
		if err := c.ctx.Err(); err != nil {
			return err
		}
	}
	for _, p := range unseen {
		if p.Undeclared != nil {
			return badRequest("where names a field that %s lack: %s", c.resource.GVR.GroupResource(), p.Undeclared.Problem)
		}
	}
	unseen, err := c.dropDeclared(unseen)
	if i := slices.IndexFunc(unseen, func(p query.OpenPath) bool { return p.SelectsAbsent }); err == nil && i >= 0 && !empty {
		err = badRequest("none of the %s has a field %.300s of that type, so the selector would match them all; check its spelling, or leave the term out",
			c.resource.GVR.GroupResource(), unseen[i].Name)
	}
	return err
}

// dropDeclared returns the paths about which no schema can say. A path that some schema rules out
// and none declares is an error.
func (c *call) dropDeclared(paths []query.OpenPath) ([]query.OpenPath, error) {
	if !slices.ContainsFunc(paths, func(p query.OpenPath) bool { return p.Custom }) {
		return paths, nil
	}
	refusals, possible := map[declaredPath]error{}, map[declaredPath]bool{}
	for _, schema := range c.schemas(c.definers()) {
		paths = slices.DeleteFunc(paths, func(p query.OpenPath) bool {
			if !p.Custom {
				return false
			}
			declared, err := p.DeclaredBy(schema)
			key := c.declared(p)
			if declared {
				c.defined.Add(key, true, definedFor)
			}
			refusals[key], possible[key] = cmp.Or(refusals[key], err), possible[key] || err == nil
			return declared
		})
	}
	for _, p := range paths {
		if err := refusals[c.declared(p)]; err != nil && !possible[c.declared(p)] {
			return nil, badRequest("field label not supported: %.300s: %v", p.Name, err)
		}
	}
	return paths, nil
}

type declaredPath struct {
	resource schema.GroupVersionResource
	term     [sha256.Size]byte
}

func (c *call) declared(p query.OpenPath) declaredPath {
	return declaredPath{c.resource.GVR, sha256.Sum256([]byte(p.Name + "\x00" + p.Excluded))}
}

func (c *call) isKnownDeclared(p query.OpenPath) bool {
	_, known := c.defined.Get(c.declared(p))
	return known
}
