// Package image reads the container images of pods and pod templates, and selects among them.
//
// A Parser turns the text of an image into a Reference, in which all spellings of one image are equal. A Pattern selects
// References, and a Version compares their tags. ReadContainers and ReadDigests find the images in an object's JSON.
package image

import (
	// The library accepts only digests whose hash functions are linked.
	_ "crypto/sha256"
	_ "crypto/sha512"
	"sync"

	"github.com/distribution/reference"
)

// A Parser remembers up to maxParsed texts. No valid reference is longer than maxReferenceBytes.
const maxParsed, maxReferenceBytes = 4096, 1024

// hub starts the repositories of Docker Hub.
const hub = "docker.io/"

// Reference is an image as a container runtime understands it.
type Reference struct {
	// Full is the whole of it, as in docker.io/library/nginx:latest.
	Full string
	// Repository includes the registry.
	Repository string
	// Tag is empty only if there is a Digest, or if the text is no valid reference.
	Tag, Digest string

	// spellings are the ways to write the repository.
	spellings []string
}

// parse keeps a text that is no valid reference as it is. An API server accepts any.
func parse(text string) *Reference {
	if len(text) <= maxReferenceBytes {
		if named, err := reference.ParseNormalizedNamed(text); err == nil {
			named = reference.TagNameOnly(named)
			ref := &Reference{Full: named.String(), Repository: named.Name(), spellings: []string{named.Name()}}
			if familiar := reference.FamiliarName(named); familiar != named.Name() {
				ref.spellings = append(ref.spellings, familiar, hub+familiar, reference.Path(named))
			}
			if tagged, ok := named.(reference.Tagged); ok {
				ref.Tag = tagged.Tag()
			}
			if digested, ok := named.(reference.Digested); ok {
				ref.Digest = digested.Digest().String()
			}
			return ref
		}
	}
	return &Reference{Full: text, Repository: text, spellings: []string{text}}
}

// Parser parses images, and remembers the results, since a fleet has few images and many pods. The zero value is
// ready, and safe for concurrent use.
type Parser struct {
	mu     sync.RWMutex
	parsed map[string]*Reference
}

// Parse returns the Reference of an image's text. The caller must not change it.
func (p *Parser) Parse(text []byte) *Reference {
	p.mu.RLock()
	ref := p.parsed[string(text)]
	p.mu.RUnlock()
	if ref != nil {
		return ref
	}
	key := string(text)
	if ref = parse(key); len(key) <= maxReferenceBytes {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.parsed == nil || len(p.parsed) == maxParsed {
			p.parsed = map[string]*Reference{}
		}
		p.parsed[key] = ref
	}
	return ref
}
