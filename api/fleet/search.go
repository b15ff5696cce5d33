package fleet

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// The query parameters that a list in the fleet view takes beside those of Kubernetes.
const (
	// WhereParameter is a CEL expression over object and cluster. Watches take it too.
	WhereParameter = "where"
	// OrderByParameter is a comma-separated list of keys. A leading "-" sorts by a key downward.
	OrderByParameter = "orderBy"
	// CountByParameter is one key. The reply is Counts in place of a list.
	CountByParameter = "countBy"
)

// A key to sort or count by is the path of a field, or one of these.
const (
	ClusterKey   = "cluster"
	NamespaceKey = "namespace"
	NameKey      = "name"
)

// The type of a reply to CountByParameter.
const (
	CountsAPIVersion = "fleetgate.dev/v1"
	CountsKind       = "Counts"
)

// Counts says how many of a list's objects have each value of a key.
type Counts struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`

	// By is the key.
	By string `json:"by"`
	// Total is the number of objects. One with several values is in several Items.
	Total int `json:"total"`
	// Items are sorted by count, the largest first, and then by value.
	Items []Count `json:"items"`
}

// Count is one value of a key. Objects that lack the key have the empty value.
type Count struct {
	Value string `json:"value"`
	Count int    `json:"count"`
}
