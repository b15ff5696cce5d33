package server

import (
	"fmt"
	"math"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/apiserver/pkg/server/options"
	cliflag "k8s.io/component-base/cli/flag"

	"github.com/fleetgate/fleetgate/internal/compat/karmada"
	"github.com/fleetgate/fleetgate/internal/inventory/hubsources"
	"github.com/fleetgate/fleetgate/internal/registry"
	"github.com/fleetgate/fleetgate/internal/route"
	"github.com/fleetgate/fleetgate/internal/server/auth"
	"github.com/fleetgate/fleetgate/internal/server/hub"
	"github.com/fleetgate/fleetgate/internal/timespan"
)

const (
	defaultPort = 8443
	// defaultStreams lets one connection carry the watches of a large controller.
	defaultStreams = 1000
	// maxStreams is where the library's upload buffer of a connection, 256 KiB a stream, overflows an int32.
	maxStreams = 8191
)

// Options configure a gateway. Start from NewOptions.
type Options struct {
	// DataDir holds the embedded etcd and the administrator's kubeconfig.
	DataDir string
	// Members are kubeconfig files whose contexts become clusters.
	Members []string
	// Inventories are the hub's lists of clusters to follow.
	Inventories hubsources.Options
	// MetricsInterval is the time between reads of each cluster's nodes. Zero means never.
	MetricsInterval time.Duration
	// ClientCAFile, TokenAuthFile and AuthenticationConfig admit further callers. Each may be empty.
	ClientCAFile, TokenAuthFile, AuthenticationConfig string
	// Login is what "fleetgate login" is told.
	Login auth.LoginOptions
	// MetricsTokenFile holds a token that only reads the metrics. Empty means that there is none.
	MetricsTokenFile string
	// AdminGroups are further groups of administrators.
	AdminGroups auth.AdminGroups
	// MaxCertificateTTL and MaxTokenTTL bound the life of the credentials that administrators ask for.
	MaxCertificateTTL, MaxTokenTTL time.Duration
	// AgentIdentityTTL is how long an agent may be away before it needs a new invitation.
	AgentIdentityTTL time.Duration
	// CacheIdle is how long a type that no ResourceRegistry names stays cached after its last reader.
	CacheIdle time.Duration
	// CheckpointInterval is the time between saves of the cache to the data folder. Zero means none.
	CheckpointInterval time.Duration
	// ShutdownGrace is how long requests may take to finish before their connections are closed.
	ShutdownGrace time.Duration
	History       HistoryOptions
	Problems      ProblemOptions
	Limits        Limits
	Hub           *hub.Options
	Karmada       karmada.Flags
	// ClusterStatus has the gateway write the status of Clusters.
	ClusterStatus bool
	// Clients are the routes of clients of the API that run inside the gateway, such as the tools for assistants.
	Clients route.Table

	// The rest are the API server library's own.
	Generic  *options.ServerRunOptions
	Serving  *options.SecureServingOptions
	Etcd     *options.EtcdOptions
	Audit    *options.AuditOptions
	Features *options.FeatureOptions
}

// NewOptions returns the defaults.
func NewOptions() *Options {
	o := &Options{
		DataDir:            DefaultDataDir(),
		Inventories:        hubsources.NewOptions(),
		MetricsInterval:    time.Minute,
		MaxCertificateTTL:  30 * 24 * time.Hour,
		MaxTokenTTL:        365 * 24 * time.Hour,
		AgentIdentityTTL:   90 * 24 * time.Hour,
		CacheIdle:          10 * time.Minute,
		CheckpointInterval: 30 * time.Second,
		ShutdownGrace:      5 * time.Second,
		History:            HistoryOptions{Span: 7 * 24 * time.Hour, Bytes: 2 << 30},
		Problems:           ProblemOptions{Enabled: true, After: 2 * time.Minute},
		Limits:             defaultLimits(),
		Hub:                hub.NewOptions(),
		ClusterStatus:      true,
		Generic:            options.NewServerRunOptions(),
		Serving:            options.NewSecureServingOptions(),
		Etcd:               registry.NewEtcdOptions(),
		Audit:              options.NewAuditOptions(),
		Features:           &options.FeatureOptions{},
	}
	o.Generic.ShutdownWatchTerminationGracePeriod = 2 * time.Second
	o.Serving.BindAddress, o.Serving.BindPort = net.IPv4(127, 0, 0, 1), defaultPort
	o.Serving.HTTP2MaxStreamsPerConnection = defaultStreams
	return o
}

