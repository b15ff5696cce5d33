package inventory

import (
	"strings"
	"testing"
)

func FuzzDerivedNamesAreValid(f *testing.F) {
	for _, seed := range []string{"", "-", "arn:aws:eks:eu-north-1:1:cluster/shop", "shop/api-example:6443/Ünal", strings.Repeat("a-", 100)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, original string) {
		if name := derivedName(original, ""); !validName(name) {
			t.Fatalf("%q becomes %q", original, name)
		}
	})
}
