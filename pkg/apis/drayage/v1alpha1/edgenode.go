package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// The conditions of an EdgeNode.
const (
	// ConditionConnected is true while the node has a link to a hub.
	ConditionConnected = "Connected"
	// ConditionRuntimeReady is true if the container runtime answered when
	// the node last said.
	ConditionRuntimeReady = "RuntimeReady"
	// ConditionStaging is true if the node's transfers resume from the byte,
	// and false if it makes plain CRI pulls.
	ConditionStaging = "Staging"
	// ConditionCloned is there, and true, while several devices use the node's key.
	ConditionCloned = "Cloned"
	// ConditionPolicyEnforced is there while a NodePolicy limits the node's link or keeps it to the hub,
	// and false if the node cannot keep to it and so pulls nothing.
	ConditionPolicyEnforced = "PolicyEnforced"
	// ConditionSupported is there, and false, while the node's edgecore is too old for the hub.
	ConditionSupported = "Supported"
	// ConditionHeld is there, and true, while a NodePolicy holds a task back.
	ConditionHeld = "Held"
)

// SiteLabel names the site of a node. The nodes of a site have one link between them.
const SiteLabel = "drayage.dev/site"

// Usage counts a node's bytes to and from registries and the hub's depot.
type Usage struct {
	// Month, such as 2030-01.
	Month string `json:"month"`

	// Bytes so far in that month.
	Bytes int64 `json:"bytes"`
}

// EdgeNodeSpec is set at enrolment.
type EdgeNodeSpec struct {
	// PublicKey is the device's key, in PKIX form and base64. The name belongs
	// to this key until the EdgeNode is deleted.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=2048
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="the key cannot change; delete the EdgeNode and join again"
	PublicKey string `json:"publicKey"`

	// Registries are where the device's Podman looked for short names when it joined: hosts, and the repositories
	// of aliases that have another name. The depot may read these at private addresses. The node cannot change them.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=200
	// +kubebuilder:validation:items:MaxLength=512
	Registries []string `json:"registries,omitempty"`
}

// Connection identifies one link between a node and a hub.
type Connection struct {
	// Hub is the cloudcore process at the other end, as its Lease names it.
	Hub string `json:"hub"`

	// Sequence rises with each connection of this node. The highest one counts.
	Sequence int64 `json:"sequence"`

	// Address is where the hub saw the connection come from.
	// +optional
	Address string `json:"address,omitempty"`

	// Run names the start of edgecore that made the connection.
	// +optional
	Run string `json:"run,omitempty"`
}

// Takeovers counts how often a running edgecore has claimed the node back from
// another. It is cleared after 15 minutes without one.
type Takeovers struct {
	// Count of them.
	Count int32 `json:"count"`

	// LastTime is that of the latest.
	LastTime metav1.Time `json:"lastTime"`
}

// Runtime describes a node's container runtime.
type Runtime struct {
	// Name, such as containerd.
	// +optional
	Name string `json:"name,omitempty"`

	// Version as the runtime gives it.
	// +optional
	Version string `json:"version,omitempty"`

	// SandboxImage is the pause image, from which it starts each Pod.
	// +optional
	SandboxImage string `json:"sandboxImage,omitempty"`

	// RunsPods means that the device has a kubelet, whether or not that has a Node.
	// +optional
	RunsPods bool `json:"runsPods,omitempty"`
}

// Disk describes the filesystem that holds the runtime's images. A node sends
// it again when use has moved by a percentage point.
type Disk struct {
	// UsedBytes is the space in use.
	UsedBytes int64 `json:"usedBytes"`

	// AvailableBytes is the space that is free for use.
	AvailableBytes int64 `json:"availableBytes"`

	// UsedPercent is the share in use, as df counts it.
	UsedPercent int32 `json:"usedPercent"`

	// MaxUsedPercent is the ceiling above which the node does not pull.
	MaxUsedPercent int32 `json:"maxUsedPercent"`
}

// EdgeNodeStatus is what the node last said of itself.
type EdgeNodeStatus struct {
	// Conditions holds Connected, RuntimeReady, Staging, Cloned, PolicyEnforced, Supported and Held.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// Connection is the node's latest connection, open or not.
	// +optional
	Connection Connection `json:"connection,omitzero"`

	// Takeovers are the sign of a cloned device.
	// +optional
	Takeovers Takeovers `json:"takeovers,omitzero"`

	// CAHash is the SHA-256 of the CA that the node trusts.
	// +optional
	CAHash string `json:"caHash,omitempty"`

	// Version of edgecore.
	// +optional
	Version string `json:"version,omitempty"`

	// Protocol is the version of the link's protocol that edgecore speaks.
	// +optional
	Protocol int64 `json:"protocol,omitempty"`

	// Platform is the device's operating system and architecture.
	// +optional
	Platform string `json:"platform,omitempty"`

	// Runtime is the node's container runtime.
	// +optional
	Runtime Runtime `json:"runtime,omitzero"`

	// Disk is the filesystem that holds the runtime's images.
	// +optional
	Disk Disk `json:"disk,omitzero"`

	// Policy is the strictest of the NodePolicies that selected the node when it
	// was last connected.
	// +optional
	Policy *EffectivePolicy `json:"policy,omitempty"`

	// Usage is there while the node has a monthly allowance.
	// +optional
	Usage Usage `json:"usage,omitzero"`

	// PeerAddresses are where the node listens for the others of its site.
	// +listType=atomic
	// +optional
	PeerAddresses []string `json:"peerAddresses,omitempty"`

	// NotSharing says why a node that has a site does not listen for the others, unless a policy has turned that off.
	// +optional
	NotSharing string `json:"notSharing,omitempty"`

	// UnreachablePeers are some nodes of its site that did not answer when it last tried.
	// +listType=atomic
	// +optional
	UnreachablePeers []string `json:"unreachablePeers,omitempty"`

	// JoinFlags are those that the device was joined with, but for the hub, the token, the name and the labels.
	// A pinned key stands there as a file that is named after it.
	// +listType=atomic
	// +optional
	JoinFlags []string `json:"joinFlags,omitempty"`
}

// EdgeNode is a joined device. Deleting it drops the device's connection and
// frees the name.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:scope=Cluster,categories=drayage
// +kubebuilder:printcolumn:name=Connected,type=string,JSONPath=`.status.conditions[?(@.type=="Connected")].status`
// +kubebuilder:printcolumn:name=Runtime,type=string,JSONPath=`.status.runtime.name`
// +kubebuilder:printcolumn:name=Staging,type=string,JSONPath=`.status.conditions[?(@.type=="Staging")].status`
// +kubebuilder:printcolumn:name=Disk%,type=integer,JSONPath=`.status.disk.usedPercent`
// +kubebuilder:printcolumn:name=Version,type=string,JSONPath=`.status.version`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=Platform,type=string,JSONPath=`.status.platform`,priority=1
// +kubebuilder:printcolumn:name=Address,type=string,JSONPath=`.status.connection.address`,priority=1
type EdgeNode struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec EdgeNodeSpec `json:"spec"`
	// +optional
	Status EdgeNodeStatus `json:"status,omitzero"`
}

// EdgeNodeList is a list of EdgeNode.
//
// +kubebuilder:object:root=true
type EdgeNodeList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []EdgeNode `json:"items"`
}
