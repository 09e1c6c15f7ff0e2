// Package v1alpha2 is ImagePrePullJob under its second version's name. The
// schema is that of v1alpha1, which has the fields of both, so the API server
// needs no webhook to convert.
//
// +kubebuilder:object:generate=true
// +groupName=operations.kubeedge.io
package v1alpha2

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"drayage.dev/drayage/pkg/apis/kubeedge/v1alpha1"
)

// ImagePrePullJob pulls images onto edge nodes before they are needed.
//
// +kubebuilder:object:root=true
// +kubebuilder:storageversion
// +kubebuilder:subresource:status
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:printcolumn:name=State,type=string,JSONPath=`.status.state`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=Reason,type=string,JSONPath=`.status.reason`
type ImagePrePullJob struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec v1alpha1.ImagePrePullJobSpec `json:"spec"`
	// +optional
	Status v1alpha1.ImagePrePullJobStatus `json:"status,omitzero"`
}
