package inventory

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
)

const (
	maxNameLength = clusterv1alpha1.MaxClusterNameLength
	suffixLength  = 6
	maxStemLength = maxNameLength - 1 - suffixLength
)

func validName(name string) bool {
	return len(name) <= maxNameLength && len(validation.IsDNS1123Label(name)) == 0
}

// derivedName is a valid name that resembles original, with a suffix that depends on original
// and on salt alone. Order and neighbours play no part, so the name cannot pass to another cluster.
func derivedName(original, salt string) string {
	sum := sha256.Sum256([]byte(original + "\x00" + salt))
	return stem(original) + "-" + hex.EncodeToString(sum[:])[:suffixLength]
}

func stem(original string) string {
	// arn:PARTITION:eks:REGION:ACCOUNT:cluster/NAME reads best as NAME-REGION.
	if arn := strings.Split(original, ":"); len(arn) == 6 && arn[0] == "arn" {
		original = strings.TrimPrefix(arn[5], "cluster/") + "-" + arn[3]
	}
	s := strings.Join(strings.FieldsFunc(strings.ToLower(original), func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < '0' || r > '9')
	}), "-")
	switch {
	case s == "":
		return "cluster"
	case len(s) > maxStemLength:
		// Tools put the telling part at either end.
		const half = (maxStemLength - 1) / 2
		return strings.TrimRight(s[:half], "-") + "-" + strings.TrimLeft(s[len(s)-half:], "-")
	}
	return s
}
