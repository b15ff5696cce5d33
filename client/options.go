package client

import (
	"errors"
	"fmt"
	"math"

	"k8s.io/client-go/rest"
)

var errNilContext = errors.New("the context is nil")

// Options tune the clients that this package makes.
type Options struct {
	// QPS is the most requests per second that the clients of one Cluster send together.
	// Zero keeps the configuration's value, or else client-go's 5. A negative value means no limit.
	QPS float32
	// Burst is how many requests may go at once before QPS applies.
	// Zero keeps the configuration's value, or else client-go's 10.
	Burst int
}

func (o Options) check() error {
	if o.Burst < 0 || math.IsNaN(float64(o.QPS)) {
		return fmt.Errorf("got QPS %v and Burst %d; QPS must be a number and Burst at least 0", o.QPS, o.Burst)
	}
	return nil
}

// applied returns a copy of config with the options set.
func (o Options) applied(config *rest.Config) *rest.Config {
	config = copyConfig(config)
	if o.QPS != 0 {
		config.QPS, config.RateLimiter = o.QPS, nil
	}
	if o.Burst != 0 {
		config.Burst = o.Burst
	}
	if config.QPS > 0 && config.Burst == 0 {
		config.Burst = rest.DefaultBurst
	}
	return config
}

// copyConfig also copies the credential plugin's settings, which rest.CopyConfig shares and writes to.
func copyConfig(config *rest.Config) *rest.Config {
	own := *config
	own.ExecProvider = config.ExecProvider.DeepCopy()
	return rest.CopyConfig(&own)
}

func checkConfig(config *rest.Config) error {
	switch {
	case config == nil:
		return errors.New("the rest.Config is nil")
	case config.Host == "":
		return errors.New("the rest.Config has no Host; set it to the server's URL")
	}
	return nil
}
