package dray

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	kruise "drayage.dev/drayage/pkg/apis/kruise/v1alpha1"
	kubeedge "drayage.dev/drayage/pkg/apis/kubeedge/v1alpha1"
)

const deliveryKind = "ImageDelivery"

// jobKind is a kind that a JOB argument can name.
type jobKind struct {
	schema.GroupVersionKind
	plural string
}

func jobKinds() []jobKind {
	return []jobKind{
		{kubeedge.GroupVersion.WithKind("ImagePrePullJob"), "imageprepulljobs"},
		{kruise.GroupVersion.WithKind("ImagePullJob"), "imagepulljobs"},
		{api.GroupVersion.WithKind(deliveryKind), "imagedeliveries"},
	}
}

// parseJob reads NAME or KIND/NAME, with the kind as kubectl takes or prints it.
func parseJob(argument string) ([]jobKind, string, error) {
	kind, name, hasKind := strings.Cut(argument, "/")
	if !hasKind {
		return jobKinds(), argument, nil
	}
	resource, _, _ := strings.Cut(strings.ToLower(kind), ".")
	kinds := slices.DeleteFunc(jobKinds(), func(k jobKind) bool { return resource != strings.ToLower(k.Kind) && resource != k.plural })
	if len(kinds) == 0 {
		return nil, "", fmt.Errorf("%q is no kind of job; use imageprepulljob, imagepulljob or imagedelivery, and -n for a namespace", kind)
	}
	return kinds, name, nil
}

// findJob looks among the kinds that are installed and that the user may read.
func (s *session) findJob(ctx context.Context, argument, namespace string) (*unstructured.Unstructured, error) {
	kinds, name, err := parseJob(argument)
	if err != nil {
		return nil, err
	}
	var found []*unstructured.Unstructured
	var choices []string
	missing := fmt.Errorf("there is no job %q in the namespace %s or outside namespaces; check the name, or pass -n", argument, namespace)
	for _, kind := range kinds {
		job := &unstructured.Unstructured{}
		job.SetGroupVersionKind(kind.GroupVersionKind)
		switch err := s.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, job); {
		case err == nil:
			found, choices = append(found, job), append(choices, strings.ToLower(kind.Kind)+"/"+name)
		case apierrors.IsForbidden(err):
			missing = err
		case meta.IsNoMatchError(err) && kind.Kind != deliveryKind, apierrors.IsNotFound(err):
		default:
			return nil, err
		}
	}
	switch len(found) {
	case 0:
		return nil, missing
	case 1:
		return found[0], nil
	}
	return nil, fmt.Errorf("several jobs are named %s; say which: %s", name, strings.Join(choices, " or "))
}
