package history

import (
	"bytes"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

// classifier tells what kind of change lies between two texts of an object. It decodes nothing, since it sees every change.
type classifier struct{ from, to []byte }

// sameButStatus reports whether only the status differs, and what the API server keeps about writes.
func (c *classifier) sameButStatus(from, to []byte) bool {
	c.from, c.to = appendSettings(c.from[:0], from), appendSettings(c.to[:0], to)
	return bytes.Equal(c.from, c.to)
}

func appendSettings(dst, text []byte) []byte {
	c := jsonscan.At(text)
	c.EnterObject()
	for key, ok := c.Key(); ok; key, ok = c.Key() {
		if string(key) != "metadata" || !c.EnterObject() {
			if value := c.Skip(); string(key) != "status" {
				dst = append(append(dst, key...), value...)
			}
			continue
		}
		for key, ok := c.Key(); ok; key, ok = c.Key() {
			if value := c.Skip(); string(key) != "managedFields" && string(key) != "generation" {
				dst = append(append(dst, key...), value...)
			}
		}
	}
	return dst
}

// isHeartbeat reports whether a change to an object's status is only a node saying that it is still there.
func isHeartbeat(r member.Resource, from, to []byte) bool {
	return r.GVR.GroupResource() == schema.GroupResource{Resource: "nodes"} && bytes.Equal(withoutHeartbeats(from), withoutHeartbeats(to))
}

func withoutHeartbeats(node []byte) (status []byte) {
	for rest, more := jsonscan.Find(node, "status"), true; more; {
		var before []byte
		before, rest, more = bytes.Cut(rest, []byte(`"lastHeartbeatTime":"`))
		_, rest, _ = bytes.Cut(rest, []byte(`"`))
		status = append(status, before...)
	}
	return status
}
