package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/retry"

	"github.com/fleetgate/fleetgate/internal/datadir"
	"github.com/fleetgate/fleetgate/internal/tunnel"
)

// stateName is the name of a State's file, and its key in a Secret.
const stateName = "identity.json"

// State is what an agent keeps between runs.
type State struct {
	// Claim is stored before the token is used, so that a crash in between does not waste the token.
	Claim string `json:"claim"`
	// Invitation is a hash of the token that Identity came from.
	Invitation string       `json:"invitation,omitempty"`
	Identity   string       `json:"identity,omitempty"`
	Trust      tunnel.Trust `json:"trust,omitzero"`
}

// Store keeps a State. An agent makes one call at a time.
type Store interface {
	// Update applies change to the stored State, or to an empty one, and returns the result.
	Update(ctx context.Context, change func(*State)) (State, error)
}

// applyChange applies change to an encoded State, and returns the result and its encoding. That is nil if nothing differs.
func applyChange(stored []byte, place string, change func(*State)) (State, []byte, error) {
	var old State
	if len(stored) > 0 && json.Unmarshal(stored, &old) != nil {
		return old, nil, permanentError{fmt.Errorf("%s in %s is damaged; delete it, and start the agent with a new token", stateName, place)}
	}
	state := old
	change(&state)
	if state == old {
		return state, nil, nil
	}
	data, err := json.Marshal(state)
	return state, data, err
}

// FolderStore keeps the State in a data folder.
type FolderStore struct{ Dir *datadir.Dir }

// Update implements Store.
func (s *FolderStore) Update(_ context.Context, change func(*State)) (State, error) {
	stored, err := os.ReadFile(s.Dir.Path(stateName))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return State{}, err
	}
	state, data, err := applyChange(stored, s.Dir.Path(), change)
	if data != nil {
		err = datadir.WriteFile(s.Dir.Path(stateName), data)
	}
	return state, err
}

// SecretStore keeps the State in a Secret, which must exist. Several agents may share it.
type SecretStore struct {
	Secrets corev1client.SecretInterface
	Name    string
}

// Update implements Store.
func (s SecretStore) Update(ctx context.Context, change func(*State)) (state State, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		secret, err := s.Secrets.Get(ctx, s.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		var data []byte
		state, data, err = applyChange(secret.Data[stateName], "the Secret "+s.Name, change)
		if data != nil {
			secret.StringData = map[string]string{stateName: string(data)}
			_, err = s.Secrets.Update(ctx, secret, metav1.UpdateOptions{})
		}
		return err
	})
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		err = permanentError{fmt.Errorf("--identity-secret must exist, and the agent must be allowed to get and update it: %w", err)}
	}
	return state, err
}
