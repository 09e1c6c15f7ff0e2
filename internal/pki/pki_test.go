package pki

import (
	"crypto/tls"
	"errors"
	"net"
	"testing"
	"time"
)

func TestOnlyAHubUnderThePinnedCAIsTrustedWhateverTheClock(t *testing.T) {
	ours, err1 := NewCA()
	theirs, err2 := NewCA()
	hub, err3 := ours.ServerConfig()
	stranger, err4 := theirs.ServerConfig()
	impostor, err5 := theirs.ServerConfig()
	node, err6 := ClientConfig(NewKey(), Hash(ours.Cert))
	if err := errors.Join(err1, err2, err3, err4, err5, err6); err != nil {
		t.Fatal(err)
	}
	// The CA's certificate is public, so showing it proves nothing.
	impostor.Certificates[0].Certificate[1] = ours.Cert.Raw

	for _, year := range []int{1969, 2030, 12000} {
		node.Time = func() time.Time { return time.Date(year, time.January, 1, 0, 0, 0, 0, time.UTC) }
		for server, want := range map[*tls.Config]error{hub: nil, stranger: ErrWrongCA, impostor: ErrWrongCA} {
			if err := handshake(t, node, server); !errors.Is(err, want) {
				t.Errorf("in %d: have %v, want %v", year, err, want)
			}
		}
	}
}

func handshake(t *testing.T, client, server *tls.Config) error {
	near, far := net.Pipe()
	served := make(chan error)
	go func() { served <- tls.Server(far, server).HandshakeContext(t.Context()) }()
	err := tls.Client(near, client).HandshakeContext(t.Context())
	if err != nil {
		_ = near.Close()
	}
	return errors.Join(err, <-served)
}
