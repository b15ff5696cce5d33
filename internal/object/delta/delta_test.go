package delta

import (
	"bytes"
	"math"
	"slices"
	"strings"
	"testing"
)

const sample = `{"metadata":{"name":"web-5d78-x2k4p","uid":"0f8e2b1c-77aa-4c1e","creationTimestamp":"2026-03-01T10:00:00Z"},` +
	`"spec":{"containers":[{"name":"web","image":"example.com/shop/web:1.2.3"}],"nodeName":"node-7"},"status":{"phase":"Running","podIP":"10.0.0.7"}}`

const digits = "851d86b218527da2cce41d93d538e05aa1e933fafcf57fe2cf93096decc2800f"

func encode(base, text []byte, limit int) ([]byte, bool) {
	return new(Encoder).Encode(nil, slices.Concat(base, text), len(base), limit)
}

func FuzzATextComesBack(f *testing.F) {
	for _, text := range []string{"", "{}", sample, sample[40:], sample + sample, strings.Repeat(`"a"`, 100), strings.ReplaceAll(sample, "7", "123"), strings.Replace(sample, "web", digits+"a", 2)} {
		f.Add([]byte(sample), []byte(text))
		f.Add([]byte(text), []byte(sample))
	}
	f.Fuzz(func(t *testing.T, base, text []byte) {
		delta, ok := encode(base, text, math.MaxInt32)
		if window, err := Apply(slices.Clone(base), delta); !ok || err != nil || !bytes.Equal(window, slices.Concat(base, text)) {
			t.Fatalf("got %q, %v, %v", window, ok, err)
		}
		delta = new(SuccessorEncoder).Encode(nil, slices.Concat(base, text), len(base))
		if window, err := Apply(slices.Clone(base), delta); err != nil || !bytes.Equal(window, slices.Concat(base, text)) {
			t.Fatalf("the successor gives %q, %v", window, err)
		}
		_, _ = Apply(slices.Clone(base), text[:min(len(text), 40)]) // any bytes are refused or applied, without a panic
	})
}

func TestADeltaIsLittleMoreThanWhatDiffers(t *testing.T) {
	for name, c := range map[string]struct {
		edit *strings.Replacer
		most int
	}{
		"nothing":           {strings.NewReplacer(), 4},
		"values of a size":  {strings.NewReplacer("x2k4p", "9zzqw", "10:00:00", "10:00:07"), 16},
		"a longer value":    {strings.NewReplacer("node-7", "node-1234"), 13},
		"hex digits":        {strings.NewReplacer("Running", digits), 45},
		"a field is added":  {strings.NewReplacer(`"spec":{`, `"spec":{"paused":true,`), 23},
		"a field is absent": {strings.NewReplacer(`"uid":"0f8e2b1c-77aa-4c1e",`, ""), 12},
	} {
		if delta, ok := encode([]byte(sample), []byte(c.edit.Replace(sample)), 100); !ok || len(delta) > c.most {
			t.Errorf("%s: the delta %q is longer than %d bytes", name, delta, c.most)
		}
	}
	if _, ok := encode([]byte(sample), []byte(strings.ToUpper(sample)), 100); ok {
		t.Error("a text that is unlike the base was kept within the limit")
	}
}

func TestASuccessorFindsItsPlaceAfterFieldsThatComeAndGo(t *testing.T) {
	condition := func(kind, more string) string {
		return `{"type":"` + kind + `","status":"True","lastProbeTime":null` + more + `},`
	}
	state := func(more string) []byte {
		return []byte(`{"conditions":[` + condition("Initialized", "") + condition("Ready", more) + condition("Scheduled", "") + `],"imageID":"sha256:` + digits + `"}`)
	}
	plain, failing := state(""), state(`,"reason":"Down"`)
	var e SuccessorEncoder
	if added, removed := e.Encode(nil, slices.Concat(plain, failing), len(plain)), e.Encode(nil, slices.Concat(failing, plain), len(failing)); len(added) > 28 || len(removed) > 10 {
		t.Errorf("the deltas are %q and %q", added, removed)
	}
}
