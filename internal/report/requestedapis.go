package report

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

const (
	metricsPath    = "/metrics"
	metricsTimeout = 30 * time.Second
	// maxMetricsBytes bounds what is read of a member's metrics, and maxKeptBytes the lines that are parsed.
	maxMetricsBytes, maxKeptBytes = 128 << 20, 512 << 10

	requestedMetric = "apiserver_requested_deprecated_apis"
	// Releases from 1.34 on have the second in place of the first.
	storedMetric, objectsMetric = "apiserver_storage_objects", "apiserver_resource_objects"
)

// serverMetrics is what one API server of a member says about itself.
type serverMetrics struct {
	// requested has the deprecated APIs that were asked for since it started, with the release that it expects to remove them.
	requested map[schema.GroupVersionResource]release
	// empty has the types of which it has last counted no object.
	empty map[schema.GroupResource]bool
}

// readMetrics reads the member's metrics as the caller.
func (m *memberReader) readMetrics(ctx context.Context) (serverMetrics, error) {
	ctx, cancel := context.WithTimeout(ctx, metricsTimeout)
	defer cancel()
	body, err := m.clusters.Open(ctx, m.member, metricsPath, "text/plain")
	if err != nil {
		return serverMetrics{}, err
	}
	defer func() { _ = body.Close() }()
	return parseMetrics(body)
}

// parseMetrics keeps only the lines that it needs, since an API server has megabytes of others.
func parseMetrics(body io.Reader) (serverMetrics, error) {
	var kept bytes.Buffer
	limited := &io.LimitedReader{R: body, N: maxMetricsBytes}
	lines, ofAPIServer := bufio.NewScanner(limited), false
	for lines.Scan() && kept.Len() <= maxKeptBytes {
		switch name, _, _ := bytes.Cut(lines.Bytes(), []byte("{")); string(name) {
		case requestedMetric, storedMetric, objectsMetric:
			kept.Write(lines.Bytes())
			kept.WriteByte('\n')
		case "apiserver_request_total":
			ofAPIServer = true
		}
	}
	switch {
	case lines.Err() != nil:
		return serverMetrics{}, fmt.Errorf("the metrics broke off: %w", lines.Err())
	case limited.N == 0 || kept.Len() > maxKeptBytes:
		return serverMetrics{}, errors.New("the metrics are too long to be read")
	case !ofAPIServer: // the absence of a request would mean nothing
		return serverMetrics{}, errors.New("the answer is not the metrics of an API server")
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(&kept)
	if err != nil {
		return serverMetrics{}, fmt.Errorf("the metrics do not parse: %w", err)
	}
	found := serverMetrics{requested: map[schema.GroupVersionResource]release{}, empty: map[schema.GroupResource]bool{}}
	for name, family := range families {
		for _, metric := range family.GetMetric() {
			labels := map[string]string{}
			for _, pair := range metric.GetLabel() {
				labels[pair.GetName()] = pair.GetValue()
			}
			resource, value := schema.GroupResource{Group: labels["group"], Resource: labels["resource"]}, metric.GetUntyped().GetValue()
			switch name {
			case storedMetric:
				found.empty[schema.ParseGroupResource(resource.Resource)] = value == 0
			case objectsMetric:
				found.empty[resource] = value == 0
			default:
				// A custom type is deprecated without a release.
				if removed, err := parseRelease(labels["removed_release"]); err == nil && value > 0 {
					found.requested[resource.WithVersion(labels["version"])] = removed
				}
			}
		}
	}
	return found, nil
}
