package view

import (
	"cmp"
	"context"
	"crypto/sha256"
	"iter"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/query"
)

// A mistyped path is one that every object lacks, so that "!=" selects them all. A path that no Go
// struct vouches for must therefore be in some object, or in a CRD's schema.

// checkPaths refuses a query with such a path that is in none of the objects and no schema.
func checkPaths(ctx context.Context, rd *read, objects iter.Seq[*store.Entry]) error {
	if err := prepareSearch(ctx, rd); err != nil { // a watch that sends no first list comes only here
		return err
	}
	if rd.resuming || len(rd.query.OpenPaths()) == 0 {
		return nil
	}
	unseen, empty := slices.DeleteFunc(slices.Clone(rd.query.OpenPaths()), func(p query.OpenPath) bool {
		_, known := rd.view.definitions.known.Get(declaredPathOf(rd, p))
		return known
	}), true
	var u object.Unpacked
	for e := range objects {
		unseen, empty = slices.DeleteFunc(unseen, func(p query.OpenPath) bool { return p.In(&e.Object, &u) }), false
		if len(unseen) == 0 {
			return nil
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	for _, p := range unseen {
		if p.Undeclared != nil {
			return apistatus.BadRequest("where names a field that %s lack: %s", rd.Resource(), p.Undeclared.Problem)
		}
	}
	unseen, err := dropDeclared(ctx, rd, unseen)
	if i := slices.IndexFunc(unseen, func(p query.OpenPath) bool { return p.SelectsAbsent }); err == nil && i >= 0 && !empty {
		err = apistatus.BadRequest("none of the %s has a field %.300s of that type, so the selector would match them all; check its spelling, or leave the term out",
			rd.Resource(), unseen[i].Name)
	}
	if i := slices.IndexFunc(unseen, func(p query.OpenPath) bool { return p.Required }); err == nil && i >= 0 && !empty {
		err = apistatus.BadRequest("%s cannot use %.300q: none of the %s has a string, a number or a boolean there; check its spelling", unseen[i].Parameter, unseen[i].Name, rd.Resource())
	}
	return err
}

// dropDeclared returns the paths about which no schema can say. A path that some schema rules out
// and none declares is an error.
func dropDeclared(ctx context.Context, rd *read, paths []query.OpenPath) ([]query.OpenPath, error) {
	if !slices.ContainsFunc(paths, func(p query.OpenPath) bool { return p.Custom }) {
		return paths, nil
	}
	refusals, possible := map[declaredPath]error{}, map[declaredPath]bool{}
	for _, schema := range rd.view.definitions.schemas(ctx, definers(rd), rd.resource.GVR) {
		paths = slices.DeleteFunc(paths, func(p query.OpenPath) bool {
			if !p.Custom {
				return false
			}
			declared, err := p.DeclaredBy(schema)
			key := declaredPathOf(rd, p)
			if declared {
				rd.view.definitions.known.Add(key, true, definedFor)
			}
			refusals[key], possible[key] = cmp.Or(refusals[key], err), possible[key] || err == nil
			return declared
		})
	}
	for _, p := range paths {
		if err := refusals[declaredPathOf(rd, p)]; err != nil && !possible[declaredPathOf(rd, p)] {
			if p.Parameter != "" {
				return nil, apistatus.BadRequest("%s cannot use %.300q: %v", p.Parameter, p.Name, err)
			}
			return nil, apistatus.BadRequest("field label not supported: %.300s: %v", p.Name, err)
		}
	}
	return paths, nil
}

type declaredPath struct {
	resource schema.GroupVersionResource
	term     [sha256.Size]byte
}

func declaredPathOf(rd *read, p query.OpenPath) declaredPath {
	return declaredPath{rd.resource.GVR, sha256.Sum256([]byte(p.Name + "\x00" + p.Excluded))}
}
