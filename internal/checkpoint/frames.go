package checkpoint

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"slices"
	"time"
)

// Format is the version of the files that this build writes.
const Format = 1

// A file is a line that names its format, and then frames. A frame is the length and the CRC-32C of its
// content, both little-endian, and that content, whose first byte is its kind.
const (
	firstLine        = "fleetgate checkpoint %d\n"
	frameHeaderBytes = 8
)

type frameKind byte

var errDamaged = errors.New("the file is damaged")

func checksum(parts ...[]byte) (sum uint32) {
	for _, part := range parts {
		sum = crc32.Update(sum, crc32.MakeTable(crc32.Castagnoli), part)
	}
	return sum
}

// frameWriter writes frames. After an error it writes no more, and flush returns the error.
type frameWriter struct {
	out *bufio.Writer
	err error
}

func newFrameWriter(out io.Writer) *frameWriter {
	return &frameWriter{out: bufio.NewWriterSize(out, 64<<10)}
}

func (w *frameWriter) begin() { _, _ = fmt.Fprintf(w.out, firstLine, Format) }

func (w *frameWriter) write(kind frameKind, content []byte) {
	head := binary.LittleEndian.AppendUint32(nil, uint32(1+len(content)))
	head = append(binary.LittleEndian.AppendUint32(head, checksum([]byte{byte(kind)}, content)), byte(kind))
	_, _ = w.out.Write(head)
	_, w.err = w.out.Write(content) // a bufio.Writer repeats its first error
}

func (w *frameWriter) writeJSON(kind frameKind, value any) error {
	text, err := json.Marshal(value)
	if err == nil {
		w.write(kind, text)
	}
	return err
}

func (w *frameWriter) flush() error { return w.out.Flush() }

// frameReader reads the frames of a file.
type frameReader struct {
	file     *os.File
	in       *bufio.Reader
	modified time.Time
	left     int64
	content  []byte
}

// openFrames opens a file, and fails unless it has this build's format.
func openFrames(path string) (_ *frameReader, err error) {
	// Opening anything else, such as a pipe, could block.
	if info, err := os.Stat(path); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, errDamaged
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	r := &frameReader{file: file, in: bufio.NewReader(file)}
	info, err := file.Stat()
	var format int
	if _, scanErr := fmt.Fscanf(r.in, firstLine, &format); err == nil && scanErr != nil {
		err = errDamaged
	} else if err == nil && format != Format {
		err = fmt.Errorf("the file has format %d, and this fleetgate knows only format %d", format, Format)
	}
	if err != nil {
		r.close()
		return nil, err
	}
	r.left, r.modified = info.Size(), info.ModTime()
	return r, nil
}

// next returns a frame, whose content is valid until the next call. A frame that is cut short counts as the
// end of the file, io.EOF, because that is what a crash leaves.
func (r *frameReader) next() (frameKind, []byte, error) {
	var head [frameHeaderBytes]byte
	_, err := io.ReadFull(r.in, head[:])
	size := int64(binary.LittleEndian.Uint32(head[:]))
	if err == nil && size <= r.left {
		r.content = slices.Grow(r.content[:0], int(size))[:size]
		_, err = io.ReadFull(r.in, r.content)
	}
	switch {
	case size > r.left, errors.Is(err, io.ErrUnexpectedEOF):
		return 0, nil, io.EOF
	case err != nil:
		return 0, nil, err
	case size == 0 || checksum(r.content) != binary.LittleEndian.Uint32(head[4:]):
		return 0, nil, errDamaged
	}
	r.left -= frameHeaderBytes + size
	return frameKind(r.content[0]), r.content[1:], nil
}

// nextJSON decodes the next frame, which must be of a kind.
func (r *frameReader) nextJSON(want frameKind, into any) error {
	kind, content, err := r.next()
	switch {
	case errors.Is(err, io.EOF), err == nil && kind != want:
		return errDamaged
	case err != nil:
		return err
	}
	return json.Unmarshal(content, into)
}

func (r *frameReader) close() { _ = r.file.Close() }
