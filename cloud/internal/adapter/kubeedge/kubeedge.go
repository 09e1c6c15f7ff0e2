// Package kubeedge translates KubeEdge's ImagePrePullJob.
package kubeedge

import (
	"time"

	"drayage.dev/drayage/cloud/internal/adapter"
	"drayage.dev/drayage/cloud/internal/kube"
	"drayage.dev/drayage/internal/translate"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	kubeedge "drayage.dev/drayage/pkg/apis/kubeedge/v1alpha1"
)

// Source describes ImagePrePullJob.
func Source() adapter.Source[*kubeedge.ImagePrePullJob] {
	return adapter.Source[*kubeedge.ImagePrePullJob]{
		CRD:       "imageprepulljobs.operations.kubeedge.io",
		Versions:  []string{"v1alpha1", "v1alpha2"},
		Finalizer: "kubeedge.io/imageprepulljob-controller",
		Under: func(s kube.Served) adapter.Kind[*kubeedge.ImagePrePullJob] {
			return Kind{early: s.Field("status.status.nodeName") != nil, nested: s.Field("status.status.nodeStatus") != nil, phases: s.Field("status.phase") != nil}
		},
	}
}

// Kind is ImagePrePullJob under a schema with some of the shapes that upstream
// has given it. Drayage's own has all three.
type Kind struct {
	// early is the first v1alpha1: lower-case states, and a default timeout.
	early bool
	// nested is the later v1alpha1.
	nested bool
	// phases is v1alpha2.
	phases bool
}

// New implements adapter.Kind.
func (Kind) New() *kubeedge.ImagePrePullJob { return &kubeedge.ImagePrePullJob{} }

// Spec implements adapter.Kind.
func (k Kind) Spec(job *kubeedge.ImagePrePullJob) (api.ImageDeliverySpec, error) {
	return translate.PrePull(job, k.early)
}

// Expiry implements adapter.Kind. An ImagePrePullJob stays until it is deleted.
func (Kind) Expiry(*kubeedge.ImagePrePullJob) time.Time { return time.Time{} }
