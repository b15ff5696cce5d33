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

// addLoggingFlags adds Kubernetes' logging flags, and returns the configuration that they fill.
func addLoggingFlags(fs *pflag.FlagSet) *logsapi.LoggingConfiguration {
	config := logsapi.NewLoggingConfiguration()
	logsapi.AddFlags(config, fs)
	// These need an alpha feature gate, which stays off.
	for _, name := range []string{"log-text-split-stream", "log-text-info-buffer-size", "log-json-split-stream", "log-json-info-buffer-size"} {
		_ = fs.MarkHidden(name) // fails only for a flag that does not exist
	}
	fs.Lookup("v").Usage = "The log's verbosity. At 0 the Kubernetes libraries log errors only. Levels above 7, which would show credentials, count as 7."
	return config
}

// startLogging sets up the process's log, by default quieter than Kubernetes', and returns the program's own logger.
func startLogging(config *logsapi.LoggingConfiguration, stderr io.Writer) (logr.Logger, error) {
	config.Verbosity = min(config.Verbosity, maxVerbosity)
	for i, item := range config.VModule {
		config.VModule[i].Verbosity = min(item.Verbosity, maxVerbosity)
	}
	gates := featuregate.NewFeatureGate()
	if err := logsapi.AddFeatureGates(gates); err != nil {
		return logr.Logger{}, err
	}
	if err := logsapi.ValidateAndApply(config, gates); err != nil {
		return logr.Logger{}, err
	}
	if config.Format != logsapi.DefaultLogFormat || config.Verbosity > 0 || len(config.VModule) > 0 {
		return klog.Background(), nil
	}
	klog.StopFlushDaemon() // it would race with the change of logger, and this one buffers nothing
	logger := textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(stderr)))
	klog.SetLoggerWithOptions(logger.V(1), klog.ContextualLogger(true)) // V does not apply to errors
	return logger, nil
}
