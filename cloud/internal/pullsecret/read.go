package pullsecret

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Grace is how long to wait before believing an UnusableError. A Secret that is
// applied along with its job may arrive second.
const Grace = 5 * time.Second

// UnusableError is a fault of the Secret itself.
type UnusableError struct {
	Secret client.ObjectKey
	Cause  string
	// Forbidden may pass: an API server that is starting forbids everything.
	Forbidden bool
}

func (e *UnusableError) Error() string {
	next := "make it with kubectl create secret docker-registry"
	if e.Forbidden {
		next = "let that role get it"
	}
	return fmt.Sprintf("cannot use the Secret %s: %s; %s", e.Secret, e.Cause, next)
}

// Read fetches one Secret by name. cloudcore neither lists nor watches them.
func Read(ctx context.Context, live client.Reader, key client.ObjectKey) (Keyring, error) {
	if len(validation.IsDNS1123Subdomain(key.Name))+len(validation.IsDNS1123Label(key.Namespace)) > 0 {
		return nil, &UnusableError{Secret: key, Cause: "that is not a valid name"}
	}
	var secret corev1.Secret
	switch err := live.Get(ctx, key, &secret); {
	case apierrors.IsNotFound(err):
		return nil, &UnusableError{Secret: key, Cause: "it does not exist"}
	case apierrors.IsForbidden(err):
		return nil, &UnusableError{Secret: key, Cause: "cloudcore's role may not read it", Forbidden: true}
	case err != nil:
		return nil, fmt.Errorf("reading the Secret %s: %w", key, err)
	}
	keyring, err := Parse(secret.Data)
	if err != nil {
		return nil, &UnusableError{Secret: key, Cause: err.Error()}
	}
	return keyring, nil
}
