package access

import (
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
)

func TestFailedTellsABrokenAuthorizerFromAMissingRole(t *testing.T) {
	const role, clusterRole = `role.rbac.authorization.k8s.io "a" not found`, `clusterrole.rbac.authorization.k8s.io "b" not found`
	for text, want := range map[string]bool{
		"": false, role: false, "RBAC: " + clusterRole: false, "[" + role + ", " + clusterRole + "]": false,
		"connection refused": true, "[" + role + ", connection refused]": true, "[connection refused, " + role + "]": true,
	} {
		if got := Failed(authorizationv1.SubjectAccessReviewStatus{EvaluationError: text}); got != want {
			t.Errorf("%q: got %t, want %t", text, got, want)
		}
	}
	if Failed(authorizationv1.SubjectAccessReviewStatus{Allowed: true, EvaluationError: "connection refused"}) {
		t.Error("a review that another authorizer allowed counts as failed")
	}
}
