package jsonscan_test

import (
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

func TestToYAMLKeepsEachCharacter(t *testing.T) {
	for _, r := range "\u007f\u0085\u009b\u00a0\u2028\ufeff\ufffd\ufffe\uffff😀" {
		want, got := "a "+string(r)+" b"+string(r), map[string]string{}
		text, err := jsonscan.ToYAML([]byte(`{"key":"` + want + `"}`))
		if err == nil {
			err = yaml.Unmarshal(text, &got)
		}
		if err != nil || got["key"] != want {
			t.Errorf("%U: got %q: %v", r, text, err)
		}
	}
}
