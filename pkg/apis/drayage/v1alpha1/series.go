package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Rollback marks a release that takes its series back to an earlier one.
type Rollback struct {
	// From is the key of the release that it withdraws. No node keeps that one as a previous release.
	// +kubebuilder:validation:MaxLength=320
	From string `json:"from"`

	// To is the key of the release that it brings back.
	// +kubebuilder:validation:MaxLength=320
	// +optional
	To string `json:"to,omitempty"`

	// Images are the delivery's own, each with the digest that it had in that release. No other is a success.
	// A tag is moved back only to a digest that the series' history has confirmed for it.
	// +kubebuilder:validation:MaxItems=256
	// +listType=atomic
	// +optional
	Images []ImageDigest `json:"images,omitempty"`

	// FullNames are what some nodes' Podman took the short names for, each with its own digest. Under any other, the one in images counts.
	// +kubebuilder:validation:MaxItems=100
	// +listType=atomic
	// +optional
	FullNames []ImageDigest `json:"fullNames,omitempty"`
}

// ImageDigest is an image and its content.
type ImageDigest struct {
	// Image as a spec names it.
	// +kubebuilder:validation:MaxLength=512
	Image string `json:"image"`

	// Digest is unset if it is not known, or differs from node to node.
	// +kubebuilder:validation:MaxLength=135
	// +optional
	Digest string `json:"digest,omitempty"`
}

// RecordedImage is an image of a ReleaseRecord.
type RecordedImage struct {
	ImageDigest `json:",inline"`

	// Confirmed means that a registry has given the depot this digest for the name.
	// +optional
	Confirmed bool `json:"confirmed,omitempty"`

	// IfNotPresent means that the spec listed it there, as it does a pause image.
	// +optional
	IfNotPresent bool `json:"ifNotPresent,omitempty"`
}

// ReleaseRecord is what it takes to deliver a release again once its delivery is gone.
type ReleaseRecord struct {
	// Key orders the releases. A newer one sorts later.
	Key string `json:"key"`

	// Series that it is a release of.
	Series string `json:"series"`

	// Delivery is the name of the one that has brought it.
	Delivery string `json:"delivery"`

	// Withdraws is, for a rollback, its rollback.from.
	// +optional
	Withdraws string `json:"withdraws,omitempty"`

	// Restores is its rollback.to.
	// +optional
	Restores string `json:"restores,omitempty"`

	// Images of the release.
	// +listType=atomic
	Images []RecordedImage `json:"images"`

	// FullNames are what some nodes' Podman has taken the short names for.
	// +listType=atomic
	// +optional
	FullNames []RecordedImage `json:"fullNames,omitempty"`

	// PullSecrets are as in its spec.
	// +listType=atomic
	// +optional
	PullSecrets []PullSecret `json:"pullSecrets,omitempty"`

	// RuntimeHandlers are as in its spec.
	// +listType=atomic
	// +optional
	RuntimeHandlers []RuntimeHandler `json:"runtimeHandlers,omitempty"`

	// AnyPlatform is as in its spec.
	// +optional
	AnyPlatform bool `json:"anyPlatform,omitempty"`
}

// ReleaseStatus places a delivery in its series.
type ReleaseStatus struct {
	// Images is a hash of the spec's.
	// +optional
	Images string `json:"images,omitempty"`

	// EditTime is when they last changed, if they have. That makes the delivery the newest release.
	// +optional
	EditTime *metav1.MicroTime `json:"editTime,omitempty"`

	// Current means that no newer release has taken this one's place on all of its nodes.
	// A current release has no TTL, and reaches each node that its selector matches later.
	// +optional
	Current bool `json:"current,omitempty"`

	// History has up to 10 releases of the series, the newest first, for dray series rollback.
	// A release enters it once it has reached a node beyond its canaries.
	// +listType=atomic
	// +optional
	History []ReleaseRecord `json:"history,omitempty"`
}
