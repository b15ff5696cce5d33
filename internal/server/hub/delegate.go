package hub

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/authorization/authorizerfactory"
	"k8s.io/apiserver/pkg/endpoints/request"
	genericserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/dynamiccertificates"
	authorizationclient "k8s.io/client-go/kubernetes/typed/authorization/v1"
	"k8s.io/client-go/rest"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/kubeconfig"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/proxy"
	"github.com/fleetgate/fleetgate/internal/route"
)

// Delegate asks a hub about callers and their rights.
type Delegate struct {
	// Authentication knows the hub's tokens, client certificates and request headers.
	Authentication genericserver.AuthenticationInfo
	// Authorities are the hub's, for the TLS handshake. The server keeps them current. They may be nil.
	Authorities dynamiccertificates.CAContentProvider
	// Authorizer caches the hub's answers, and allows administrators and health checks without one.
	Authorizer authorizer.Authorizer
	// Reviewer asks every time, for those who keep and renew the answers themselves.
	Reviewer authorizer.UnconditionalAuthorizer
}

// Delegate reads the hub's authentication settings. It returns nil without a hub.
func (o *Options) Delegate(logins *kubeconfig.Logins) (*Delegate, error) {
	if o.Kubeconfig == "" {
		return nil, nil
	}
	authentication, authorization := *o.Authentication, *o.Authorization
	forTokens, err := openForLibrary("--authentication-kubeconfig", cmp.Or(authentication.RemoteKubeConfigFile, o.Kubeconfig), logins)
	if err != nil {
		return nil, err
	}
	defer forTokens.close()
	forRights, err := openForLibrary("--authorization-kubeconfig", cmp.Or(authorization.RemoteKubeConfigFile, o.Kubeconfig), logins)
	if err != nil {
		return nil, err
	}
	defer forRights.close()
	config := forRights.config
	authentication.RemoteKubeConfigFile, authentication.CustomRoundTripperFn = forTokens.path, forTokens.config.WrapTransport
	authorization.RemoteKubeConfigFile, authorization.CustomRoundTripperFn = forRights.path, config.WrapTransport

	var d Delegate
	var serving genericserver.SecureServingInfo
	if err := authentication.ApplyTo(&d.Authentication, &serving, nil); err != nil {
		return nil, fmt.Errorf("ask the hub of %s how it authenticates: %w; it must be up, and let the gateway read "+
			"the ConfigMap kube-system/extension-apiserver-authentication", forTokens.original, err)
	}
	var cached genericserver.AuthorizationInfo
	if err := authorization.ApplyTo(&cached); err != nil {
		return nil, err
	}
	d.Authorities, d.Authorizer = serving.ClientCA, cached.Authorizer

	config.QPS = -1 // its user bounds the reviews under way
	client, err := authorizationclient.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("--authorization-kubeconfig: %w", err)
	}
	d.Reviewer, err = authorizerfactory.DelegatingAuthorizerConfig{
		SubjectAccessReviewClient: client,
		WebhookRetryBackoff:       &wait.Backoff{Duration: 100 * time.Millisecond, Steps: 2},
	}.New()
	return &d, err
}

// KnowsAggregator reports whether the authority of the hub's aggregator has been read, if it has one.
func (d *Delegate) KnowsAggregator() bool {
	headers := d.Authentication.RequestHeaderConfig
	return headers == nil || len(headers.UsernameHeaders.Value()) == 0 || len(headers.CAContentProvider.CurrentCABundleContent()) > 0
}

// NewForwarder returns a handler that sends a route's inner request to the hub. It impersonates every caller,
// administrators too. Its connection pool is like a member's, and run keeps that until its context ends.
// inFleet returns the fleet's member for the hub, whose guards then hold here too, or nil.
func NewForwarder(config *rest.Config, pool member.Options, forwarding proxy.Options, inFleet func() *member.Member) (_ http.Handler, run func(context.Context) error) {
	pool.AlwaysImpersonate, forwarding.Direct = true, true
	set, cluster := member.NewSet(pool), &clusterv1alpha1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: "(hub)"}}
	set.Apply(member.Spec{Cluster: cluster, Config: config})
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		set.Apply(member.Spec{Cluster: cluster, Config: config, GuardedBy: inFleet()})
		caller, _ := request.UserFrom(req.Context())
		forwarding.Forward(w, req, set.List()[0], route.From(req.Context()).Inner, caller)
	}), set.Run
}