// DefaultDataDir returns the current user's data folder, or "" for a user without a home.
func DefaultDataDir() string {
	if dir := os.Getenv("XDG_DATA_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "fleetgate")
	}
	if runtime.GOOS == "darwin" {
		if dir, err := os.UserConfigDir(); err == nil {
			return filepath.Join(dir, "fleetgate")
		}
	}
	if home, err := os.UserHomeDir(); err == nil {
		return filepath.Join(home, ".local", "share", "fleetgate")
	}
	return ""
}

// Flags returns the flags that fill o, in the sections of a help text.
func (o *Options) Flags() *cliflag.NamedFlagSets {
	var sets cliflag.NamedFlagSets

	fs := sets.FlagSet("fleet")
	fs.StringArrayVar(&o.Members, "members", o.Members, "A kubeconfig whose contexts become clusters. It is followed live, and written only to save a refreshed OIDC login. Repeatable.")
	fs.StringVar(&o.DataDir, "data-dir", o.DataDir, "The folder for the embedded etcd, the history and admin.kubeconfig.")
	fs.BoolVar(&o.ClusterStatus, "cluster-status", o.ClusterStatus, "Write the status of Clusters. Turn it off where another controller does, such as Karmada's.")
	fs.DurationVar(&o.MetricsInterval, "cluster-metrics-interval", o.MetricsInterval, "The time between reads of each cluster's nodes and their usage. 0 turns them off.")
	fs.DurationVar(&o.CacheIdle, "cache-idle", o.CacheIdle, "How long a type that no ResourceRegistry names stays cached after its last reader.")
	fs.DurationVar(&o.CheckpointInterval, "checkpoint-interval", o.CheckpointInterval, "How often the changes to the cache are saved in the data folder, for a restart to go on from. Secrets are never saved. 0 keeps no checkpoint, and deletes one that is there.")

	o.History.addFlags(sets.FlagSet("history"))
	o.Problems.addFlags(sets.FlagSet("problems"))

	fs = sets.FlagSet("authentication")
	fs.StringVar(&o.ClientCAFile, "client-ca-file", o.ClientCAFile, "Authorities whose client certificates are accepted beside the gateway's own. The common name is the user; organizations are groups.")
	fs.StringVar(&o.TokenAuthFile, "token-auth-file", o.TokenAuthFile, `A file of bearer tokens. It is followed live. Each line is token,user,uid,"group1,group2".`)
	fs.StringVar(&o.MetricsTokenFile, "metrics-token-file", o.MetricsTokenFile, "A file with one bearer token that may read /metrics and nothing else. It is followed live.")
	fs.StringVar(&o.AuthenticationConfig, "authentication-config", o.AuthenticationConfig, "A Kubernetes AuthenticationConfiguration file that names OIDC issuers. It is followed live.")
	o.Login.AddFlags(fs)
	fs.StringSliceVar((*[]string)(&o.AdminGroups), "admin-groups", o.AdminGroups, "Groups whose callers administer the gateway, beside system:masters. Give them as \"kubectl auth whoami\" shows them, with their prefix.")
	fs.Var((*timespan.Flag)(&o.MaxCertificateTTL), "max-certificate-ttl", `The longest life of a certificate from "fleetgate kubeconfig --user".`)
	fs.Var((*timespan.Flag)(&o.MaxTokenTTL), "max-token-ttl", `The longest life of a token from "fleetgate token create".`)
	fs.DurationVar(&o.AgentIdentityTTL, "agent-identity-ttl", o.AgentIdentityTTL, "The life of an agent's identity, which is renewed while the agent is connected.")

	o.Hub.AddFlags(sets.FlagSet("hub"))
	o.Inventories.AddFlags(sets.FlagSet("inventories"))
	o.Limits.addFlags(sets.FlagSet("limits"))

	fs = sets.FlagSet("serving")
	o.Serving.AddFlags(fs)
	fs.Lookup("bind-address").Usage = "The IP address to listen on. 0.0.0.0 or :: means all."
	fs.Lookup("secure-port").Usage = "The port to serve HTTPS on. 0 picks a free one."
	fs.Lookup("tls-cert-file").Usage = "The serving certificate, followed by its chain, which admin.kubeconfig then trusts. Without it, the gateway's own authority issues one."
	fs.Lookup("cert-dir").Hidden = true // the issued key never leaves memory

	fs = sets.FlagSet("etcd")
	o.Etcd.AddFlags(fs)
	fs.Lookup("etcd-servers").Usage = "An outside etcd (scheme://ip:port, comma separated) to use in place of the embedded one."

	o.Audit.AddFlags(sets.FlagSet("audit"))

	fs = sets.FlagSet("generic")
	o.Generic.AddUniversalFlags(fs)
	o.Features.AddFlags(fs)
	fs.DurationVar(&o.ShutdownGrace, "shutdown-grace", o.ShutdownGrace, "How long requests may take to finish at shutdown. Watches and other streams end at once.")
	fs.Lookup("external-hostname").Usage = "The host, or host:port, by which clients reach the gateway. It goes into the serving certificate and admin.kubeconfig."
	fs.Lookup("advertise-address").Usage = "The IP address at which other replicas reach this one. It goes into the serving certificate."
	fs.Lookup("feature-gates").Usage = "Feature gates of the Kubernetes API server library, as Name=true|false pairs. Karmada's are accepted too."
	fs.Lookup("enable-priority-and-fairness").Hidden = true
	o.Karmada.AddFlags(sets.FlagSet("karmada"), fs.Lookup("feature-gates"), &o.Limits.Member)
	return &sets
}

