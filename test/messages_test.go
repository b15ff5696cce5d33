package test

import (
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// TestQuotedMessagesExist looks in the source for each message that a table of the manual explains.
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

	var quoting []string
	for _, page := range pages(t, tree, "docs") {
		for _, message := range quotedMessages(prose(t, tree, page)) {
			quoting = append(quoting, page)
			for part := range strings.SplitSeq(message, "...") {
				if part = strings.TrimSpace(part); !strings.Contains(all.String(), part) {
					t.Errorf("%s quotes %q, which the program no longer says", page, part)
				}
			}
		}
	}
	for _, page := range []string{"docs/guides/troubleshooting.md", "docs/reference/fleet-view.md"} {
		if !slices.Contains(quoting, page) {
			t.Errorf("no message was found in %s", page)
		}
	}
}

// quotedMessages returns what stands in backticks in the first column of each table whose heading starts with "Message".
func quotedMessages(text string) (messages []string) {
	quotes := regexp.MustCompile("`([^`]+)`")
	for _, table := range regexp.MustCompile(`(?m)^\| Message.*\n(?:\|.*\n)+`).FindAllString(text, -1) {
		for row := range strings.Lines(table) {
			for _, quote := range quotes.FindAllStringSubmatch(strings.Split(row, "|")[1], -1) {
				messages = append(messages, quote[1])
			}
		}
	}
	return messages
}
