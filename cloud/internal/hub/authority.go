package hub

import (
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"drayage.dev/drayage/internal/cluster"
	"drayage.dev/drayage/internal/pki"
)

// publishedCA loads the CA, which the first replica to start makes, and puts
// its public half where dray finds it.
func (h *Hub) publishedCA(ctx context.Context) (pki.CA, error) {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: h.Cluster.Namespace, Name: cluster.CASecret}}
	err := h.Cluster.Live.Get(ctx, client.ObjectKeyFromObject(secret), secret)
	if apierrors.IsNotFound(err) {
		err = h.createCA(ctx, secret)
	}
	if err != nil {
		return pki.CA{}, fmt.Errorf("loading the CA: %w", err)
	}
	cert, certErr := pki.ParseCert(secret.Data[corev1.TLSCertKey])
	key, keyErr := pki.ParseKey(secret.Data[corev1.TLSPrivateKeyKey])
	if err := errors.Join(certErr, keyErr); err != nil {
		return pki.CA{}, fmt.Errorf("the Secret %s/%s is damaged: %w; restore it from a backup, since joined nodes trust no other CA",
			secret.Namespace, secret.Name, err)
	}

	public := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: h.Cluster.Namespace, Name: cluster.HubConfigMap}}
	_, err = controllerutil.CreateOrUpdate(ctx, h.Cluster.Live, public, func() error {
		public.Data = map[string]string{cluster.CAKey: string(pki.EncodeCert(cert)), cluster.AddressesKey: strings.Join(h.Addresses, ",")}
		return nil
	})
	if err != nil {
		return pki.CA{}, fmt.Errorf("publishing the CA: %w", err)
	}
	return pki.CA{Cert: cert, Key: key}, nil
}

func (h *Hub) createCA(ctx context.Context, secret *corev1.Secret) error {
	ca, err := pki.NewCA()
	if err != nil {
		return err
	}
	key, err := pki.EncodeKey(ca.Key)
	if err != nil {
		return err
	}
	secret.Type = corev1.SecretTypeTLS
	secret.Data = map[string][]byte{corev1.TLSCertKey: pki.EncodeCert(ca.Cert), corev1.TLSPrivateKeyKey: key}
	if err := h.Cluster.Live.Create(ctx, secret); !apierrors.IsNotFound(err) {
		return err
	}
	// Only a cloudcore that runs outside the cluster lacks its namespace.
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: secret.Namespace}}
	if err := client.IgnoreAlreadyExists(h.Cluster.Live.Create(ctx, namespace)); err != nil {
		return fmt.Errorf("%w; run kubectl create namespace %s", err, namespace.Name)
	}
	return h.Cluster.Live.Create(ctx, secret)
}
