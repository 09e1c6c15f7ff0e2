package depot

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"drayage.dev/drayage/cloud/internal/pullsecret"
	"drayage.dev/drayage/internal/base/imageref"
	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/fault"
	"drayage.dev/drayage/internal/registry"
	"drayage.dev/drayage/internal/source"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/jobs"
	"drayage.dev/drayage/pkg/messages"
)

const (
	// grantLifetime is how long a login that the registry has revoked still serves a delivery that had begun.
	grantLifetime = 5 * time.Minute
	// grantTimeout bounds a registry that drips its answer.
	grantTimeout = 2 * time.Minute
	// freshSecrets is the age up to which a Secret is taken as it is for a new task.
	freshSecrets = 2 * time.Second
)

// Image is one of a delivery's.
type Image struct {
	Namespace, Task, Name string
	Secrets               []api.PullSecret
	Naming                jobs.Naming
}

// namer is who has named a registry's host, and so how far the depot goes to read it.
type namer int

const (
	byOperator namer = iota
	// byJoin is a device that had a token. It is read over HTTPS, with no login but the job's own for that very host.
	byJoin
	// byNode is one that may be stolen. It is read over HTTPS, with no login, and only at public addresses.
	byNode
)

// access is a task's request to read a name, with the logins that it may use.
type access struct {
	namespace, task string
	name            imageref.Ref
	logins          []pullsecret.Credential
	// round is the node's own ID for the task, where a retry should ask the registry anew.
	round string
	// ownLoginsOnly leaves out the credential providers.
	ownLoginsOnly bool
	namer         namer
}

// key has the task in it, so that the registry is asked for each delivery, and the logins, so that it is asked when they change.
func (a access) key() string {
	logins := sha256.Sum256(fmt.Appendf(nil, "%q", a.logins))
	return fmt.Sprintf("%q %q %q %#v %x %t %d", a.namespace, a.task, a.round, a.name, logins, a.ownLoginsOnly, a.namer)
}

// grant records that the registry has allowed an access.
type grant struct {
	root ocispec.Descriptor
	// login is the one that it accepted; nil for none.
	login *messages.Credential
}

func (d *Depot) accessFor(ctx context.Context, image Image, secretsAfter time.Time) (access, error) {
	name, err := imageref.Parse(image.Name)
	if err != nil {
		return access{}, refuse(reason.InvalidImage, "the image's name cannot be read", "write it as in a Pod")
	}
	covering := slices.DeleteFunc(slices.Clone(d.config.Registries), func(p pullsecret.Pattern) bool { return !p.Covers(name.Repository()) })
	if d.config.Registries != nil && len(covering) == 0 {
		return access{}, refuse(reason.DepotUnavailable, "the hub's depot may not read "+name.Repository(), "add it to cloudcore's --depot-registries")
	}
	keyring, err := d.tasks.Logins(ctx, image.Namespace, image.Secrets, secretsAfter)
	if err != nil {
		return access{}, comeBack("the hub cannot read the job's pull secrets yet")
	}
	a := access{namespace: image.Namespace, task: image.Task, name: name, logins: keyring.Lookup(name.Repository())}
	if image.Naming == jobs.ByJob {
		return a, nil
	}
	// A stolen node must not send the depot into the cluster's network, send a login to a host of its own, or read other private images.
	a.logins, a.ownLoginsOnly = keyring.ByHost().Lookup(name.Repository()), true
	named := len(a.logins) > 0 || registry.HasOwnSettings(name.Registry, d.config.HostsDirs) ||
		slices.ContainsFunc(covering, func(p pullsecret.Pattern) bool { return !p.HasWildcard() })
	switch bySearch := image.Naming == jobs.BySearch; {
	case bySearch && named:
	case bySearch && d.tasks.JoinedWith(name.Registry), d.tasks.JoinedWith(name.Repository()):
		a.namer = byJoin
	default:
		a.logins, a.namer = nil, byNode
	}
	return a, nil
}

