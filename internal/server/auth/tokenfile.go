package auth

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/token/tokenfile"
	"k8s.io/apiserver/pkg/authentication/user"
)

// ReadTokenFile reads lines of the form token,user,uid,"group1,group2". It passes over a
// byte order mark, blank lines and lines that start with "#". Errors never quote the file.
func ReadTokenFile(path string) (authenticator.Token, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	reader := csv.NewReader(bytes.NewReader(bytes.TrimPrefix(data, []byte("\uFEFF"))))
	reader.FieldsPerRecord, reader.TrimLeadingSpace, reader.Comment = -1, true, '#'

	users := map[string]*user.DefaultInfo{}
	for {
		record, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return tokenfile.New(users), nil
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		for i := range record {
			record[i] = strings.TrimSpace(record[i])
		}
		if len(record) == 1 && record[0] == "" || strings.HasPrefix(record[0], "#") {
			continue
		}
		line, _ := reader.FieldPos(0)
		if len(record) < 3 || len(record) > 4 || record[0] == "" || record[1] == "" {
			return nil, fmt.Errorf(`%s: line %d is not of the form token,user,uid,"group1,group2"`, path, line)
		}
		if _, taken := users[record[0]]; taken {
			return nil, fmt.Errorf("%s: line %d repeats an earlier token; give each line its own", path, line)
		}
		info := &user.DefaultInfo{Name: record[1], UID: record[2]}
		if len(record) == 4 {
			for name := range strings.SplitSeq(record[3], ",") {
				if name = strings.TrimSpace(name); name != "" {
					info.Groups = append(info.Groups, name)
				}
			}
		}
		users[record[0]] = info
	}
}
