package backup

import (
	"bytes"
	"strings"

	"github.com/fleetgate/fleetgate/internal/credential"
	"github.com/fleetgate/fleetgate/internal/etcd"
)

const (
	recordsFolder     = etcd.CredentialsKey + "/" + credential.RecordsFolder
	revocationsFolder = etcd.CredentialsKey + "/" + credential.RevocationsFolder
)

// Credentials says what a restore does with the changes to credentials that were made after its backup.
type Credentials struct {
	// Revocations counts those that are kept from the replaced state.
	Revocations int
	// KeptRotation says that the authority stays the one that replaced the backup's. LostRotation says that the replaced
	// state had rotated its authority, but is not known to be the same gateway's.
	KeptRotation, LostRotation bool
	// Tokens counts those that were issued after the backup, and no longer work.
	Tokens int
}

// keepCredentials adds to the values of a restore of b what it must not undo in the state old: revocations and rotations.
// Certificates work without a record, so their records stay too.
func (b *Backup) keepCredentials(values map[string][]byte, old *Backup) (kept Credentials) {
	same := b.isOfSameGateway(old)
	for key, value := range old.Values {
		switch isRecord := strings.HasPrefix(key, recordsFolder); {
		case strings.HasPrefix(key, revocationsFolder):
			if later := credential.Later(values[key], value); !bytes.Equal(later, values[key]) {
				values[key] = later
				kept.Revocations++
			}
		case strings.HasPrefix(key, etcd.RotationsKey+"/") && !same:
			kept.LostRotation = true
		case strings.HasPrefix(key, etcd.RotationsKey+"/"):
			kept.KeptRotation = kept.KeptRotation || values[key] == nil
			values[key] = value
		case !same || !strings.HasPrefix(key, etcd.CredentialsKey+"/"), isRecord && values[key] != nil:
		case isRecord && credential.IsToken(value):
			kept.Tokens++
		default:
			values[key] = value
		}
	}
	return kept
}

// isOfSameGateway goes by the first authority. Where that has been encrypted again, it goes by a certificate or token that both have issued.
func (b *Backup) isOfSameGateway(other *Backup) bool {
	if bytes.Equal(b.Values[etcd.AuthorityKey], other.Values[etcd.AuthorityKey]) {
		return true
	}
	for key, value := range b.Values {
		if strings.HasPrefix(key, recordsFolder) && other.Values[key] != nil && credential.IsOwn(value) {
			return true
		}
	}
	return false
}
