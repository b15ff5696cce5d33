package test

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

func TestLinksResolve(t *testing.T) {
	tree := os.DirFS("..")
	for _, page := range pages(t, tree, "README.md", "CHANGELOG.md", "docs", "examples") {
		for _, link := range brokenLinks(t, tree, page) {
			t.Errorf("%s links to %s, which does not exist", page, link)
		}
	}
}

func TestLinksOfTheREADMEReachEveryPage(t *testing.T) {
	tree := os.DirFS("..")
	listed := links(prose(t, tree, "README.md"))
	for _, page := range pages(t, tree, "docs") {
		if !slices.Contains(listed, page) {
			t.Errorf("the README's table lacks %s", page)
		}
	}
}

func TestLinksThatAreBrokenAreFound(t *testing.T) {
	tree := fstest.MapFS{
		"README.md": {Data: []byte("# The `top`, again\n## Twice\n## Twice\n```sh\n# comment\n```\n")},
		"docs/a.md": {Data: []byte("# Here\n[a](#here) [b](../README.md#the-top-again) [c](../README.md#twice-1) [d](../docs)\n" +
			"[e](https://example.com/x) `[f](code)`\n```\n[g](code)\n```\n" +
			"[h](b.md) ![i](b.svg \"title\") [j\nk](#there) [l](../README.md#comment) [m](../docs#x)\n[n]: c.md\n")},
	}
	want := []string{"b.md", "b.svg", "#there", "../README.md#comment", "../docs#x", "c.md"}
	if got := brokenLinks(t, tree, "docs/a.md"); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// pages returns the Markdown files at or below the roots. It fails the test if there are none.
func pages(t *testing.T, tree fs.FS, roots ...string) (found []string) {
	t.Helper()
	for _, root := range roots {
		err := fs.WalkDir(tree, root, func(name string, _ fs.DirEntry, err error) error {
			if path.Ext(name) == ".md" {
				found = append(found, name)
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	if len(found) == 0 {
		t.Fatalf("%v has no pages", roots)
	}
	return found
}

// brokenLinks returns the relative links of a page whose file or heading is missing.
func brokenLinks(t *testing.T, tree fs.FS, page string) (broken []string) {
	t.Helper()
	for _, link := range links(prose(t, tree, page)) {
		if strings.Contains(link, "://") {
			continue
		}
		name, anchor, _ := strings.Cut(link, "#")
		target := page
		if name != "" {
			target = path.Join(path.Dir(page), name)
		}
		_, err := fs.Stat(tree, target)
		if err != nil || anchor != "" && (path.Ext(target) != ".md" || !slices.Contains(anchors(prose(t, tree, target)), anchor)) {
			broken = append(broken, link)
		}
	}
	return broken
}

// prose returns a page without its code blocks.
func prose(t *testing.T, tree fs.FS, page string) string {
	t.Helper()
	text, err := fs.ReadFile(tree, page)
	if err != nil {
		t.Fatal(err)
	}
	return regexp.MustCompile("(?ms)^ *```.*?^ *```").ReplaceAllString(string(text), "")
}

// links returns the targets of inline links, images and link definitions.
func links(text string) (targets []string) {
	text = regexp.MustCompile("`[^`\n]*`").ReplaceAllString(text, "")
	for _, match := range regexp.MustCompile(`(?m)(?:\]\(|^\[[^\]]+\]: +)([^)\s]+)`).FindAllStringSubmatch(text, -1) {
		targets = append(targets, match[1])
	}
	return targets
}

// anchors returns the names that GitHub gives to the headings.
func anchors(text string) (names []string) {
	punctuation := regexp.MustCompile(`[^\pL\pN _-]`)
	seen := map[string]int{}
	for _, match := range regexp.MustCompile(`(?m)^#+ +(.+)`).FindAllStringSubmatch(text, -1) {
		base := strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-")
		name := base
		if seen[base] > 0 {
			name = fmt.Sprintf("%s-%d", base, seen[base])
		}
		seen[base]++
		names = append(names, name)
	}
	return names
}
