package view

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/fleetgate/fleetgate/internal/access"
)

// That an object has no problem means something only if its type is checked, and the caller could have seen one.

// ChecksForProblems reports whether the gateway looks at a type's objects.
func (v *View) ChecksForProblems(resource schema.GroupResource) bool {
	return v.problems != nil && v.problems.Checks(resource)
}

// MayList returns the namespaces of each cluster in which the caller is known to be allowed the list of a query. It reads no object.
func (v *View) MayList(ctx context.Context, caller user.Info, scope Scope, q Query) (func(cluster string) access.Grant, error) {
	r, err := v.Resolve(ctx, caller, scope, q)
	if err != nil {
		return nil, err
	}
	rd := &read{Request: r, verb: access.List}
	if err := rd.authorize(ctx); err != nil {
		return nil, err
	}
	rd.check.Close()
	return rd.grantOf, nil
}
