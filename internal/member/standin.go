package member

import "k8s.io/apiserver/pkg/authentication/user"

// StandsInFor reports whether Do sends a caller's requests as the stored credential, so that the member never learns who
// the caller is. Unlike ActsAsStored, it is false for an administrator whose name and groups the member or its agent is told.
func (c *Conn) StandsInFor(caller user.Info) bool { return c.sendsAsStored(caller) }
