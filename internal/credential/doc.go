// Package credential keeps the record of a gateway's credentials, and decides whether one still counts.
//
// An authenticator proves who a caller is, and returns a Caller. Store.Admit then refuses it if it was revoked
// or has expired, notes its use, and ends its streams when that happens later. The Store also issues tokens,
// records certificates, and revokes both. The replicas share all of it through etcd.
//
// Revocations only ever grow. One that etcd loses is written again, by a running replica or from the data folder.
package credential
