package imagelist

import (
	"fmt"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	kruise "drayage.dev/drayage/pkg/apis/kruise/v1alpha1"
)

func TestAListHasOneTo255ImagesEachOnce(t *testing.T) {
	many := make([]api.Image, 256)
	for i := range many {
		many[i] = api.Image(fmt.Sprint(i))
	}
	for _, tc := range []struct {
		images   []api.Image
		children int
	}{{nil, 0}, {[]api.Image{"a", "b", "a"}, 0}, {many, 0}, {many[1:], 255}} {
		children, err := childrenOf(&kruise.ImageListPullJob{Spec: kruise.ImageListPullJobSpec{Images: tc.images}})
		if len(children) != tc.children || (err == nil) != (tc.children > 0) {
			t.Errorf("%d images give %d children, %v", len(tc.images), len(children), err)
		}
	}
}

func TestStatusCountsImages(t *testing.T) {
	end := &metav1.Time{}
	for _, tc := range []struct {
		completion kruise.CompletionType
		child      kruise.ImagePullJobStatus
		want       string
	}{
		{"", kruise.ImagePullJobStatus{}, "active 0, completed 0, succeeded 0, failed 0, ended false"},
		{"", kruise.ImagePullJobStatus{Desired: 2, Active: 1, Failed: 1}, "active 1, completed 0, succeeded 0, failed 1, ended false"},
		{"", kruise.ImagePullJobStatus{Desired: 1, Failed: 1, CompletionTime: end}, "active 0, completed 1, succeeded 0, failed 1, ended true"},
		{"", kruise.ImagePullJobStatus{Message: "InvalidSpec: no", CompletionTime: end}, "active 0, completed 1, succeeded 0, failed 1, ended true"},
		{"Never", kruise.ImagePullJobStatus{Desired: 1, Succeeded: 1}, "active 0, completed 1, succeeded 1, failed 0, ended false"},
	} {
		list := &kruise.ImageListPullJob{}
		list.Spec.CompletionPolicy.Type = tc.completion
		s := statusOf(list, []kruise.ImagePullJob{{Status: tc.child}}, time.Unix(1, 0))
		have := fmt.Sprintf("active %d, completed %d, succeeded %d, failed %d, ended %t", s.Active, s.Completed, s.Succeeded, len(s.FailedImageStatuses), s.CompletionTime != nil)
		if have != tc.want {
			t.Errorf("%+v gives %s", tc, have)
		}
	}
}
