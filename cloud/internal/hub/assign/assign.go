// Package assign works out what each node is to be sent: its tasks with their
// logins, its policy and its site. It reads the cache, and knows no connection.
package assign

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"drayage.dev/drayage/cloud/internal/fleet"
	"drayage.dev/drayage/cloud/internal/kube"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/jobs"
	"drayage.dev/drayage/pkg/messages"
)

// Links are this hub's connections, by the node's name.
type Links interface {
	Connected(node string) bool
	// Wake has a connected node's session ask for its offers again.
	Wake(node string)
}

// Assigner is safe for any goroutine.
type Assigner struct {
	cluster *kube.Cluster
	fleet   *fleet.Fleet
	links   Links
	log     *slog.Logger

	index   *assignmentIndex
	images  *imagesByNode
	secrets *secretCache
	tasks   *taskCache
	// sites takes the names of the sites whose nodes may have news.
	sites kube.Loop
}

// New is empty until Watch.
func New(c *kube.Cluster, nodes *fleet.Fleet, links Links, log *slog.Logger) *Assigner {
	return &Assigner{
		cluster: c, fleet: nodes, links: links, log: log,
		index: newAssignmentIndex(), images: newImagesByNode(), secrets: newSecretCache(c.Live), tasks: newTaskCache(), sites: kube.NewLoop(),
	}
}

// Watch returns once the Assigner knows every slice and node, and keeps it current until ctx is done.
func (a *Assigner) Watch(ctx context.Context) error {
	context.AfterFunc(ctx, a.sites.Stop)
	return errors.Join(a.fleet.Subscribe(ctx, a.nodeChanged), kube.Watch(ctx, a.cluster, &api.ImageDeliverySlice{}, a.sliceChanged))
}

func (a *Assigner) sliceChanged(before, after *api.ImageDeliverySlice) {
	key := client.ObjectKeyFromObject(cmp.Or(after, before))
	// The images come first, so that no node has a task before it has its peers.
	sharing := a.images.update(key, after)
	for _, node := range a.index.update(key, after) {
		a.links.Wake(node.Name)
	}
	a.wakeSitesOf(sharing)
}

// OpenTask gives the slice from which a node has a task that lets it pull or estimate, or nil. It must not be changed.
func (a *Assigner) OpenTask(node jobs.Assignee, task string) *api.ImageDeliverySlice {
	for _, s := range a.index.of(node) {
		if s.taskOf(node) == task && s.nodes[node].Stage != messages.Task_STAGE_ENDED && !s.slice.Spec.Work.Prune && !s.slice.Spec.Work.Retire && a.fleet.Node(node.Name).Allows(s.slice.Namespace) {
			return s.slice
		}
	}
	return nil
}

// UsesRegistry reports whether one of the node's deliveries, open or finished, has an image of that registry.
func (a *Assigner) UsesRegistry(node jobs.Assignee, registry string) (uses bool) {
	a.images.mu.Lock()
	defer a.images.mu.Unlock()
	a.images.eachImage(node, func(image sharedImage) { uses = uses || strings.HasPrefix(image.inJob, registry+"/") })
	return uses
}

// JoinedWith is the fleet's.
func (a *Assigner) JoinedWith(registry string) bool { return a.fleet.JoinedWith(registry) }

// Run follows Secrets and sites until ctx is done.
func (a *Assigner) Run(ctx context.Context) {
	var sites sync.WaitGroup
	defer sites.Wait()
	sites.Go(func() { a.sites.Run(ctx, a.log, 1, a.wakeSite) })
	a.followSecrets(ctx)
}
