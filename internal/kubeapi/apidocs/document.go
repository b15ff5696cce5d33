package apidocs

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"

	"github.com/klauspost/compress/gzip"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/fleetgate/fleetgate/internal/kubeapi/reply"
)

// document is an OpenAPI document as clients get it, kept compressed. It is immutable.
type document struct {
	gzipped []byte
	hash    string // of the content
	// lacks are the sources, by their position, that would have made it too large.
	lacks []int
}

func newDocument(write func(io.Writer) error) (*document, error) {
	var buf bytes.Buffer
	zw, sum := gzip.NewWriter(&buf), sha256.New()
	if err := errors.Join(write(io.MultiWriter(zw, sum)), zw.Close()); err != nil {
		return nil, fmt.Errorf("compress an OpenAPI document: %w", err)
	}
	return &document{gzipped: bytes.Clone(buf.Bytes()), hash: hex.EncodeToString(sum.Sum(nil))}, nil
}

// serve has clients revalidate each time, because the members behind a URL come and go.
// It warns of the members whose types are missing.
func (d *document) serve(w http.ResponseWriter, req *http.Request, contentType string, missing []*candidate) error {
	if len(missing) > 0 {
		if warning, err := utilnet.NewWarningHeader(299, "", describeMissing(missing)); err == nil {
			w.Header().Add("Warning", warning)
		}
	}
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
	if reply.AcceptsGzip(req.Header) {
		w.Header().Set("Content-Encoding", "gzip")
	} else {
		zr, err := gzip.NewReader(body)
		if err != nil {
			return fmt.Errorf("unpack an OpenAPI document: %w", err)
		}
		// A gzip stream ends with the size of its content, which maxMergedBytes keeps within 32 bits.
		body, size = zr, int(binary.LittleEndian.Uint32(d.gzipped[size-4:]))
	}
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Content-Length", strconv.Itoa(size))
	_, _ = io.Copy(w, body) // fails only when the client has gone
	return nil
}
