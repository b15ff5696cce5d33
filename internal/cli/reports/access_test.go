package reports

import (
	"bufio"
	"fmt"
	"strings"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/fleetgate/fleetgate/api/fleet"
)

func TestAccessOfAWideFleet(t *testing.T) {
	a := fleet.UserAccess{
		User: "ann", Groups: []string{"\x1bdev"}, GroupsFrom: fleet.GroupsGiven,
		Revocation: &fleet.Revocation{By: "root", At: time.Date(2027, 1, 2, 0, 0, 0, 0, time.UTC), Reason: "left\n"},
	}
	var names []string
	for i := range 9 {
		names = append(names, fmt.Sprint("c", i))
		a.Clusters = append(a.Clusters, fleet.ClusterAccess{Cluster: names[i], Rights: fleet.SomeRights})
	}
	a.Clusters[7].Rights, a.Clusters[8].Rights = fleet.NoRights, fleet.NoRights
	subjects := []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: "ann"}}
	a.Items = []fleet.Grant{
		{Clusters: names, Binding: "clusterrolebinding/a", Role: "clusterrole/a", Subjects: subjects, Summary: "nothing"},
		{Clusters: names[:7], Namespace: "shop", Binding: "rolebinding/b", Role: "role/b", Subjects: subjects, Summary: "get \x1b"},
	}
	const want = `REVOKED: root revoked ann on 2027-01-02 (left\n). The gateway refuses the user, but the bindings remain in the clusters.
Going by --group, ann is in the group \x1bdev.

CLUSTERS                    NAMESPACE   BINDING                ROLE            SUBJECT    ALLOWS
all 9                       <all>       clusterrolebinding/a   clusterrole/a   user ann   nothing
c0,c1,c2,c3,c4 and 2 more   shop        rolebinding/b          role/b          user ann   get \x1b

CLUSTERS   RIGHTS   NOTE
c7,c8      none     no binding allows more than discovery and questions about oneself

The gateway knows no credential of ann.
`
	var text strings.Builder
	out := bufio.NewWriter(&text)
	if writeAccessTables(out, a); out.Flush() != nil || text.String() != want {
		t.Errorf("got\n%s", text.String())
	}
}
