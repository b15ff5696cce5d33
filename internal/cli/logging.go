package cli

import (
	"io"

	"github.com/go-logr/logr"
	"github.com/spf13/pflag"
	"k8s.io/component-base/featuregate"
	logsapi "k8s.io/component-base/logs/api/v1"
	_ "k8s.io/component-base/logs/json/register" // --logging-format=json
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"
)

// maxVerbosity is the last level at which client-go logs no bodies, which hold Secrets and callers' tokens.
const maxVerbosity = 7

// logging is Kubernetes' logging configuration, with a quieter default.
type logging struct {
	config *logsapi.LoggingConfiguration
}

func newLogging(fs *pflag.FlagSet) logging {
	l := logging{config: logsapi.NewLoggingConfiguration()}
	logsapi.AddFlags(l.config, fs)
	// These need an alpha feature gate, which stays off.
	for _, name := range []string{"log-text-split-stream", "log-text-info-buffer-size", "log-json-split-stream", "log-json-info-buffer-size"} {
		if flag := fs.Lookup(name); flag != nil {
			flag.Hidden = true
		}
	}
	fs.Lookup("v").Usage = "The log's verbosity. At 0 the Kubernetes libraries log errors only. Levels above 7, which would show credentials, count as 7."
	return l
}

// apply sets up the process's log and returns the logger for the gateway's own parts.
func (l logging) apply(stderr io.Writer) (logr.Logger, error) {
	l.config.Verbosity = min(l.config.Verbosity, maxVerbosity)
	for i, item := range l.config.VModule {
		l.config.VModule[i].Verbosity = min(item.Verbosity, maxVerbosity)
	}
	gates := featuregate.NewFeatureGate()
	if err := logsapi.AddFeatureGates(gates); err != nil {
		return logr.Logger{}, err
	}
	if err := logsapi.ValidateAndApply(l.config, gates); err != nil {
		return logr.Logger{}, err
	}
	if l.config.Format != logsapi.DefaultLogFormat || l.config.Verbosity > 0 || len(l.config.VModule) > 0 {
		return klog.Background(), nil
	}
	klog.StopFlushDaemon() // it would race with the change of logger, and this one buffers nothing
	logger := textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(stderr)))
	klog.SetLoggerWithOptions(logger.V(1), klog.ContextualLogger(true)) // V does not apply to errors
	return logger, nil
}
