package pki

import (
	"bytes"
	"crypto/tls"
	"errors"
	"net"
	"testing"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestOnlyAHubUnderThePinnedCAIsTrustedWhateverTheClock(t *testing.T) {
	ours, theirs := must(NewCA()), must(NewCA())
	hub, stranger, impostor := must(ours.HubCertificate()), must(theirs.HubCertificate()), must(theirs.HubCertificate())
	// The CA's certificate is public, so showing it proves nothing.
	impostor.Certificate[1] = ours.Cert.Raw

	node := trusting(ours)
	for _, year := range []int{1969, 1970, 2030, 12000} {
		node.Time = func() time.Time { return time.Date(year, time.January, 1, 0, 0, 0, 0, time.UTC) }
		for server, want := range map[*tls.Certificate]error{hub: nil, stranger: ErrWrongCA, impostor: ErrWrongCA} {
			if err := handshake(t, node, server); !errors.Is(err, want) {
				t.Errorf("in %d: have %v, want %v", year, err, want)
			}
		}
	}
}

func TestEveryPredecessorLeadsToTheHubAndNoneLeadsBack(t *testing.T) {
	line := []CA{must(NewCA())}
	for i := range MaxPredecessors {
		line = append(line, must(line[i].HandOver(must(NewCA()))))
	}
	certs, key, err := line[MaxPredecessors].Encode()
	backup := append([]byte("\uFEFF"), bytes.ReplaceAll(append(must(certs, err), key...), []byte("\n"), []byte("\r\n"))...)
	latest := must(ParseCA(backup, backup))

	for i, old := range line[:MaxPredecessors] {
		if err := handshake(t, trusting(old), must(latest.HubCertificate())); err != nil {
			t.Errorf("a node that trusts CA %d is locked out: %v", i, err)
		}
		thief := must(old.HubCertificate())
		thief.Certificate = append(thief.Certificate, must(latest.HubCertificate()).Certificate[1:]...)
		if err := handshake(t, trusting(latest), thief); !errors.Is(err, ErrWrongCA) {
			t.Errorf("the key of CA %d still passes with a node that has moved on: %v", i, err)
		}
	}

	latest.Lineage = latest.Lineage[2:]
	certs, _, err = latest.Encode()
	if _, err := ParseCA(must(certs, err), key); err == nil {
		t.Error("a lineage with a gap passes for whole")
	}
}

func trusting(ca CA) *tls.Config {
	return must(ClientConfig(NewKey(), func() string { return Hash(ca.Cert) }))
}

func handshake(t *testing.T, client *tls.Config, hub *tls.Certificate) error {
	listener := must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	served := make(chan error)
	go func() {
		far := tls.Server(must(listener.Accept()), ServerConfig(func() *tls.Certificate { return hub }))
		served <- errors.Join(far.HandshakeContext(t.Context()), far.NetConn().Close(), listener.Close())
	}()
	near := tls.Client(must(new(net.Dialer).DialContext(t.Context(), "tcp", listener.Addr().String())), client)
	return errors.Join(near.HandshakeContext(t.Context()), <-served, near.NetConn().Close())
}
