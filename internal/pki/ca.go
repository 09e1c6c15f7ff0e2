package pki

import (
	"bytes"
	"crypto"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"slices"

	"drayage.dev/drayage/pkg/messages"
)

// MaxPredecessors bounds a CA's lineage, which every handshake carries at about
// 700 bytes for each.
const MaxPredecessors = 16

// CA signs the hubs' certificates.
type CA struct {
	Cert *x509.Certificate
	Key  crypto.Signer
	// Lineage holds two certificates for each predecessor, the latest first: the
	// one with which it vouched for its successor, and its own. A node that still
	// trusts one of them, however long it was away, follows these to Cert.
	Lineage []*x509.Certificate
}

// NewCA makes a CA.
func NewCA() (CA, error) {
	key := NewKey()
	// A name of its own spares a verifier from trying each CA of a lineage.
	cert := template("Drayage CA " + rand.Text()[:8])
	cert.IsCA, cert.BasicConstraintsValid, cert.KeyUsage = true, true, x509.KeyUsageCertSign
	signed, err := sign(cert, key.Public(), CA{Cert: cert, Key: key})
	return CA{Cert: signed, Key: key}, err
}

// HandOver makes next the successor of ca, whose key is needed no more.
func (ca CA) HandOver(next CA) (CA, error) {
	vouched := *next.Cert
	vouched.SerialNumber, vouched.SignatureAlgorithm = nil, x509.UnknownSignatureAlgorithm
	// Every CA before the first rotation has the same name, so the key's ID must tell them apart.
	vouched.AuthorityKeyId = ca.Cert.SubjectKeyId
	signed, err := sign(&vouched, next.Key.Public(), ca)
	next.Lineage = slices.Concat([]*x509.Certificate{signed, ca.Cert}, ca.Lineage, next.Lineage)
	return next, err
}

// Predecessors gives their hashes, the latest first.
func (ca CA) Predecessors() (hashes []string) {
	for i := 1; i < len(ca.Lineage); i += 2 {
		hashes = append(hashes, Hash(ca.Lineage[i]))
	}
	return hashes
}

// Serves reports whether nodes that trust the CAs with these hashes all reach this one.
func (ca CA) Serves(hashes ...string) bool {
	own := append(ca.Predecessors(), Hash(ca.Cert))
	return !slices.ContainsFunc(hashes, func(hash string) bool { return !slices.Contains(own, hash) })
}

// HubCertificate gives a hub a new key and certificate.
func (ca CA) HubCertificate() (*tls.Certificate, error) {
	key := NewKey()
	cert := template(messages.ServerName)
	cert.DNSNames = []string{messages.ServerName}
	cert.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	signed, err := sign(cert, key.Public(), ca)
	if err != nil {
		return nil, err
	}
	chain := [][]byte{signed.Raw, ca.Cert.Raw}
	for _, cert := range ca.Lineage {
		chain = append(chain, cert.Raw)
	}
	return &tls.Certificate{Certificate: chain, PrivateKey: key}, nil
}

// Encode writes the CA as PEM: its certificate and lineage, and its key.
func (ca CA) Encode() (certs, key []byte, err error) {
	certs = EncodeCert(ca.Cert)
	for _, cert := range ca.Lineage {
		certs = append(certs, EncodeCert(cert)...)
	}
	key, err = EncodeKey(ca.Key)
	return certs, key, err
}

// ParseCA reads what Encode wrote. One file with both parts may be given twice.
func ParseCA(certs, key []byte) (CA, error) {
	pair, err := tls.X509KeyPair(bytes.TrimPrefix(certs, []byte("\uFEFF")), key)
	if err != nil {
		return CA{}, err
	}
	all, err := x509.ParseCertificates(slices.Concat(pair.Certificate...))
	if err != nil {
		return CA{}, err
	}
	ca := CA{Cert: all[0], Key: pair.PrivateKey.(crypto.Signer), Lineage: all[1:]}
	hub, err := ca.HubCertificate()
	if err != nil {
		return CA{}, err
	}
	chain, err := x509.ParseCertificates(slices.Concat(hub.Certificate...))
	if err != nil || len(ca.Lineage)%2 != 0 ||
		slices.ContainsFunc(append(ca.Predecessors(), Hash(ca.Cert)), func(hash string) bool { return verifyHub(chain, hash) != nil }) {
		return CA{}, errors.New("its certificates are not a CA and its predecessors")
	}
	return ca, nil
}
