package test

import (
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"
)

// TestQuotedMessagesExist looks in the source for each message in the first column of the troubleshooting page.
func TestQuotedMessagesExist(t *testing.T) {
	tree := os.DirFS("..")
	var all strings.Builder
	err := fs.WalkDir(tree, "internal", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") {
			return err
		}
		text, err := fs.ReadFile(tree, name)
		all.Write(text)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}

	cells := regexp.MustCompile("(?m)^\\| (`[^|]+)").FindAllStringSubmatch(prose(t, tree, "docs/troubleshooting.md"), -1)
	if len(cells) == 0 {
		t.Fatal("the page quotes no message")
	}
	quotes := regexp.MustCompile("`([^`]+)`")
	for _, cell := range cells {
		for _, quote := range quotes.FindAllStringSubmatch(cell[1], -1) {
			for part := range strings.SplitSeq(quote[1], "...") {
				if part = strings.TrimSpace(part); !strings.Contains(all.String(), part) {
					t.Errorf("docs/troubleshooting.md quotes %q, which the program no longer says", part)
				}
			}
		}
	}
}
