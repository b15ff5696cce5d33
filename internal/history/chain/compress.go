package chain

import (
	"github.com/klauspost/compress/zstd"
)

// maxBlobBytes keeps damaged bytes from claiming any amount of memory.
const maxBlobBytes = 1 << 30

// A Compressor packs blobs with zstd. Its methods are safe for concurrent use.
type Compressor struct {
	encoder *zstd.Encoder
	decoder *zstd.Decoder
}

// NewCompressor returns one that starts no goroutine, and so need not be closed.
func NewCompressor() Compressor {
	// Both fail only for an invalid option.
	encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(128<<10), zstd.WithLowerEncoderMem(true))
	decoder, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxBlobBytes))
	return Compressor{encoder, decoder}
}

// Compress returns the stored form of a blob.
func (c Compressor) Compress(blob []byte) []byte { return c.encoder.EncodeAll(blob, nil) }

// Decompress undoes Compress, and checks that the blob is intact.
func (c Compressor) Decompress(stored []byte) ([]byte, error) {
	blob, err := c.decoder.DecodeAll(stored, nil)
	if err != nil {
		return nil, ErrDamaged
	}
	return blob, nil
}
