package problems

import (
	"context"
	"maps"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/problems/rules"
)

const (
	// These bound one member's questions: all that are remembered, those of one batch, and those under way.
	maxQuestions, batchQuestions, parallelQuestions = 10_000, 64, 4
	questionTimeout                                 = 5 * time.Second
	maxAnswerBytes                                  = 2 << 20
	// An object that is there is asked about again after foundLife. Otherwise the pause doubles from firstPause to lastPause.
	foundLife, firstPause, lastPause = 10 * time.Minute, 2 * time.Second, 2 * time.Minute
	// giveUpAt is the pause at which a question that keeps failing counts as refused.
	giveUpAt = 8 * firstPause
	// unusedLife is how long an answer outlasts the last judgement that needed it.
	unusedLife = time.Minute
)

// questions has what one member was asked about the objects that troubled pods refer to. ReplicaSets are many and Secrets must not
// be held, so neither is cached for that. Only the goroutine of the follower may call its methods.
type questions struct {
	known map[rules.Question]*answer
	// batch gets the replies to those that are under way. It is nil if none is.
	batch  chan []reply
	cancel context.CancelFunc
}

type answer struct {
	rules.Answer
	// needed says that the judgement under way has asked, and used is the time of the last one that has.
	needed      bool
	used, again time.Time
	pause       time.Duration
}

type reply struct {
	question rules.Question
	metadata metav1.ObjectMeta
	err      error
}

func (q *questions) ask(question rules.Question) rules.Answer {
	a := q.known[question]
	if a == nil {
		if a = (&answer{Answer: rules.Answer{Pending: true}}); q.known == nil {
			q.known = map[rules.Question]*answer{}
		}
		if len(q.known) < maxQuestions {
			q.known[question] = a
		}
	}
	a.needed = true
	return a.Answer
}

// send follows a judgement. It asks what that has needed and is due, and returns when the next question will be.
func (q *questions) send(ctx context.Context, tasks *sync.WaitGroup, conn *member.Conn, now time.Time) (next time.Time) {
	var replies []reply
	for question, a := range q.known {
		needed := a.needed
		if a.needed = false; !needed {
			continue
		}
		if a.used = now; !now.Before(a.again) && len(replies) < batchQuestions {
			replies = append(replies, reply{question: question})
		} else if a.again.After(now) {
			next = earlier(next, a.again)
		}
	}
	maps.DeleteFunc(q.known, func(_ rules.Question, a *answer) bool { return now.Sub(a.used) > unusedLife })
	if len(replies) == 0 || q.batch != nil || conn == nil {
		return next
	}
	ctx, q.cancel = context.WithCancel(ctx)
	batch := make(chan []reply, 1)
	q.batch = batch
	tasks.Go(func() {
		var asking errgroup.Group
		asking.SetLimit(parallelQuestions)
		for i := range replies {
			asking.Go(func() error {
				replies[i].read(ctx, conn)
				return nil
			})
		}
		_ = asking.Wait() // each reply has its own error
		batch <- replies
	})
	return next
}

func (r *reply) read(ctx context.Context, conn *member.Conn) {
	ctx, cancel := context.WithTimeout(ctx, questionTimeout)
	defer cancel()
	request := member.Request{AsGateway: true, Budgeted: true, Accept: object.MetadataAccept, Resource: r.question.Resource, Namespace: r.question.Namespace, Name: r.question.Name}
	var whole metav1.PartialObjectMetadata
	r.err = conn.ReadJSON(ctx, request, maxAnswerBytes, &whole)
	// A Secret's annotations can repeat its values.
	if r.metadata.UID = whole.UID; metav1.GetControllerOf(&whole) != nil {
		r.metadata.OwnerReferences = []metav1.OwnerReference{*metav1.GetControllerOf(&whole)}
	}
}

// collect takes the replies that have come, and reports whether there were any. A failure leaves an earlier answer standing.
func (q *questions) collect(now time.Time) bool {
	if len(q.batch) == 0 {
		return false
	}
	for _, r := range <-q.batch {
		a := q.known[r.question]
		if a == nil {
			continue
		}
		a.pause = min(max(2*a.pause, firstPause), lastPause)
		// Without the answer a problem is another object's, so a member that is merely busy gets a few tries.
		a.Pending = a.Pending && !apierrors.IsForbidden(r.err) && a.pause < giveUpAt
		if r.err == nil {
			a.Answer, a.pause = rules.Answer{Metadata: r.metadata}, foundLife
		} else if apierrors.IsNotFound(r.err) {
			a.Answer = rules.Answer{Missing: true}
		}
		a.again = now.Add(a.pause)
	}
	q.stop()
	return true
}

func (q *questions) stop() {
	if q.batch != nil {
		q.cancel()
		q.batch = nil
	}
}
