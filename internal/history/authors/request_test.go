package authors

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/fleetgate/fleetgate/internal/member"
)

func TestPatchedFields(t *testing.T) {
	for _, c := range []struct {
		typ        types.PatchType
		body, want string
	}{
		{types.MergePatchType, `{}`, "[]"},
		{types.MergePatchType, `{"metadata": {"resourceVersion": "3"}, "status": {}}`, "[[status]]"},
		{types.MergePatchType, `{"metadata":{}}`, "[]"},
		{types.MergePatchType, `{"data":{"a":null,"b":"1"},"spec":{"ports":[{"port":1}]}}`, "[[data a] [data b] [spec ports]]"},
		{types.MergePatchType, strings.Repeat(`{"a":`, 100) + "1" + strings.Repeat("}", 100), "[[a a a a a a a a]]"},
		{types.MergePatchType, `{"` + strings.Repeat("a", maxFieldBytes+1) + `":1}`, "unknown"},
		{types.StrategicMergePatchType, `{"spec":{"$setElementOrder/ports":[],"ports":[],"strategy":{"$retainKeys":["type"]}}}`, "[[spec ports] [spec strategy]]"},
		{types.JSONPatchType, `[{"op":"test","path":"/a"},{"op":"move","from":"/b/x~1y","path":"/c/0/d"},{"op":"add","path":"/e/-"}]`, "[[c] [b x/y] [e]]"},
		{types.JSONPatchType, `[{"op":"replace","path":"","value":{}}]`, "[[]]"},
		{types.ApplyYAMLPatchType, `{"data":{}}`, "unknown"},
	} {
		w := member.Write{Request: &request.RequestInfo{Verb: "patch"}, RequestHeader: http.Header{"Content-Type": {string(c.typ)}}, Body: []byte(c.body)}
		fields, known := patchedFields(w, patchOf(w))
		if got := map[bool]string{true: fmt.Sprint(fields), false: "unknown"}[known]; got != c.want {
			t.Errorf("%.100s: got %s, want %s", c.body, got, c.want)
		}
	}
}