// Validate reports every fault of the options in one line.
func (o *Options) Validate() error {
	if err := o.Generic.Complete(); err != nil {
		return err
	}
	errs := slices.Concat(o.Limits.validate(), o.History.validate(), o.Problems.validate(), o.Hub.Validate(), o.AdminGroups.Validate())
	fail := func(wrong bool, format string, args ...any) {
		if wrong {
			errs = append(errs, fmt.Errorf(format, args...))
		}
	}
	cert, streams := o.Serving.ServerCert.CertKey, o.Serving.HTTP2MaxStreamsPerConnection
	fail(o.DataDir == "" && o.embedsEtcd(), "--data-dir is empty; name a folder")
	fail(o.CheckpointInterval != 0 && o.CheckpointInterval < time.Second, "--checkpoint-interval is %v; it must be at least 1s, or 0 for no checkpoint", o.CheckpointInterval)
	qps, burst := float64(o.Limits.Member.QPS), o.Limits.Member.Burst
	fail(math.IsNaN(qps) || math.IsInf(qps, 0), "--cluster-api-qps is %v; give a number, or -1 for no limit", qps)
	fail(burst < 0 && qps >= 0, "--cluster-api-burst is %d; it must not be negative", burst)
	fail(o.Limits.EtcdBytes > 0 && o.Limits.EtcdBytes < 256<<10, "--max-etcd-bytes is %d; it must be at least 256Ki", o.Limits.EtcdBytes)
	fail(o.CacheIdle <= 0, "--cache-idle is %v; it must be above zero", o.CacheIdle)
	fail(o.MetricsInterval < 0, "--cluster-metrics-interval is %v; it must not be negative", o.MetricsInterval)
	fail(o.MaxCertificateTTL < time.Second, "--max-certificate-ttl is %v; it must be at least 1s", o.MaxCertificateTTL)
	fail(o.MaxTokenTTL < time.Second, "--max-token-ttl is %v; it must be at least 1s", o.MaxTokenTTL)
	fail(o.AgentIdentityTTL < 5*time.Second, "--agent-identity-ttl is %v; it must be at least 5s", o.AgentIdentityTTL)
	fail(o.ShutdownGrace < 0, "--shutdown-grace is %v; it must not be negative", o.ShutdownGrace)
	fail(o.Generic.RequestTimeout == 0, "--request-timeout is 0; it must be above zero")
	fail(o.Serving.BindPort < 0 || o.Serving.BindPort > 65535, "--secure-port is %d; it must be from 1 to 65535, or 0 for a free port", o.Serving.BindPort)
	fail((cert.CertFile == "") != (cert.KeyFile == ""), "--tls-cert-file and --tls-private-key-file go together; give both or neither")
	fail(streams < 0 || streams > maxStreams, "--http2-max-streams-per-connection is %d; it must be from 0 to %d", streams, maxStreams)
	fail(o.Features.EnablePriorityAndFairness && o.Hub.Kubeconfig == "",
		"--enable-priority-and-fairness needs FlowSchemas, which a standalone gateway does not have; leave it off")

	etcd := *o.Etcd
	if o.embedsEtcd() {
		etcd.StorageConfig.Transport.ServerList = []string{"embedded"}
		t := etcd.StorageConfig.Transport
		fail(t.CertFile != "" || t.KeyFile != "" || t.TrustedCAFile != "", "--etcd-cafile, --etcd-certfile and --etcd-keyfile need --etcd-servers")
	}
	return utilerrors.NewAggregate(slices.Concat(errs, etcd.Validate(), o.Generic.Validate(), o.Audit.Validate()))
}

func (o *Options) embedsEtcd() bool { return len(o.Etcd.StorageConfig.Transport.ServerList) == 0 }
