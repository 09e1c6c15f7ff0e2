package cluster

import (
	"crypto/subtle"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"drayage.dev/drayage/internal/token"
)

const (
	tokenType    = "drayage.dev/join-token" //nolint:gosec // A type, not a credential.
	tokenHashKey = "sha256"
	tokenTTLKey  = "ttl"
)

// TokenSecretName names the Secret that records a token.
func TokenSecretName(t token.Token) string { return "drayage-token-" + t.ID }

// TokenSecret records a token. It holds a lifetime, not a date, so the clock
// of whoever makes the token plays no part.
func TokenSecret(namespace string, t token.Token, ttl time.Duration) *corev1.Secret {
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: TokenSecretName(t)},
		Type:       tokenType,
		Data:       map[string][]byte{tokenHashKey: []byte(t.SecretHash()), tokenTTLKey: []byte(ttl.String())},
	}
}

// TokenExpiry reports whether the Secret records this token, and until when.
func TokenExpiry(secret *corev1.Secret, t token.Token) (expiry time.Time, genuine bool) {
	ttl, err := time.ParseDuration(string(secret.Data[tokenTTLKey]))
	matches := subtle.ConstantTimeCompare(secret.Data[tokenHashKey], []byte(t.SecretHash())) == 1
	return secret.CreationTimestamp.Add(ttl), err == nil && matches && secret.Type == tokenType
}
