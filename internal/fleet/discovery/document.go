package discovery

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/klauspost/compress/gzip"
)

// maxDocumentBytes bounds one OpenAPI document of a member.
const maxDocumentBytes = 64 << 20

// document is an OpenAPI document, kept compressed. It is immutable.
type document struct {
	gzipped []byte
	size    int
	hash    string // of the content
	etag    string // the source's, to ask whether it changed
}

func readDocument(r io.Reader) (*document, error) {
	var buf bytes.Buffer
	zw := gzip.NewWriter(&buf)
	sum := sha256.New()
	n, err := io.Copy(io.MultiWriter(zw, sum), r)
	if err != nil {
		return nil, err
	}
	if err := zw.Close(); err != nil {
		return nil, err
	}
	return &document{gzipped: bytes.Clone(buf.Bytes()), size: int(n), hash: hex.EncodeToString(sum.Sum(nil))}, nil
}

func (d *document) content() ([]byte, error) {
	zr, err := gzip.NewReader(bytes.NewReader(d.gzipped))
	if err != nil {
		return nil, fmt.Errorf("unpack an OpenAPI document: %w", err)
	}
	content := make([]byte, d.size)
	if _, err := io.ReadFull(zr, content); err != nil {
		return nil, fmt.Errorf("unpack an OpenAPI document: %w", err)
	}
	return content, nil
}

// serve has clients revalidate each time, because the members behind a URL come and go.
func (d *document) serve(w http.ResponseWriter, req *http.Request, contentType string) error {
	etag := strconv.Quote(d.hash)
	w.Header().Set("ETag", etag)
	w.Header().Set("Cache-Control", "no-cache, private")
	w.Header().Set("Vary", "Accept, Accept-Encoding")
	if req.Header.Get("If-None-Match") == etag {
		w.WriteHeader(http.StatusNotModified)
		return nil
	}
	var body io.Reader = bytes.NewReader(d.gzipped)
	size := len(d.gzipped)
	if acceptsGzip(req) {
		w.Header().Set("Content-Encoding", "gzip")
	} else {
		zr, err := gzip.NewReader(body)
		if err != nil {
			return fmt.Errorf("unpack an OpenAPI document: %w", err)
		}
		body, size = zr, d.size
	}
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Content-Length", strconv.Itoa(size))
	_, _ = io.Copy(w, body) // fails only when the client has gone
	return nil
}

func acceptsGzip(req *http.Request) bool {
	for coding := range strings.SplitSeq(req.Header.Get("Accept-Encoding"), ",") {
		if strings.TrimSpace(coding) == "gzip" {
			return true
		}
	}
	return false
}
