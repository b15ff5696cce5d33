package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"

	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
	"github.com/fleetgate/fleetgate/test/bench/workload"
)

// informer makes the requests of one of client-go's, with its pauses. It gets whole objects but
// keeps only their keys, because decoding them would take the gateway's cores.
type informer struct {
	user, path string
	client     rest.Interface
	// allowed are the keys of all objects that it may see, and stamped those that a stamping changes.
	allowed, stamped sets.Set[string]

	mu       sync.Mutex // guards the fields below
	held     sets.Set[string]
	watching bool
	// stamps has the last stamp that the open watch has brought for each object.
	stamps map[string]int
	// ended counts its watches that have ended.
	ended int
	// failure is the last request's, and wrong says what it should never have been sent.
	failure, wrong error
}

func keyOf(namespace, name string) string { return namespace + "/" + name }

func keyIn(metadata []byte) string {
	return keyOf(jsonscan.FindString(metadata, "namespace"), jsonscan.FindString(metadata, "name"))
}

// run lists and watches until the context ends. A watch is resumed unless the server has failed it.
func (in *informer) run(ctx context.Context) {
	delay := wait.Backoff{Duration: 800 * time.Millisecond, Factor: 2, Jitter: 1, Steps: math.MaxInt, Cap: 30 * time.Second}.DelayWithReset(clock.RealClock{}, 2*time.Minute)
	for version := ""; ctx.Err() == nil; {
		var err error
		if version == "" {
			version, err = in.list(ctx, firstPage)
		}
		if apierrors.IsResourceExpired(err) {
			version, err = in.list(ctx, 0)
		}
		if err == nil {
			version, err = in.watch(ctx, version)
		}
		if _, answered := errors.AsType[*apierrors.StatusError](err); answered && !apierrors.IsTooManyRequests(err) {
			version = ""
		}
		if err != nil {
			in.locked(func() { in.failure = err })
			_ = pause(ctx, delay())
		}
	}
}

func (in *informer) locked(do func()) {
	in.mu.Lock()
	defer in.mu.Unlock()
	do()
}

func (in *informer) get(prefix string) *rest.Request {
	return in.client.Get().AbsPath(prefix, in.path).SetHeader("Accept", "application/json")
}

// list replaces what it holds. A limit of zero asks for one page.
func (in *informer) list(ctx context.Context, limit int) (version string, _ error) {
	listed := sets.New[string]()
	for next := ""; ; {
		body, err := in.get("/fleet").Param("limit", strconv.Itoa(limit)).Param("continue", next).Stream(ctx)
		if err != nil {
			return "", err
		}
		parts := bufio.NewScanner(body)
		parts.Buffer(make([]byte, 64<<10), 1<<20)
		parts.Split(splitAtMetadata)
		// What comes before the first metadata is of no use.
		for parts.Scan(); parts.Scan() && parts.Err() == nil; { // a part that an error has cut short is no JSON
			if metadata := parts.Bytes(); jsonscan.Find(metadata, "name") != nil {
				listed.Insert(in.admit(keyIn(metadata)))
			} else {
				version, next = jsonscan.FindString(metadata, "resourceVersion"), jsonscan.FindString(metadata, "continue")
			}
		}
		if err := errors.Join(parts.Err(), body.Close()); err != nil {
			return "", err
		}
		if next == "" {
			in.locked(func() { in.held = listed })
			return version, nil
		}
	}
}

// splitAtMetadata cuts a list after each key "metadata", which these types have nowhere but at their top.
func splitAtMetadata(data []byte, atEOF bool) (advance int, part []byte, _ error) {
	const key = `"metadata":`
	if at := bytes.Index(data, []byte(key)); at >= 0 {
		return at + len(key), data[:at], nil
	}
	if atEOF && len(data) > 0 {
		return len(data), data, nil
	}
	return 0, nil, nil
}

// admit notes an object that the caller may not see.
func (in *informer) admit(key string) string {
	if !in.allowed.Has(key) {
		in.locked(func() { in.wrong = fmt.Errorf("%s was shown %s in %s", in.user, key, in.path) })
	}
	return key
}

// watch returns the last version that it has seen.
func (in *informer) watch(ctx context.Context, version string) (string, error) {
	body, err := in.get("/fleet").Param("watch", "true").Param("allowWatchBookmarks", "true").Param("resourceVersion", version).Stream(ctx)
	if err != nil {
		return version, err
	}
	defer func() { _ = body.Close() }()
	in.locked(func() { in.watching, in.stamps, in.failure = true, map[string]int{}, nil })
	defer in.locked(func() { in.watching, in.ended = false, in.ended+1 })
	for lines := bufio.NewReaderSize(body, 32<<10); ; {
		line, err := lines.ReadSlice('\n')
		if err != nil {
			return version, fmt.Errorf("the watch ended: %w", err)
		}
		event, metadata := watch.EventType(jsonscan.FindString(line, "type")), jsonscan.Find(line, "object", "metadata")
		if event == watch.Error {
			var failure apierrors.StatusError
			return version, errors.Join(json.Unmarshal(jsonscan.Find(line, "object"), &failure.ErrStatus), &failure)
		}
		version = jsonscan.FindString(metadata, "resourceVersion")
		if event != watch.Bookmark {
			in.apply(event, in.admit(keyIn(metadata)), jsonscan.FindString(metadata, "annotations", workload.StampAnnotation))
		}
	}
}

func (in *informer) apply(event watch.EventType, key, stamp string) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if event == watch.Deleted || in.held.Has(key) != (event == watch.Modified) {
		// The members neither add nor delete, and no right changes.
		in.wrong = fmt.Errorf("%s got %s for %s in %s, and held it: %t", in.user, strings.ToLower(string(event)), key, in.path, in.held.Has(key))
	}
	in.held.Insert(key)
	in.stamps[key], _ = strconv.Atoi(stamp)
}

// complete fails unless it watches, and holds every object that it may see.
func (in *informer) complete() error {
	in.mu.Lock()
	defer in.mu.Unlock()
	if !in.watching || len(in.held) != len(in.allowed) {
		return errors.Join(fmt.Errorf("%s holds %d of %d objects of %s, and watches: %t", in.user, len(in.held), len(in.allowed), in.path, in.watching), in.failure)
	}
	return nil
}

// delivering fails unless it is complete, and its open watch has brought each change of a stamping since the one given.
func (in *informer) delivering(stamp int) error {
	if err := in.complete(); err != nil {
		return err
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	for key := range in.stamped {
		if in.stamps[key] < stamp {
			return fmt.Errorf("%s has not been sent the change of %s in %s", in.user, key, in.path)
		}
	}
	return nil
}
