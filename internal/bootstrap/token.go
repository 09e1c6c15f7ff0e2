// Package bootstrap holds what a node joins with: its token, the hubs' addresses and its labels.
package bootstrap

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"regexp"
	"strings"
)

// Token lets a device enrol, and tells it which hub to trust. It is written
// as its three parts with dots between them.
type Token struct {
	// CAHash is the hex SHA-256 of the hub's CA certificate.
	CAHash string
	// ID names the token in the cluster. It is not secret.
	ID string
	// Secret is stored in the cluster only as its hash.
	Secret string
}

// tokenForm leaves the lengths out, since counted repeats compile to large programs, which each node would keep.
var tokenForm = regexp.MustCompile(`^([0-9a-f]+)\.([0-9a-f]+)\.([0-9a-f]+)$`)

// NewToken makes a token for the hub whose CA has the given hash.
func NewToken(caHash string) Token {
	return Token{CAHash: caHash, ID: randomHex(6), Secret: randomHex(16)}
}

// ParseToken reads a token. It ignores the spaces and line breaks that copying adds.
func ParseToken(s string) (Token, error) {
	s = strings.Join(strings.Fields(s), "")
	if parts := tokenForm.FindStringSubmatch(s); parts != nil && len(parts[1]) == 64 && len(parts[2]) == 12 && len(parts[3]) == 32 {
		return Token{CAHash: parts[1], ID: parts[2], Secret: parts[3]}, nil
	}
	if strings.Count(s, ".") == 3 {
		return Token{}, errors.New("the token has four parts, like one from keadm; get a Drayage token with dray gettoken")
	}
	return Token{}, errors.New("the token is malformed; copy the whole line that dray gettoken prints")
}

// Encode writes the token out, secret and all.
func (t Token) Encode() string { return t.CAHash + "." + t.ID + "." + t.Secret }

// SecretHash is what the cluster stores. The secret is random, so it needs no salt.
func (t Token) SecretHash() string {
	sum := sha256.Sum256([]byte(t.Secret))
	return hex.EncodeToString(sum[:])
}

func randomHex(n int) string {
	b := make([]byte, n)
	_, _ = rand.Read(b) // It never fails.
	return hex.EncodeToString(b)
}
