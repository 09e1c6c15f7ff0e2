// Package pki makes and checks the keys of the link. A node trusts one CA
// under a fixed server name; a hub trusts the key that an EdgeNode pins.
// Neither check reads a clock, so neither a flat battery nor a year in a
// warehouse locks a node out.
package pki

import (
	"bytes"
	"crypto"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"time"

	"drayage.dev/drayage/pkg/messages"
)

// ErrWrongCA means that the server has no certificate from the trusted CA.
var ErrWrongCA = errors.New("its certificate is not from the expected CA")

// NewKey makes a private key.
func NewKey() ed25519.PrivateKey {
	_, key, _ := ed25519.GenerateKey(nil) // The system's randomness never fails.
	return key
}

// EncodeKey writes a private key as PEM.
func EncodeKey(key crypto.Signer) ([]byte, error) {
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), err
}

// ParseKey reads what EncodeKey wrote.
func ParseKey(data []byte) (crypto.Signer, error) {
	block, _ := pem.Decode(data)
	if block == nil {
		return nil, errors.New("no PEM key found")
	}
	key, err := x509.ParsePKCS8PrivateKey(block.Bytes)
	if err != nil {
		return nil, err
	}
	signer, ok := key.(crypto.Signer)
	if !ok {
		return nil, fmt.Errorf("a %T cannot sign", key)
	}
	return signer, nil
}

// EncodeCert writes a certificate as PEM.
func EncodeCert(cert *x509.Certificate) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Raw})
}

// ParseCert reads what EncodeCert wrote.
func ParseCert(data []byte) (*x509.Certificate, error) {
	block, _ := pem.Decode(data)
	if block == nil {
		return nil, errors.New("no PEM certificate found")
	}
	return x509.ParseCertificate(block.Bytes)
}

// Hash is the hex SHA-256 of a certificate, as a join token carries it.
func Hash(cert *x509.Certificate) string {
	sum := sha256.Sum256(cert.Raw)
	return hex.EncodeToString(sum[:])
}

// ServerConfig is a hub's side of the link. It asks clients to prove that they
// hold a key; which keys count is for the hub to decide.
func ServerConfig(current func() *tls.Certificate) *tls.Config {
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		GetCertificate:         func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return current(), nil },
		ClientAuth:             tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
	}
}

// ClientConfig presents a node's key, and accepts only a hub under the CA with
// the hash that caHash gives, or under a successor of it. The hub sends that CA
// along, so the hash is all a node keeps.
func ClientConfig(key crypto.Signer, caHash func() string) (*tls.Config, error) {
	return nodeConfig(key, func(chain []*x509.Certificate) error { return verifyHub(chain, caHash()) })
}

// PeerConfig presents a node's key to another node, and accepts only the one
// with the given public key. With none it serves, and which keys count is for the node to decide.
func PeerConfig(key crypto.Signer, peer []byte) (*tls.Config, error) {
	return nodeConfig(key, func(chain []*x509.Certificate) error {
		if peer != nil && !bytes.Equal(chain[0].RawSubjectPublicKeyInfo, peer) {
			return errors.New("another key answers at the peer's address")
		}
		return nil
	})
}

func nodeConfig(key crypto.Signer, verify func(chain []*x509.Certificate) error) (*tls.Config, error) {
	cert := template("edgecore")
	signed, err := sign(cert, key.Public(), CA{Cert: cert, Key: key})
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		ServerName:             messages.ServerName,
		Certificates:           []tls.Certificate{{Certificate: [][]byte{signed.Raw}, PrivateKey: key}},
		ClientAuth:             tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
		// The standard check reads the clock; VerifyConnection stands in for it.
		InsecureSkipVerify: true, //nolint:gosec // See above.
		VerifyConnection:   func(s tls.ConnectionState) error { return verify(s.PeerCertificates) },
	}, nil
}

func verifyHub(chain []*x509.Certificate, caHash string) error {
	roots, intermediates := x509.NewCertPool(), x509.NewCertPool()
	for _, cert := range chain[1:] {
		if Hash(cert) == caHash {
			roots.AddCert(cert)
		} else {
			intermediates.AddCert(cert)
		}
	}
	_, err := chain[0].Verify(x509.VerifyOptions{
		DNSName:       messages.ServerName,
		Roots:         roots,
		Intermediates: intermediates,
		CurrentTime:   chain[0].NotBefore,
	})
	if err != nil {
		return ErrWrongCA
	}
	return nil
}

// template never expires: RFC 5280 sets the last second of 9999 aside for that.
func template(name string) *x509.Certificate {
	return &x509.Certificate{
		Subject:   pkix.Name{CommonName: name},
		NotBefore: time.Unix(0, 0),
		NotAfter:  time.Date(9999, time.December, 31, 23, 59, 59, 0, time.UTC),
		KeyUsage:  x509.KeyUsageDigitalSignature,
	}
}

func sign(cert *x509.Certificate, key crypto.PublicKey, issuer CA) (*x509.Certificate, error) {
	der, err := x509.CreateCertificate(rand.Reader, cert, issuer.Cert, key, issuer.Key)
	if err != nil {
		return nil, fmt.Errorf("signing the certificate of %s: %w", cert.Subject.CommonName, err)
	}
	return x509.ParseCertificate(der)
}
