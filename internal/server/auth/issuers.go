package auth

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/cel"
	tokencache "k8s.io/apiserver/pkg/authentication/token/cache"
	tokenunion "k8s.io/apiserver/pkg/authentication/token/union"
	"k8s.io/apiserver/pkg/server/dynamiccertificates"
	"k8s.io/apiserver/plugin/pkg/authenticator/token/oidc"
	"k8s.io/klog/v2"

	"github.com/fleetgate/fleetgate/internal/textfile"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

const (
	rereadInterval = time.Second
	// discoveryTimeout is how long a new configuration waits for its issuers before it applies
	// without them. A stricter rule must not be held up by an issuer that is down.
	discoveryTimeout = 2 * time.Second
)

// Issuers authenticates the tokens of the OIDC issuers in an AuthenticationConfiguration file,
// and follows that file. Tokens wait until Run has started.
type Issuers struct {
	path     string
	compiler cel.Compiler
	file     *textfile.Watcher[*apiserver.AuthenticationConfiguration]

	current atomic.Pointer[generation]
	started chan struct{}
}

// generation is one version of the file. Until Run has started, only config is set.
type generation struct {
	config  *apiserver.AuthenticationConfiguration
	issuers []*issuer
	tokens  authenticator.Token
}

type issuer struct {
	oidc.AuthenticatorTokenWithHealthCheck
	config apiserver.JWTAuthenticator
	stop   context.CancelFunc
}

// ReadIssuers reads and validates the file at path. It calls no issuer.
func ReadIssuers(path string) (*Issuers, error) {
	s := &Issuers{path: path, compiler: cel.NewDefaultCompiler(), started: make(chan struct{})}
	s.file = textfile.NewWatcher(textfile.Options[*apiserver.AuthenticationConfiguration]{Paths: []string{path}, Load: s.load})
	config, err := s.file.Value()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	s.current.Store(&generation{config: config})
	return s, nil
}

func (s *Issuers) load(files textfile.Files, _ *apiserver.AuthenticationConfiguration) (*apiserver.AuthenticationConfiguration, error) {
	text, err := files.Read(s.path)
	if err != nil {
		return nil, err
	}
	return parseConfig(text, s.compiler)
}

// AuthenticateToken implements authenticator.Token.
func (s *Issuers) AuthenticateToken(ctx context.Context, token string) (*authenticator.Response, bool, error) {
	select {
	case <-s.started:
		return s.current.Load().tokens.AuthenticateToken(ctx, token)
	case <-ctx.Done():
		return nil, false, ctx.Err()
	}
}

// AdmitsAnonymous reports whether the file leaves path open to callers without a credential.
// Its anonymous section can only narrow the health checks.
func (s *Issuers) AdmitsAnonymous(path string) bool {
	switch section := s.current.Load().config.Anonymous; {
	case !IsHealthPath(path):
		return false
	case section == nil:
		return true
	case len(section.Conditions) == 0:
		return section.Enabled
	default:
		return slices.Contains(section.Conditions, apiserver.AnonymousAuthCondition{Path: path})
	}
}

func (s *Issuers) accepts(url string) bool {
	return slices.ContainsFunc(s.current.Load().config.JWT, func(entry apiserver.JWTAuthenticator) bool { return entry.Issuer.URL == url })
}

// Run discovers the issuers and applies changes to the file until ctx ends. A change that
// cannot be used is logged once, and the last good version stays in force.
func (s *Issuers) Run(ctx context.Context) error {
	if err := s.apply(ctx, s.current.Load().config); err != nil {
		return fmt.Errorf("%s: %w", s.path, err)
	}
	close(s.started)

	log := klog.FromContext(ctx).WithValues("file", s.path)
	for wakeup.Sleep(ctx, rereadInterval) {
		// The watcher wants two reads to agree: half a file can be valid and lack the rules that keep callers out.
		changed := s.file.Poll()
		if !changed {
			continue
		}
		config, err := s.file.Value()
		if err == nil {
			err = s.apply(ctx, config)
		}
		if err != nil {
			log.Error(err, "The authentication configuration is invalid or unreadable; the last good one stays in force")
			continue
		}
		log.Info("Reloaded the authentication configuration", "issuers", len(config.JWT))
	}
	return nil
}

// apply puts config in force. An issuer whose entry is unchanged keeps its keys, so its
// callers are not shut out if it happens to be down.
func (s *Issuers) apply(ctx context.Context, config *apiserver.AuthenticationConfiguration) error {
	old, next := s.current.Load(), &generation{config: config}
	var added []*issuer
	var tokens []authenticator.Token
	for _, entry := range config.JWT {
		var one *issuer
		if i := slices.IndexFunc(old.issuers, func(known *issuer) bool { return reflect.DeepEqual(known.config, entry) }); i >= 0 {
			one = old.issuers[i]
		} else {
			var err error
			if one, err = s.discover(ctx, entry); err != nil {
				stopExcept(added, nil)
				return fmt.Errorf("issuer %s: %w", entry.Issuer.URL, err)
			}
			added = append(added, one)
		}
		next.issuers, tokens = append(next.issuers, one), append(tokens, signedIn(one, entry.Issuer.URL, func() bool { return !s.accepts(entry.Issuer.URL) }))
	}
	// The library keeps trying an issuer that has not answered by then, and logs why.
	_ = wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, discoveryTimeout, true, func(context.Context) (bool, error) {
		return !slices.ContainsFunc(added, func(one *issuer) bool { return one.HealthCheck() != nil }), nil
	})
	// Results are cached per generation, so none outlives the rules that gave it.
	next.tokens = tokencache.New(withoutReserved(tokenunion.New(tokens...)), false, reverifyAfter, 0)
	s.current.Store(next)
	stopExcept(old.issuers, next.issuers)
	return nil
}

// discover starts the library's authenticator, which looks for the issuer's keys in the background.
func (s *Issuers) discover(ctx context.Context, entry apiserver.JWTAuthenticator) (*issuer, error) {
	options := oidc.Options{JWTAuthenticator: entry, Compiler: s.compiler, SupportedSigningAlgs: oidc.AllValidSigningAlgorithms()}
	if bundle := entry.Issuer.CertificateAuthority; bundle != "" {
		authority, err := dynamiccertificates.NewStaticCAContent("oidc", []byte(bundle))
		if err != nil {
			return nil, err
		}
		options.CAContentProvider = authority
	}
	ctx, stop := context.WithCancel(ctx)
	tokens, err := oidc.New(ctx, options)
	if err != nil {
		stop()
		return nil, err
	}
	return &issuer{AuthenticatorTokenWithHealthCheck: tokens, config: entry, stop: stop}, nil
}

func stopExcept(issuers, kept []*issuer) {
	for _, one := range issuers {
		if !slices.Contains(kept, one) {
			one.stop()
		}
	}
}
