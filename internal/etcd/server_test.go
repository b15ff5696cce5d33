package etcd

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apiserver/pkg/storage/storagebackend"
)

func open(t *testing.T, dir string) (*Server, *clientv3.Client) {
	t.Helper()
	s, err := Start(t.Context(), dir)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	client, err := NewClient(storagebackend.TransportConfig{ServerList: []string{s.Endpoint()}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = client.Close() })
	return s, client
}

func TestDataSurvivesARestart(t *testing.T) {
	for name, folder := range map[string]string{"plain": "etcd", "long": strings.Repeat("x", 150), "odd": "a b#%?"} {
		t.Run(name, func(t *testing.T) {
			dir := filepath.Join(t.TempDir(), folder)
			s, client := open(t, dir)
			if len(s.etcd.Peers) != 0 || len(s.etcd.Clients) != 1 || s.etcd.Clients[0].Addr().Network() != "unix" {
				t.Fatalf("listeners: peers %v, clients %v; want one unix socket", s.etcd.Peers, s.etcd.Clients)
			}
			if c := s.etcd.Config(); c.UnsafeNoFsync || c.AutoCompactionRetention == "0" {
				t.Errorf("UnsafeNoFsync is %t and the retention %q; want fsync and compaction", c.UnsafeNoFsync, c.AutoCompactionRetention)
			}
			socket := strings.TrimPrefix(s.Endpoint(), "unix://")
			if info, err := os.Stat(filepath.Dir(socket)); err != nil || info.Mode().Perm() != 0o700 {
				t.Errorf("the folder of %s is not private: %v", socket, err)
			}
			// More writes than one snapshot covers, so that the restart reads a snapshot and the log.
			const writes = 250
			for range writes {
				if _, err := client.Put(t.Context(), "key", "value"); err != nil {
					t.Fatal(err)
				}
			}
			_ = client.Close()
			s.Close()
			<-s.Stopped()
			if _, err := os.Stat(socket); !errors.Is(err, fs.ErrNotExist) {
				t.Errorf("the socket is left over: %v", err)
			}

			_, client = open(t, dir)
			got, err := client.Get(t.Context(), "key")
			if err != nil || len(got.Kvs) != 1 || got.Kvs[0].Version != writes {
				t.Fatalf("after the restart: got %v, %v; want all %d writes", got, err, writes)
			}
		})
	}
}
