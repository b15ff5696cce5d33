package route

import "net/http"

// Kind tells the proxy that the path names a cluster.
type Kind bool

// Cluster is the Kind of a request whose path names a cluster.
const Cluster Kind = true

// Parse resolves a request for the proxy.
func Parse(req *http.Request) (*Request, error) {
	return Table{{Path: ClusterPrefix + "{cluster}/..."}, {Path: "/..."}}.Parse(req)
}
