package viewclient

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/url"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/route"
)

// Only returns a client of those of the view's clusters that a label selector matches.
func (c *Client) Only(selector string) *Client {
	other, base := *c, *c.base
	base.Path, base.RawPath = strings.TrimSuffix(base.Path, "/")+"/only/"+selector, strings.TrimSuffix(base.EscapedPath(), "/")+"/only/"+url.PathEscape(selector)
	other.base = &base
	return &other
}

// Service returns a client of a path of the gateway's that takes the view's options.
func (c *Client) Service(path string) (_ *Client, err error) {
	root, options, _ := strings.Cut(c.base.EscapedPath()+"/", route.FleetPrefix+"/")
	other := *c
	other.base, err = c.base.Parse(root + path + "/" + options)
	return &other, err
}

// Report decodes a report about the view's clusters into reply, and passes on the gateway's word of how far it is.
func (c *Client) Report(ctx context.Context, name string, params url.Values, progress func(fleet.Progress), reply any) error {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	at, err := c.Service(fleet.ReportsPath)
	if err != nil {
		return err
	}
	all := url.Values{fleet.ProgressParameter: {"true"}}
	maps.Copy(all, params)
	body, _, err := at.Open(ctx, Request{Path: "/" + name, Params: all, Accept: Objects})
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	for lines := json.NewDecoder(body); ; {
		var line json.RawMessage
		var step fleet.Progress
		if err := lines.Decode(&line); errors.Is(err, io.EOF) {
			return errors.New("the gateway's answer ended before the report; try again")
		} else if err != nil {
			return fmt.Errorf("read the gateway's answer: %w", err)
		}
		switch _ = json.Unmarshal(line, &step); { // what is no object has no kind
		case step.Kind == "Status":
			var status metav1.Status
			_ = json.Unmarshal(line, &status)
			return &apierrors.StatusError{ErrStatus: status}
		case step.APIVersion != fleet.ReportsAPIVersion:
			return fmt.Errorf("%s did not answer like a gateway", c.base.Redacted())
		case step.Kind != fleet.ProgressKind:
			return json.Unmarshal(line, reply)
		}
		progress(step)
	}
}
