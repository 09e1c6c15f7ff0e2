package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	kubeedge "drayage.dev/drayage/pkg/apis/kubeedge/v1alpha1"
	"drayage.dev/drayage/test/internal/harness"
)

func TestTransferOfManyJobsIsBoundedAndSharesLayers(t *testing.T) {
	for _, discard := range []bool{false, true} {
		t.Run(fmt.Sprint("discard_unpacked_layers=", discard), func(t *testing.T) {
			w := newWorld(t)
			node := w.nodeWith("a", harness.RuntimeOptions{DiscardUnpackedLayers: discard})
			base := harness.Layer(w, "base", large)
			var images []harness.Image
			var manifests []string
			for i := range 9 {
				name := fmt.Sprint("app", i)
				image := harness.Build(w, base, harness.Layer(w, name+"a", small), harness.Layer(w, name+"b", small))
				images = append(images, w.registry.PushImage(name+":1", image))
				manifests = append(manifests, fmt.Sprintf(prePullManifest, w.name(name), fmt.Sprintf("images: [%q], nodeNames: [%s]", images[i].Ref, node.Name)))
			}

			var waiting atomic.Int64
			opened := make(chan struct{})
			w.registry.Use(func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
				if slices.ContainsFunc(images, func(image harness.Image) bool { return image.IsLayer(r) }) {
					waiting.Add(1)
					select {
					case <-opened:
					case <-r.Context().Done():
					}
				}
				next.ServeHTTP(rw, r)
			})
			w.Apply("%s", strings.Join(manifests[:8], "\n---\n")).Run(w)
			// The three that run have seven layers between them, and have had a second to ask for them.
			harness.Await(w, "three jobs to run and five to queue", func() error {
				var reasons string
				for i := range 8 {
					var object kubeedge.ImagePrePullJob
					w.must(job{w, "imageprepulljob", w.name(fmt.Sprint("app", i))}.read(&object))
					reasons += fmt.Sprint(object.Status.Status)
				}
				return harness.Unless(strings.Count(reasons, "prepulling 0 B of") == 3 && strings.Count(reasons, "prepulling Queued: waiting") == 5 &&
					waiting.Load() >= 3, "have %s", reasons)
			})
			if n := waiting.Load(); n != 3 {
				t.Errorf("%d layers are in transit at once", n)
			}
			close(opened)
			for i := range 8 {
				job{w, "imageprepulljob", w.name(fmt.Sprint("app", i))}.succeeds()
			}
			t.Log("a later image finds the shared layer unpacked, and perhaps its blob gone")
			node.Runtime.Collect()
			w.send("app8", images[8], node).succeeds()

			w.holds(node, images...)
			for _, image := range images {
				w.sent(image, 1)
			}
		})
	}
}

func TestTransferResumesWhenTheRuntimeDiscardsLayers(t *testing.T) {
	w := newWorld(t)
	node, image := w.nodeWith("a", harness.RuntimeOptions{DiscardUnpackedLayers: true}), w.registry.Push("till:1", small, layer)
	node.RegistryLink.ResetEvery(6 * harness.MiB)
	w.send("j", image, node).succeeds()
	node.Runtime.Collect()
	w.pull("again", "image: %q, imagePullPolicy: Always, selector: {names: [%s]}", image.Ref, node.Name).completes(1, 0)
	w.holds(node, image)
	w.sent(image, 1.1)
}
