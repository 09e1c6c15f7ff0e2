package assign

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"drayage.dev/drayage/cloud/internal/pullsecret"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/jobs"
)

func TestTaskHasFullNamesAndEachMatchingLoginOnce(t *testing.T) {
	keyring, err := pullsecret.Parse(map[string][]byte{".dockercfg": []byte(`{"a.example":{"password":"a"},"b.example":{"password":"b"}}`)})
	if err != nil {
		t.Fatal(err)
	}
	slice := &api.ImageDeliverySlice{}
	slice.Spec.Work.Images = []api.Image{"nginx", "a.example/till:1", "a.example/stock"}
	task := taskOf(slice, keyring)
	nginx, stock := task.GetImages()[0], task.GetImages()[2]
	if nginx.GetReference() != "docker.io/library/nginx:latest" || len(nginx.GetCredentials()) != 0 ||
		len(task.GetCredentials()) != 1 || task.GetCredentials()[stock.GetCredentials()[0]].GetPassword() != "a" {
		t.Errorf("the task is %v", task)
	}
}

// sliceWithNames has one image, and a node for each of some full names, which is named by its index.
func sliceWithNames(image api.Image, fullNames ...string) *api.ImageDeliverySlice {
	slice := &api.ImageDeliverySlice{Spec: api.ImageDeliverySliceSpec{Task: "t", Work: api.Work{Images: []api.Image{image}}}}
	for i, name := range fullNames {
		slice.Spec.Nodes = append(slice.Spec.Nodes, api.Member{Name: strconv.Itoa(i), Admission: api.Admitted})
		slice.Status.Nodes = append(slice.Status.Nodes, api.NodeReport{Name: strconv.Itoa(i), Task: "t", Revision: 1, Images: []api.ImageReport{{FullName: name}}})
		if name != "" {
			slice.Spec.FullNames = []api.Content{{ImageName: api.ImageName{FullName: name}}}
		}
	}
	return slice
}

func TestANodesOwnFullNameOpensNoLoginAndNoOtherJobsImage(t *testing.T) {
	const inShop = "a.example/till:1"
	keyring, err := pullsecret.Parse(map[string][]byte{".dockercfg": []byte(`{"a.example":{"password":"a"},"docker.io":{"password":"hub"}}`)})
	if err != nil {
		t.Fatal(err)
	}
	slice, self := sliceWithNames("till:1", inShop, inShop, ""), jobs.Assignee{Name: "0"}
	task := Offer{task: &sharedTask{message: taskOf(slice, keyring)}, contents: indexSlice(slice).contentsFor(self)}.Message()
	if image := task.GetImages()[0]; image.GetReference() != inShop || len(image.GetCredentials()) > 0 || len(task.GetCredentials()) != 1 {
		t.Errorf("the task is %v", task)
	}

	other, a := sliceWithNames(inShop, ""), &Assigner{images: newImagesByNode()}
	other.Spec.Nodes[0].Name = "other"
	a.images.update(client.ObjectKey{Name: "short"}, slice)
	a.images.update(client.ObjectKey{Name: "full"}, other)
	shares, _ := a.images.shares(self, []jobs.Assignee{{Name: "other"}, {Name: "1"}, {Name: "2"}})
	if len(shares) != 1 || !slices.Equal(shares[inShop], []uint32{1}) || a.UsesRegistry(self, "a.example") {
		t.Errorf("it shares %v", shares)
	}
}

func TestKeptReleaseGetsLaterAsItsTagMovesAndAcrossAnEdit(t *testing.T) {
	key := func(created int64, moves int32) string {
		slice := &api.ImageDeliverySlice{Spec: api.ImageDeliverySliceSpec{Release: "1", Resolutions: []api.Resolution{{Revision: moves}}}}
		slice.CreationTimestamp.Time, slice.Spec.Work = time.Unix(created, 0), api.Work{Images: []api.Image{"till"}, Keep: true}
		return indexSlice(slice).own.release
	}
	if first, moved, edited := key(9, 9), key(9, 10), key(10, 1); first >= moved || moved >= edited {
		t.Errorf("the keys are %s, %s and %s", first, moved, edited)
	}
}

func TestIndexWakesOnlyTheNodesWhoseTasksChange(t *testing.T) {
	b, key := newAssignmentIndex(), client.ObjectKey{Name: "s"}
	slice := func(task string, x, y api.Admission) *api.ImageDeliverySlice {
		return &api.ImageDeliverySlice{Spec: api.ImageDeliverySliceSpec{Task: task, Nodes: []api.Member{{Name: "x", Admission: x}, {Name: "y", Admission: y}}}}
	}
	for i, step := range []struct {
		slice *api.ImageDeliverySlice
		woken []string
		yHas  int
	}{
		{slice("1", api.Admitted, api.Queued), []string{"x"}, 0},
		{slice("1", api.Admitted, api.Admitted), []string{"y"}, 1},
		{slice("1", api.Suspended, api.Admitted), []string{"x"}, 1},
		{slice("2", api.Suspended, api.Admitted), []string{"x", "y"}, 1},
		{nil, []string{"x", "y"}, 0},
	} {
		var woken []string
		for _, node := range b.update(key, step.slice) {
			woken = append(woken, node.Name)
		}
		slices.Sort(woken)
		if has := len(b.of(jobs.Assignee{Name: "y"})); !slices.Equal(woken, step.woken) || has != step.yHas {
			t.Errorf("step %d woke %v, and y has %d tasks", i, woken, has)
		}
	}
	if len(b.byNode)+len(b.bySlice) != 0 {
		t.Errorf("the index keeps %+v", b)
	}
}
