package workload

import "k8s.io/apimachinery/pkg/runtime/schema"

const (
	kruiseGroup = "apps.kruise.io"
	sidecarSet  = "SidecarSet"
)

// kind is a kind of workload. Kruise's have no version here, since their CRDs say.
type kind struct {
	name     string
	resource schema.GroupVersionResource
	// path leads to the Pod's spec.
	path []string
}

func kinds() []kind {
	template := []string{"spec", "template", "spec"}
	of := func(group, version, resource string) schema.GroupVersionResource {
		return schema.GroupVersionResource{Group: group, Version: version, Resource: resource}
	}
	return []kind{
		{"Deployment", of("apps", "v1", "deployments"), template},
		{"StatefulSet", of("apps", "v1", "statefulsets"), template},
		{"DaemonSet", of("apps", "v1", "daemonsets"), template},
		{"ReplicaSet", of("apps", "v1", "replicasets"), template},
		{"ReplicationController", of("", "v1", "replicationcontrollers"), template},
		{"Job", of("batch", "v1", "jobs"), template},
		{"CronJob", of("batch", "v1", "cronjobs"), []string{"spec", "jobTemplate", "spec", "template", "spec"}},
		{"Pod", of("", "v1", "pods"), []string{"spec"}},
		{"PodTemplate", of("", "v1", "podtemplates"), []string{"template", "spec"}},
		{"CloneSet", of(kruiseGroup, "", "clonesets"), template},
		{"StatefulSet", of(kruiseGroup, "", "statefulsets"), template},
		{"DaemonSet", of(kruiseGroup, "", "daemonsets"), template},
		{"BroadcastJob", of(kruiseGroup, "", "broadcastjobs"), template},
		{sidecarSet, of(kruiseGroup, "", "sidecarsets"), []string{"spec"}},
	}
}
