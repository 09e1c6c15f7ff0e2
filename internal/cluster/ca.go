package cluster

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"drayage.dev/drayage/internal/pki"
)

// ReadCA reads the Secret CASecret.
func ReadCA(secret *corev1.Secret) (pki.CA, error) {
	ca, err := pki.ParseCA(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey])
	if err != nil {
		return ca, fmt.Errorf("the Secret %s/%s is damaged (%w); run dray ca restore with a backup, since joined nodes trust no other CA",
			secret.Namespace, secret.Name, err)
	}
	return ca, nil
}

// WriteCA fills it.
func WriteCA(secret *corev1.Secret, ca pki.CA) error {
	certs, key, err := ca.Encode()
	secret.Type, secret.Data = corev1.SecretTypeTLS, map[string][]byte{corev1.TLSCertKey: certs, corev1.TLSPrivateKeyKey: key}
	return err
}
