package auth

import (
	"bytes"
	"cmp"
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/klog/v2"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/credential"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/textfile"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

// tokenFileIssuer stands for the file in the list of credentials. Its path may differ between replicas.
const tokenFileIssuer = "--token-auth-file"

// TokenFile authenticates the tokens in a file, and follows that file while Run runs.
type TokenFile struct {
	path    string
	file    *textfile.Watcher[tokenLines]
	current atomic.Pointer[tokenLines]
}

// tokenLines are the callers of a file by their tokens.
type tokenLines map[string]*credential.Caller

// ReadTokenFile reads lines of the form token,user,uid,"group1,group2". It passes over a byte
// order mark, a header, empty rows and lines that start with "#". Errors never quote the file.
func ReadTokenFile(path string) (*TokenFile, error) {
	f := &TokenFile{path: path}
	f.file = textfile.NewWatcher(textfile.Options[tokenLines]{Paths: []string{path}, Load: f.load})
	lines, err := f.file.Value()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	f.current.Store(&lines)
	return f, nil
}

// AuthenticateToken implements authenticator.Token.
func (f *TokenFile) AuthenticateToken(_ context.Context, token string) (*authenticator.Response, bool, error) {
	caller := (*f.current.Load())[token]
	if caller == nil {
		return nil, false, nil
	}
	return &authenticator.Response{User: caller}, true, nil
}

// Credentials returns one for each user that the file has now, with the groups of all their lines. A nil file has none.
func (f *TokenFile) Credentials() []fleet.Credential {
	if f == nil {
		return nil
	}
	byUser := map[string]fleet.Credential{}
	for _, caller := range *f.current.Load() {
		c := caller.Credential
		c.Groups = sets.List(sets.New(c.Groups...).Insert(byUser[c.User].Groups...))
		byUser[c.User] = c
	}
	return slices.Collect(maps.Values(byUser))
}

// Run applies changes to the file until ctx ends. Only the lines that can be used then count: were the last good version
// kept, a slip elsewhere in the file would keep alive the token that was just taken out.
func (f *TokenFile) Run(ctx context.Context) error {
	log := klog.FromContext(ctx).WithValues("file", f.path)
	for wakeup.Sleep(ctx, rereadInterval) {
		if !f.file.Poll() {
			continue
		}
		lines, err := f.file.Value()
		f.current.Store(&lines)
		if err != nil {
			log.Error(err, "The token file has a fault; only the tokens that could be read are accepted", "tokens", len(lines))
		} else {
			log.Info("Reloaded the token file", "tokens", len(lines))
		}
	}
	return nil
}

// load returns the lines that can be used, and the first fault.
func (f *TokenFile) load(files textfile.Files, _ tokenLines) (tokenLines, error) {
	data, err := files.Read(f.path)
	if err != nil {
		return nil, err
	}
	if bytes.ContainsRune(data, 0) {
		return nil, errors.New("it is not UTF-8 text; save it as that")
	}
	lines, seen := tokenLines{}, sets.New[string]()
	var first error
	// Each line is read by itself, so that a quote that is not closed takes no other along.
	for i, text := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data)), "\n") {
		reader := csv.NewReader(strings.NewReader(text))
		reader.TrimLeadingSpace, reader.Comment = true, '#'
		record, err := reader.Read()
		if err != nil && !errors.Is(err, io.EOF) {
			first = cmp.Or(first, fmt.Errorf("line %d cannot be read: %w", i+1, errors.Unwrap(err)))
			continue
		}
		if record = trimmed(record); record == nil {
			continue
		}
		token, fault := record[0], faultOf(record)
		if seen.Has(token) {
			delete(lines, token)
			fault = cmp.Or(fault, "repeats an earlier token; give each line its own")
		} else if fault == "" && member.ClaimsMastersGroup(userOf(record)) {
			fault = fmt.Sprintf("has a reserved group: %v; choose another name", member.ErrMastersGroup)
		}
		seen.Insert(token)
		if fault != "" {
			first = cmp.Or(first, fmt.Errorf("line %d %s", i+1, fault))
		} else {
			lines[token] = f.newCaller(token, userOf(record))
		}
	}
	return lines, first
}

func (f *TokenFile) newCaller(token string, who user.Info) *credential.Caller {
	caller := credential.NewCaller(who, credential.SignIn(fleet.TokenFileCredential, tokenFileIssuer, who))
	caller.Withdrawn = func() bool {
		now := (*f.current.Load())[token]
		return now == nil || now.Name != caller.Name || now.UID != caller.UID || !slices.Equal(now.Groups, caller.Groups)
	}
	return caller
}

// trimmed returns the columns of a line without the space around them, or nil for a line that is passed over.
func trimmed(record []string) []string {
	for i := range record {
		record[i] = strings.TrimSpace(record[i])
	}
	if strings.Join(record, "") == "" || strings.HasPrefix(record[0], "#") || isHeader(record) {
		return nil
	}
	for len(record) > 4 && record[len(record)-1] == "" {
		record = record[:len(record)-1]
	}
	return record
}

func userOf(record []string) user.Info {
	info := &user.DefaultInfo{Name: record[1], UID: record[2]}
	if len(record) == 4 {
		for name := range strings.SplitSeq(record[3], ",") {
			if name = strings.TrimSpace(name); name != "" {
				info.Groups = append(info.Groups, name)
			}
		}
	}
	return info
}

// isHeader recognises the columns' names, which would otherwise make "token" a valid token.
func isHeader(record []string) bool {
	return len(record) >= 3 && strings.EqualFold(record[0], "token") && strings.HasPrefix(strings.ToLower(record[1]), "user") &&
		slices.Contains([]string{"uid", "id", "userid", "user id", "user uid"}, strings.ToLower(record[2]))
}

// faultOf says what is wrong with a line, or returns "".
func faultOf(record []string) string {
	const form = `token,user,uid,"group1,group2"`
	switch whole := strings.Join(record, ","); {
	case !utf8.ValidString(whole):
		return "is not UTF-8 text; save the file as that"
	case strings.Count(record[0], ";") >= 2 || strings.Contains(record[0], "\t"):
		return "separates its columns with semicolons or tabs; use commas, as in " + form
	case strings.Contains(whole, " #") || strings.Contains(whole, "\t#"):
		return "ends in a comment; put that on a line of its own"
	case len(record) < 3 || len(record) > 4 || record[0] == "" || record[1] == "" || strings.Contains(record[0], " "):
		return "is not of the form " + form
	}
	return ""
}
