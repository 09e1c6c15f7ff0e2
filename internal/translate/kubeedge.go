// Package translate gives the delivery that a job of a foreign kind asks for, or
// what is wrong with it. cloudcore runs by it, and dray lint checks by it.
package translate

import (
	"cmp"
	"errors"
	"strings"

	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	kubeedge "drayage.dev/drayage/pkg/apis/kubeedge/v1alpha1"
)

const earlyTimeoutSeconds = 360

// PrePull translates KubeEdge's job. early is for a schema with the first v1alpha1's default timeout.
func PrePull(job *kubeedge.ImagePrePullJob, early bool) (api.ImageDeliverySpec, error) {
	t := job.Spec.ImagePrePullTemplate
	spec := api.ImageDeliverySpec{
		Work: api.Work{
			Images:         t.Images,
			Checks:         t.CheckItems,
			Retries:        new(t.RetryTimes),
			TimeoutSeconds: cmp.Or(t.TimeoutSeconds, t.TimeoutSecondsOnEachNode),
		},
		NodeNames:        t.NodeNames,
		NodeSelector:     t.LabelSelector,
		Selection:        api.SelectOnce,
		Parallelism:      new(max(t.Concurrency, 1)),
		FailureTolerance: t.FailureTolerate,
	}
	if early {
		spec.TimeoutSeconds = cmp.Or(spec.TimeoutSeconds, earlyTimeoutSeconds)
	}
	if len(t.Images) == 0 {
		return spec, errors.New("spec.imagePrePullTemplate.images is empty; list at least one image there")
	}
	if (len(t.NodeNames) > 0) == (t.LabelSelector != nil) {
		return spec, errors.New("set exactly one of nodeNames and labelSelector in spec.imagePrePullTemplate")
	}
	if t.ImageSecrets != "" {
		namespace, name, _ := strings.Cut(t.ImageSecrets, "/")
		if namespace == "" || name == "" {
			return spec, errors.New("imageSecrets must name one Secret as namespace/name, such as default/registry-login")
		}
		spec.PullSecrets = []api.PullSecret{{Namespace: namespace, Name: name}}
	}
	return spec, nil
}
