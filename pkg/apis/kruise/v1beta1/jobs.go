// Package v1beta1 is OpenKruise's jobs under their second version's name. The
// fields are those of v1alpha1.
//
// +kubebuilder:object:generate=true
// +groupName=apps.kruise.io
package v1beta1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"drayage.dev/drayage/pkg/apis/kruise/v1alpha1"
)

// ImagePullJob pulls one image onto nodes before it is needed.
//
// +kubebuilder:object:root=true
// +kubebuilder:storageversion
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=TOTAL,type=integer,JSONPath=`.status.desired`
// +kubebuilder:printcolumn:name=ACTIVE,type=integer,JSONPath=`.status.active`
// +kubebuilder:printcolumn:name=SUCCEED,type=integer,JSONPath=`.status.succeeded`
// +kubebuilder:printcolumn:name=FAILED,type=integer,JSONPath=`.status.failed`
// +kubebuilder:printcolumn:name=AGE,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=MESSAGE,type=string,JSONPath=`.status.message`
type ImagePullJob struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec v1alpha1.ImagePullJobSpec `json:"spec"`
	// +optional
	Status v1alpha1.ImagePullJobStatus `json:"status,omitzero"`
}

// ImageListPullJob pulls several images, each by an ImagePullJob of its own.
//
// +kubebuilder:object:root=true
// +kubebuilder:storageversion
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=TOTAL,type=integer,JSONPath=`.status.desired`
// +kubebuilder:printcolumn:name=SUCCEEDED,type=integer,JSONPath=`.status.succeeded`
// +kubebuilder:printcolumn:name=COMPLETED,type=integer,JSONPath=`.status.completed`
// +kubebuilder:printcolumn:name=AGE,type=date,JSONPath=`.metadata.creationTimestamp`
type ImageListPullJob struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec v1alpha1.ImageListPullJobSpec `json:"spec"`
	// +optional
	Status v1alpha1.ImageListPullJobStatus `json:"status,omitzero"`
}
