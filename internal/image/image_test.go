package image

import (
	"strings"
	"testing"
)

func TestPatterns(t *testing.T) {
	digest := "sha256:" + strings.Repeat("ab", 32)
	images := []string{
		"nginx", "nginx:1.27", "docker.io/library/nginx:1.27", "index.docker.io/nginx:1.27-alpine", "nginx:1.27@" + digest, "nginx@" + digest,
		"bitnami/nginx:1.27", "localhost:5000/nginx", "nginx-exporter:1.27", "Not Valid",
	}
	// Each mask has an x for the images that match.
	for text, mask := range map[string]string{
		"":                            "xxxxxxxxxx",
		"*":                           "xxxxxxxxxx",
		"nginx":                       "xxxxxx....",
		"docker.io/nginx":             "xxxxxx....",
		"library/nginx:1.27":          ".xx.x.....",
		"nginx:latest":                "x.........",
		"nginx:1.27*":                 ".xxxx.....",
		"*/nginx":                     "xxxxxxxx..",
		"nginx*":                      "xxxxxx..x.",
		"library/*":                   "xxxxxx..x.",
		"docker.io/nginx*":            "xxxxxx..x.",
		"index.docker.io/library/n*x": "xxxxxx....",
		digest[7:19]:                  "....xx....",
		"bitnami/*":                   "......x...",
		"localhost:5000/*":            ".......x..",
		"localhost:5000/nginx:latest": ".......x..",
		"*:1.27":                      ".xx.x.x.x.",
		digest[:19]:                   "....xx....",
		"nginx:other@" + digest:       "....xx....",
	} {
		pattern, err := ParsePattern(text)
		got := ""
		for _, image := range images {
			ref := new(Parser).Parse([]byte(image))
			got += map[bool]string{true: "x", false: "."}[pattern.MatchesName(ref) && pattern.MatchesDigest(ref, nil)]
		}
		if err != nil || got != mask {
			t.Errorf("%q matches %s, %v; want %s", text, got, err, mask)
		}
	}
	if pattern, _ := ParsePattern("nginx@" + digest); !pattern.MatchesDigest(parse("nginx"), []byte(digest)) {
		t.Error("a digest does not match the one that runs")
	}
	for _, text := range []string{"NGINX", "nginx:", "a b", "nginx@", "nginx@foo:aaaaaaaaaaaa", "localhost:5000", "mirror.example.com", "nginx@sha256:abc", ":1.27", "https://docker.io/nginx", strings.Repeat("a", 2000)} {
		if _, err := ParsePattern(text); err == nil {
			t.Errorf("%.20q is accepted", text)
		}
	}
}

func TestTagsAsVersions(t *testing.T) {
	bound, err := ParseBound("v1.27.3")
	if err != nil {
		t.Fatal(err)
	}
	for want, tags := range map[[2]bool]string{
		{true, true}:   "1.27.2 v1.9.15 1.27 1 0.99 1.27.2-alpine 1.27.3-rc.1 1.27.3rc1 1.27.2.9 1.5.0.Final",
		{false, true}:  "1.27.3 1.27.3.0 1.27.10 1.27.3-alpine 1.27.3-debian-12 1.100 2 17-alpine",
		{false, false}: "latest stable-alpine 7e3f2a1 1234567 20240101 2024.01.05 alpine3.20 1..2 v 99999999999999999999999",
	} {
		for tag := range strings.FieldsSeq(tags) {
			if above, known := bound.IsAbove(tag); want != [2]bool{above, known} {
				t.Errorf("%s: below %t, a version %t; want %v", tag, above, known, want)
			}
		}
	}
	for _, text := range []string{"", "latest", "1.x", "1.27.3-alpine", "1.", "-1"} {
		if _, err := ParseBound(text); err == nil {
			t.Errorf("%q is accepted as a bound", text)
		}
	}
}
