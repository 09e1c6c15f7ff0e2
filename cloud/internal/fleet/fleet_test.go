package fleet

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"drayage.dev/drayage/cloud/internal/kube/kubetest"
	"drayage.dev/drayage/internal/cluster"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
)

func TestNodeFollowsItsLabelsPoliciesAndSite(t *testing.T) {
	kubetest.Run(t, func(t *kubetest.Test) {
		f := New(t.Cluster(t.Server.Client("cloudcore", 1)))
		t.Start(f.Run)
		var changes atomic.Int64
		ctx, unsubscribe := context.WithCancel(t.Context())
		t.Must(f.Subscribe(ctx, func(Change) { changes.Add(1) }))
		for _, name := range []string{"b", "a"} {
			node := t.ConnectedNode(name, map[string]string{api.SiteLabel: "shop"})
			node.Status.PeerAddresses = []string{"192.0.2.1:1"}
			t.Must(t.Admin.Status().Update(t.Context(), node))
		}
		ship := map[string]string{"kind": "ship"}
		kubeNode := kubetest.Create(t, "", "a", &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: ship}})
		kubetest.Create(t, "", "all", &api.NodePolicy{Spec: api.NodePolicySpec{MaxBytesPerSecond: new(resource.MustParse("9k")), AllowedNamespaces: []string{"x", "y"}}})
		kubetest.Create(t, "", "ships", &api.NodePolicy{Spec: api.NodePolicySpec{
			NodeSelector: metav1.LabelSelector{MatchLabels: ship}, MaxBytesPerSecond: new(resource.MustParse("2k")), AllowedNamespaces: []string{"y", "z"},
		}})
		t.Pass(time.Second)
		a, site := f.Node("a"), f.Site("shop")
		if a.Policy.Message().GetBytesPerSecond() != 2000 || !slices.Equal(a.Namespaces, []string{"drayage-system", "y"}) || len(site) != 2 || site[0].Name != "a" {
			t.Errorf("a is %+v, at a site of %+v", a, site)
		}

		before := changes.Load()
		t.Must(t.Admin.Delete(t.Context(), kubeNode))
		t.Pass(time.Second)
		if f.Node("a").Policy != f.Node("b").Policy || changes.Load() != before+1 {
			t.Errorf("without its Node, a has %v after %d changes", f.Node("a").Policy.Shown(), changes.Load()-before)
		}
		unsubscribe()
		t.Must(t.Admin.Delete(t.Context(), &api.EdgeNode{ObjectMeta: metav1.ObjectMeta{Name: "b"}}))
		t.Pass(time.Second)
		if len(f.Nodes()) != 1 || len(f.Site("shop")) != 1 || changes.Load() != before+1 {
			t.Errorf("%v are left, after %d changes", f.Nodes(), changes.Load()-before)
		}
	})
}

func TestReplacedNodeIsNeverMissingUnlessNoDeviceFollows(t *testing.T) {
	kubetest.Run(t, func(t *kubetest.Test) {
		f := New(t.Cluster(t.Server.Client("cloudcore", 1)))
		t.Start(f.Run)
		t.Pass(time.Second)
		for _, name := range []string{"replaced", "removed"} {
			node := &api.EdgeNode{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{cluster.ReplacementAnnotation: "token"}}}
			t.Must(t.Admin.Delete(t.Context(), kubetest.Create(t, "", name, node)))
		}
		t.Pass(time.Second)
		during := len(f.Nodes())
		next := t.ConnectedNode("replaced", nil)
		t.Pass(replacementGap)
		if during != 2 || len(f.Nodes()) != 1 || f.Node("replaced").UID != next.UID {
			t.Errorf("it had %d nodes, and then %v", during, f.Nodes())
		}
	})
}

func TestARegistryCountsWhileANodeThatJoinedWithItIsLeft(t *testing.T) {
	kubetest.Run(t, func(t *kubetest.Test) {
		f := New(t.Cluster(t.Server.Client("cloudcore", 1)))
		t.Start(f.Run)
		var nodes []*api.EdgeNode
		for _, name := range []string{"a", "b"} {
			nodes = append(nodes, kubetest.Create(t, "", name, &api.EdgeNode{Spec: api.EdgeNodeSpec{Registries: []string{"shop.example"}}}))
		}
		nodes[0].Labels = map[string]string{"kind": "ship"}
		t.Must(t.Admin.Update(t.Context(), nodes[0]))
		for _, node := range nodes {
			if t.Pass(time.Second); !f.JoinedWith("shop.example") || f.JoinedWith("other.example") {
				t.Errorf("with %s left, it has %v", node.Name, f.registries)
			}
			t.Must(t.Admin.Delete(t.Context(), node))
		}
		if t.Pass(time.Second); f.JoinedWith("shop.example") {
			t.Error("it outlasts the nodes")
		}
	})
}
