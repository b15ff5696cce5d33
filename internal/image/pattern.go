package image

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/distribution/reference"
)

// leastDigits is how much of a digest a pattern must give. It is what tables show.
const leastDigits = 12

// Pattern selects images by repository, tag and digest. The zero value selects all.
type Pattern struct {
	// repository is set if the pattern has no "*" in that part, and glob if it has.
	repository string
	glob, tag  *regexp.Regexp
	// digest is the start of one, with its algorithm.
	digest string
}

// ParsePattern reads REPOSITORY[:TAG][@DIGEST], or a digest alone. A "*" in the repository or the tag matches any text.
func ParsePattern(text string) (p Pattern, _ error) {
	if len(text) > maxReferenceBytes {
		return p, fmt.Errorf("it has %d bytes, and no image has over %d", len(text), maxReferenceBytes)
	}
	name, digest, hasDigest := strings.Cut(text, "@")
	if strings.HasPrefix(text, "sha256:") || strings.HasPrefix(text, "sha512:") {
		name, digest, hasDigest = "", text, true
	} else if isDigits(text) {
		name, digest, hasDigest = "", "sha256:"+text, true
	}
	if algorithm, digits, _ := strings.Cut(digest, ":"); hasDigest && (algorithm != "sha256" && algorithm != "sha512" || !isDigits(digits)) {
		return p, fmt.Errorf("write a digest as sha256: and at least %d of its digits", leastDigits)
	}
	if p.digest = digest; name == "" {
		return p, nil
	}
	if _, err := reference.ParseNormalizedNamed(strings.ReplaceAll(name, "*", "0")); err != nil {
		return p, fmt.Errorf("%w; write it as nginx, nginx:1.27 or registry.example.com/team/*", err)
	}
	if colon := strings.LastIndexByte(name, ':'); colon > strings.LastIndexByte(name, '/') {
		if !hasDigest { // a runtime ignores the tag beside a digest
			p.tag = compileGlob(name[colon+1:])
		}
		name = name[:colon]
	}
	switch {
	case strings.Contains(name, "*"):
		if rest, ok := strings.CutPrefix(name, "index."+hub); ok {
			name = hub + rest
		}
		p.glob = compileGlob(name)
	case !strings.Contains(name, "/") && (name == "localhost" || strings.Contains(name, ".")):
		return p, fmt.Errorf("that is a registry; write %s/* for all its images, or library/%s for one of Docker Hub's", strings.TrimSuffix(text, "@"+digest), name)
	default:
		p.repository = parse(name).Repository
	}
	return p, nil
}

func isDigits(text string) bool {
	return len(text) >= leastDigits && strings.Trim(text, "0123456789abcdef") == ""
}

func compileGlob(glob string) *regexp.Regexp {
	return regexp.MustCompile("(?s)^" + strings.ReplaceAll(regexp.QuoteMeta(glob), `\*`, ".*") + "$")
}

// MatchesName reports whether an image has the pattern's repository and tag.
func (p Pattern) MatchesName(ref *Reference) bool {
	switch {
	case p.repository != "" && p.repository != ref.Repository:
		return false
	case p.glob != nil && !slices.ContainsFunc(ref.spellings, p.glob.MatchString):
		return false
	}
	return p.tag == nil || p.tag.MatchString(ref.Tag)
}

// HasDigest reports whether MatchesDigest can be false.
func (p Pattern) HasDigest() bool { return p.digest != "" }

// MatchesDigest reports whether a container asks for the pattern's digest, or runs it. running may be empty.
func (p Pattern) MatchesDigest(ref *Reference, running []byte) bool {
	return strings.HasPrefix(ref.Digest, p.digest) || len(running) >= len(p.digest) && string(running[:len(p.digest)]) == p.digest
}

// Resembles reports whether an image is of another repository whose name ends alike, as that of a mirror does.
func (p Pattern) Resembles(ref *Reference) bool {
	return p.repository != "" && p.repository != ref.Repository && path.Base(p.repository) == path.Base(ref.Repository)
}
