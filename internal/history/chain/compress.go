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

// packedMark stands in a chain where its first step would. No step begins with it.
const packedMark = 0xff

// Pack compresses a chain that gets no more steps, since those often repeat each other. Only Blobs and Unpack take the result.
func (c Compressor) Pack(whole Chain) Chain {
	if len(whole) < headerBytes {
		return whole
	}
	if packed := c.encoder.EncodeAll(whole[headerBytes:], append(whole[:headerBytes:headerBytes], packedMark)); len(packed) < len(whole) {
		return packed
	}
	return whole
}

// Unpack undoes Pack, and returns any other chain as it is.
func (c Compressor) Unpack(stored Chain) (Chain, error) {
	if len(stored) <= headerBytes || stored[headerBytes] != packedMark {
		return stored, nil
	}
	whole, err := c.decoder.DecodeAll(stored[headerBytes+1:], stored[:headerBytes:headerBytes])
	if err != nil {
		return nil, ErrDamaged
	}
	return whole, nil
}
