package textfile

import (
	"io/fs"
	"maps"
	"os"
)

// Options say how a Watcher computes a value from files.
type Options[T any] struct {
	// Paths are the files that the user named. A pipe among them is read once, when the Watcher is
	// made, and keeps that content. Load may read other files too, but those must be regular files.
	Paths []string

	// Load computes the value, and reads every file that it needs through files. It is given the
	// current value, which is zero in the first call.
	Load func(files Files, current T) (T, error)

	// Confirmations returns how many more polls must find no change before next replaces current.
	// Nil means one.
	Confirmations func(current, next T) int

	// Equal reports whether two values count as the same, though their files differ. It keeps a file
	// that is rewritten all the time from delaying other changes. Nil means that they never do.
	Equal func(a, b T) bool
}

// A Watcher holds a value that is computed from files, and replaces it when they change. A new value
// waits until a later poll confirms it, because a half-written file can be valid and say something
// else. A Watcher is not safe for concurrent use.
//
// It polls by path. Notifications from the kernel follow an inode instead, so they miss a swapped link
// higher up in the path, a folder that is replaced or does not exist yet, and network file systems.
type Watcher[T any] struct {
	opts  Options[T]
	pipes Files

	current   result[T]
	next      *result[T] // nil unless a value waits for confirmation
	pollsLeft int        // until next becomes current
	files     Files      // what the latest call of Load has read
}

type result[T any] struct {
	value T
	err   error
}

// NewWatcher loads the first value, which needs no confirmation.
func NewWatcher[T any](opts Options[T]) *Watcher[T] {
	w := &Watcher[T]{opts: opts, pipes: Files{}}
	for _, path := range opts.Paths {
		if info, err := os.Stat(path); err == nil && info.Mode()&fs.ModeNamedPipe != 0 {
			pipe := &file{pipe: true}
			pipe.text, pipe.err = readBounded(path)
			w.pipes[path] = pipe
		}
	}
	w.current = w.load()
	return w
}

// Value returns both results of the call of Load that is in force.
func (w *Watcher[T]) Value() (T, error) { return w.current.value, w.current.err }

// Poll checks the files once, and reports whether it has replaced the value.
func (w *Watcher[T]) Poll() bool {
	if w.files.changed() {
		waiting := w.next
		w.next = new(w.load())
		if waiting == nil || w.opts.Equal == nil || !w.opts.Equal(waiting.value, w.next.value) {
			w.pollsLeft = 1
			if w.opts.Confirmations != nil {
				w.pollsLeft = w.opts.Confirmations(w.current.value, w.next.value)
			}
			return false
		}
	}
	if w.next == nil {
		return false
	}
	w.pollsLeft--
	if w.pollsLeft > 0 {
		return false
	}
	w.current, w.next = *w.next, nil
	return true
}

func (w *Watcher[T]) load() result[T] {
	w.files = maps.Clone(w.pipes)
	value, err := w.opts.Load(w.files, w.current.value)
	return result[T]{value, err}
}