// Resolve asks the registry for an image's digest. With known set, one that has not moved costs only a HEAD.
// Its errors are fit for a job's author.
func (d *Depot) Resolve(ctx context.Context, image Image, known string) (string, error) {
	// The hub follows the Secrets of a task that has begun.
	var secretsAfter time.Time
	if known == "" {
		secretsAfter = time.Now().Add(-freshSecrets)
	}
	a, err := d.accessFor(ctx, image, secretsAfter)
	if err != nil {
		return "", err
	}
	g, err := d.ask(ctx, a, ocispec.Descriptor{Digest: digest.Digest(known)})
	if err != nil {
		if ctx.Err() == nil && d.warnings.Allow() {
			d.log.Info("the depot cannot resolve an image, and leaves that to the nodes", "image", image.Name, "error", err)
		}
		return "", refusalFor(err, a.name.Registry)
	}
	return g.root.Digest.String(), nil
}

// granted asks the registry unless it has lately answered the same access.
func (d *Depot) granted(ctx context.Context, a access) (grant, error) {
	return d.grants.get(ctx, a.key(), func() (grant, error) {
		return d.ask(d.life, a, d.documents.root(a.name))
	})
}

// ask tries the delivery's logins and then the providers', or none if there are none, as the kubelet does.
func (d *Depot) ask(ctx context.Context, a access, known ocispec.Descriptor) (g grant, err error) {
	d.reach.begin(a.name.Registry)
	defer func(caller context.Context) {
		if caller.Err() == nil {
			d.reach.end(a.name.Registry, err)
		}
	}(ctx)
	ctx, cancel := context.WithTimeoutCause(ctx, grantTimeout, fault.Pull(reason.RegistryUnreachable, "the registry takes too long"))
	defer cancel()
	try := func(logins ...*messages.Credential) (refused bool) {
		for _, login := range logins {
			g.login = login
			g.root, err = askHosts(ctx, d, a, login, false, func(s source.Source) (ocispec.Descriptor, error) { return s.Resolve(ctx, a.name, known) })
			// Some registries hide a repository from a login that may not read it.
			if !fault.IsAny(err, reason.Unauthorized, reason.ImageNotFound) {
				return false
			}
		}
		return true
	}
	if try(messagesOf(a.logins)...) {
		provided := d.providedLogins(ctx, a)
		if len(provided)+len(a.logins) == 0 {
			try(nil)
		}
		if try(messagesOf(provided)...) && len(provided) > 0 && fault.Is(err, reason.Unauthorized) {
			// A token may have expired sooner than its plugin said.
			d.config.Providers.Forget(a.name)
			try(messagesOf(d.providedLogins(ctx, a))...)
		}
	}
	if err == nil && g.root.Data != nil {
		d.documents.put(a.name.At(g.root.Digest), g.root.Data)
	}
	g.root.Data = nil
	// Access to a tag is access to its digest.
	if err == nil && g.root.Size > 0 {
		a.name, a.round = a.name.At(g.root.Digest), ""
		d.grants.put(a.key(), g)
	}
	return g, err
}

func (d *Depot) providedLogins(ctx context.Context, a access) []pullsecret.Credential {
	if d.config.Providers == nil || a.ownLoginsOnly {
		return nil
	}
	return d.config.Providers.Logins(ctx, a.namespace, a.name)
}

func messagesOf(logins []pullsecret.Credential) (all []*messages.Credential) {
	for _, login := range logins {
		all = append(all, login.Message())
	}
	return all
}

func (d *Depot) hosts(ctx context.Context, a access, login *messages.Credential) ([]source.Source, error) {
	return d.clients[a.namer].Sources(ctx, source.Request{Name: a.name, Login: login, HostsDirs: d.config.HostsDirs})
}

// askHosts asks a registry's hosts in turn. With suspect, the usual first is asked last.
func askHosts[T any](ctx context.Context, d *Depot, a access, login *messages.Credential, suspect bool, ask func(source.Source) (T, error)) (none T, _ error) {
	hosts, err := d.hosts(ctx, a, login)
	if err != nil {
		return none, err
	}
	var policy source.Policy
	if suspect {
		policy.Suspects = []string{hosts[0].Info().Name}
	}
	answer, err := source.First(ctx, hosts, policy, ask)
	if a.namer != byOperator && fault.Is(err, reason.DepotUnavailable) {
		how := map[namer]string{byJoin: "over HTTPS", byNode: "over HTTPS at a public address"}[a.namer]
		err = refuse(reason.DepotUnavailable, "only a node has named "+a.name.Repository()+", and the hub's depot cannot reach it "+how, "write the name with its registry")
	}
	return answer, err
}
