// Package textfile reads the text files that users give the gateway, and watches them for changes.
//
// Call Read for a file that is needed once. For a value that must follow its files, make a Watcher
// and call its Poll method on a timer.
package textfile

import (
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Read returns the content of a UTF-8 or UTF-16 file as UTF-8 without a byte order mark.
// UTF-16 must begin with its mark. Any other content is returned as it is.
func Read(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return decode(data)
}

func decode(data []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return text, err
}
