package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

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

			// Layers wait at the registry until three are asked for at once.
			var mu sync.Mutex
			var open, most int
			three := make(chan struct{})
			w.registry.Use(func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
				for _, image := range images {
					if !image.IsLayer(r) {
						continue
					}
					mu.Lock()
					if open++; open == 3 && most < 3 {
						close(three)
					}
					most = max(most, open)
					mu.Unlock()
					select {
					case <-three:
					case <-r.Context().Done():
					}
					mu.Lock()
					open--
					mu.Unlock()
					break
				}
				next.ServeHTTP(rw, r)
			})

			w.Apply("%s", strings.Join(manifests[:8], "\n---\n")).Run(w)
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
			if mu.Lock(); most != 3 {
				t.Errorf("%d layers were in transit at once", most)
			}
			mu.Unlock()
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
