package jsonscan

import (
	"encoding/json"
	"math/rand/v2"
	"testing"
)

// readKeysA returns all that lies under keys called "a", and passes over the rest.
func readKeysA(c *Cursor) (found string) {
	switch c.Peek() {
	case '{':
		c.EnterObject()
		for key, ok := c.Key(); ok; key, ok = c.Key() {
			if string(key) == "a" {
				found += "{" + readKeysA(c) + "}"
			} else {
				c.Pass()
			}
		}
		return found
	case '[':
		for c.EnterArray(); c.Item(); {
			found += "[" + readKeysA(c) + "]"
		}
		return found
	}
	return string(c.Skip())
}

// randomValue follows one source for its form, and now and then lets another choose a part.
func randomValue(form, change *rand.Rand, depth int) any {
	choose := func(n int) int {
		if choice := form.IntN(n); change.IntN(30) > 0 {
			return choice
		}
		return change.IntN(n)
	}
	kind := choose(4)
	if depth == 0 {
		kind = 3
	}
	switch {
	case depth == 4 || kind < 2:
		values := []any{1, 12, 1.5, true, nil, "", "x", `"`, `\`, `","a":"`, "}]"}
		return values[choose(len(values))]
	case kind == 2:
		list := []any{}
		for range choose(3) {
			list = append(list, randomValue(form, change, depth+1))
		}
		return list
	}
	object := map[string]any{}
	for range choose(5) {
		object[[]string{"A", "a", "a", "ab", "b"}[choose(5)]] = randomValue(form, change, depth+1)
	}
	return object
}

func TestAMemoSparesOnlyTextsWithTheSameValues(t *testing.T) {
	spared := 0
	for seed := range uint64(2000) {
		var memo Memo
		var model []byte
		var remembered string
		change := rand.New(rand.NewPCG(seed, 1))
		for range 20 {
			text, _ := json.Marshal(randomValue(rand.New(rand.NewPCG(seed, 0)), change, 0))
			if !memo.Same(text) {
				model = text
				memo.Read(text, true, func(c *Cursor) { remembered = readKeysA(c) })
			} else if want := readKeysA(new(At(text))); want != remembered {
				t.Fatalf("%s gives %s, but passes for %s, which gives %s", text, want, model, remembered)
			} else if string(text) != string(model) {
				spared++
			}
		}
	}
	if spared < 1000 {
		t.Errorf("only %d texts that differ from their models were spared", spared)
	}
}

func TestAMemoTellsALongerNumberWhereTheReaderStopped(t *testing.T) {
	var memo Memo
	memo.Read([]byte(`{"b":1,"a":1,"c":1}`), true, func(c *Cursor) { c.Seek("a"); c.Skip() })
	if memo.Same([]byte(`{"b":1,"a":12,"c":1}`)) || !memo.Same([]byte(`{"b":123,"a":1,"d":[]}`)) {
		t.Error("the memo must depend on all of a, and on nothing else")
	}
}
