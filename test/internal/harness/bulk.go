package harness

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
)

// BulkyTasks gives the nodes with these labels n tasks of about 0.9 MiB each, in logins.
func (c *Cluster) BulkyTasks(t T, namespace string, labels map[string]string, n int) {
	spec := api.ImageDeliverySpec{NodeSelector: &metav1.LabelSelector{MatchLabels: labels}}
	spec.PullSecrets = []api.PullSecret{{Name: "bulky"}}
	var logins []string
	for i := range 60 {
		spec.Images = append(spec.Images, api.Image(fmt.Sprintf("%s/team-%02d/app:1", RegistryName, i)))
		logins = append(logins, fmt.Sprintf(`"%s/team-%02d":{"username":"u%[2]d","password":%q}`, RegistryName, i, strings.Repeat("p", 15*KiB)))
	}
	Must(t, c.Client.Create(t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "bulky"},
		StringData: map[string]string{corev1.DockerConfigJsonKey: `{"auths":{` + strings.Join(logins, ",") + "}}"},
	}))
	for i := range n {
		Must(t, c.Client.Create(t.Context(), &api.ImageDelivery{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: fmt.Sprint("bulky-", i)}, Spec: spec}))
	}
}
