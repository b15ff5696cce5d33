package member

import (
	"strings"
	"unicode"
)

// Cause says in a few words why a member is down. Unlike the Message, any caller may see it.
func (h Health) Cause() string {
	// The message can quote a member, whose control characters would make the header invalid.
	message := strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, h.Message)
	switch h.Reason {
	case ReasonNotReachable: // the innermost error, without the addresses before it
		steps := strings.Split(message, ": ")
		return steps[len(steps)-1]
	case ReasonCredential:
		return "the gateway has no credential that it accepts"
	case ReasonOtherCluster:
		return "its address leads to another cluster"
	case ReasonDiscovery:
		return "its APIs or its UID cannot be read"
	case ReasonNotReady:
		return message
	}
	return "the gateway cannot use its entry"
}
