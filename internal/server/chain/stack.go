package chain

import "runtime"

// stackBytes is about what the filters and a request to a member need.
const stackBytes = 12 << 10

// growStack gives the goroutine a stack of 16 KiB. The runtime would get there by doubling, deep inside the
// filters, and adjusting all those frames each time took a quarter of a proxied request's handler.
// The argument must be false: only the size of the function's frame matters.
//
//go:noinline
func growStack(touch bool) {
	if touch {
		var frame [stackBytes]byte
		runtime.KeepAlive(&frame)
	}
}
