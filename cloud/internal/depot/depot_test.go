package depot

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"drayage.dev/drayage/cloud/internal/credprovider"
	"drayage.dev/drayage/cloud/internal/pullsecret"
	"drayage.dev/drayage/internal/oci/ocitest"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/messages"
)

func imageOf(architecture string, layers ...ocitest.Layer) ocitest.Image {
	return ocitest.NewImage(ocispec.Platform{OS: "linux", Architecture: architecture}, layers...)
}

func TestManyNodesCostTheRegistryOneRequestForEachThing(t *testing.T) {
	w, layer := newWorld(t), ocitest.NewLayer("a", 300<<10)
	own, foreign := imageOf("amd64", layer), imageOf("arm64", ocitest.NewLayer("arm", 10))
	index := w.push("till:1", ocitest.NewIndex(foreign, own))
	resolved, err := w.depot.Resolve(t.Context(), Image{Namespace: "shop", Task: "job", Name: "a.example/till:1"}, "")
	w.must(err)
	w.push("till:1", imageOf("amd64", ocitest.NewLayer("moved", 10)))
	w.push("till:old", index)

	var nodes sync.WaitGroup
	for i := range 50 {
		node := fmt.Sprint("node-", i)
		spec := w.give(node, "a.example/till:1")
		spec.Task, spec.Resolutions = "job", []api.Resolution{{Digest: resolved}}
		nodes.Go(func() {
			w.serves(w.get(node, ""), index.Root.Data)
			w.serves(w.get(node, own.Root.Digest), own.Root.Data)
			w.serves(w.get(node, layer.Blob.Digest, "Range", fmt.Sprintf("bytes=%d-", i*1000)), layer.Blob.Data[i*1000:])
		})
	}
	nodes.Wait()
	if all := w.asked(""); all != 4 {
		t.Errorf("an index, a manifest, a config and a layer took the requests %v", w.requests)
	}
	for _, bad := range []string{"bytes=-5", "bytes=999999999-", "lines=1-"} {
		w.refuses(w.get("node-0", layer.Blob.Digest, "Range", bad), "PullFailed")
	}
}

func TestNodeReadsNothingOutsideItsOwnTask(t *testing.T) {
	w, secret := newWorld(t), ocitest.NewLayer("secret", 100)
	w.push("till:1", imageOf("amd64", ocitest.NewLayer("own", 100)))
	other := w.push("till:2", imageOf("amd64", secret))
	w.give("a", "a.example/till:1")
	w.give("b", "a.example/till:2")
	w.serves(w.get("b", secret.Blob.Digest), secret.Blob.Data)

	for _, blob := range []digest.Digest{secret.Blob.Digest, other.Root.Digest, "../../lock"} {
		w.refuses(w.get("a", blob), "HubBusy")
		w.refuses(w.get("a", blob, messages.ImageParam, "a.example/till:2"), "HubBusy")
		w.refuses(w.get("a", blob, messages.ImageParam, "a.example/till:2", messages.TaskParam, "b"), "HubBusy")
		w.serves(w.get("a", blob, messages.ImageParam, "a.example/till:2", messages.TaskParam, ""), nil)
	}
}

func TestANodesFullNameIsReadWhereItsHostIsNamedOrPublic(t *testing.T) {
	for _, c := range []struct {
		fullName, loginFor, settingsFor string
		registries                      []pullsecret.Pattern
		public                          bool
		reason                          string
	}{
		{"a.example/till:1", "a.example", "_default", nil, false, ""},
		{"a.example/open/till:1", "b.example", "_default", []pullsecret.Pattern{"a.example"}, false, ""},
		{"a.example/open/till:1", "b.example", "a.example", nil, false, ""},
		{"a.example/open/till:1", "b.example", "_default", nil, false, "DepotUnavailable"},
		{"a.example/till:1", "*.example", "_default", nil, false, "DepotUnavailable"},
		{"a.example/till:1", "*.example", "_default", []pullsecret.Pattern{"*.example"}, false, "DepotUnavailable"},
		{"a.example/open/till:1", "b.example", "_default", []pullsecret.Pattern{"*.example", "b.example"}, false, "DepotUnavailable"},
		{"a.example/payroll:1", "a.example", "a.example", nil, false, "DepotUnavailable"},

		{"a.example/open/till:1", "b.example", "_default", nil, true, ""},
		{"a.example/alias:1", "b.example", "_default", nil, true, ""},
		{"a.example/open/till:1", "b.example", "_default", []pullsecret.Pattern{"b.example"}, true, "DepotUnavailable"},
		{"a.example/till:1", "*.example", "_default", nil, true, "Unauthorized"},
		{"a.example/payroll:1", "a.example", "a.example", nil, true, "Unauthorized"},
	} {
		w, image := newWorld(t, func(config *Config) { config.Registries = c.registries }), imageOf("amd64", ocitest.NewLayer("a", 100))
		w.route(w.depot.config.HostsDirs[0], c.settingsFor, w.serveTLS(map[bool]string{true: publicHost, false: "127.0.0.1"}[c.public], w.registry))
		w.push(strings.TrimPrefix(c.fullName, "a.example/"), image)
		w.passwords["till"], w.passwords["payroll"] = "right", "right"
		spec := w.give("node", "till:1", "right")
		spec.Work.PullSecrets[0].Namespace, spec.FullNames = c.loginFor, []api.Content{{ImageName: api.ImageName{FullName: c.fullName}}}
		if reply := w.get("node", "", messages.ImageParam, c.fullName); c.reason == "" {
			w.serves(reply, image.Root.Data)
		} else if w.refuses(reply, c.reason); c.reason == "DepotUnavailable" && w.asked("") > 0 {
			t.Errorf("%+v: the registry was asked %v", c, w.requests)
		}
	}
}

func TestAPrivateAddressIsReadForTheRegistriesOfAJoin(t *testing.T) {
	for _, c := range []struct {
		fullName, joined, loginFor string
		plain                      bool
		reason                     string
	}{
		{"a.example/open/till:1", "a.example", "b.example", false, ""},
		{"a.example/alias:1", "a.example/alias", "b.example", false, ""},
		{"a.example/payroll:1", "a.example/payroll", "a.example", false, ""},
		{"a.example/till:1", "a.example", "*.example", false, "Unauthorized"},
		{"a.example/open/till:1", "a.example", "b.example", true, "DepotUnavailable"},
		{"a.example/open/till:1", "b.example", "b.example", false, "DepotUnavailable"},
		{"a.example/open/till:1", "a.example/alias", "b.example", false, "DepotUnavailable"},
		{"a.example/payroll:1", "a.example", "a.example", false, "DepotUnavailable"},
	} {
		w, image := newWorld(t), imageOf("amd64", ocitest.NewLayer("a", 100))
		if w.joined = []string{c.joined}; !c.plain {
			w.route(w.depot.config.HostsDirs[0], "_default", w.serveTLS("127.0.0.1", w.registry))
		}
		w.push(strings.TrimPrefix(c.fullName, "a.example/"), image)
		w.passwords["till"], w.passwords["payroll"] = "right", "right"
		spec := w.give("node", "till:1", "right")
		spec.Work.PullSecrets[0].Namespace, spec.FullNames = c.loginFor, []api.Content{{ImageName: api.ImageName{FullName: c.fullName}}}
		if reply := w.get("node", "", messages.ImageParam, c.fullName); c.reason == "" {
			w.serves(reply, image.Root.Data)
		} else if w.refuses(reply, c.reason); c.reason == "DepotUnavailable" && w.asked("") > 0 {
			t.Errorf("%+v: the registry was asked %v", c, w.requests)
		}
	}
}

func TestAnAliasGetsNoneOfTheCredentialsInHostsToml(t *testing.T) {
	w := newWorld(t)
	server := w.newServer(publicHost, func(out http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == "" && len(r.TLS.PeerCertificates) == 0 {
			out.WriteHeader(http.StatusForbidden)
			return
		}
		w.registry(out, r)
	})
	server.TLS = &tls.Config{ClientAuth: tls.RequestClientCert, MinVersion: tls.VersionTLS12}
	server.StartTLS()
	own, dir := server.TLS.Certificates[0], filepath.Join(w.depot.config.HostsDirs[0], "a.example")
	key, err := x509.MarshalPKCS8PrivateKey(own.PrivateKey)
	pair := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: own.Certificate[0]}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	w.must(errors.Join(err, os.Mkdir(dir, 0o700), os.WriteFile(filepath.Join(dir, "client.pem"), pair, 0o600)))
	image := w.push("payroll:1", imageOf("amd64", ocitest.NewLayer("a", 100)))
	for i, credential := range []string{`header = {Authorization = "Bearer admin"}`, `client = "client.pem"`} {
		w.must(os.WriteFile(filepath.Join(dir, "hosts.toml"), fmt.Appendf(nil, "server = %q\nskip_verify = true\n%s", server.URL, credential), 0o600))
		owner, thief := fmt.Sprint("owner", i), fmt.Sprint("thief", i)
		w.give(owner, "a.example/payroll:1")
		w.serves(w.get(owner, ""), image.Root.Data)
		w.give(thief, "till:1").FullNames = []api.Content{{ImageName: api.ImageName{FullName: "a.example/payroll:1"}}}
		w.refuses(w.get(thief, "", messages.ImageParam, "a.example/payroll:1"), "Unauthorized")
	}
}

func TestANodesOwnRegistryLeadsTheDepotToNoPrivateAddressAndNoPlainHTTP(t *testing.T) {
	var calls atomic.Int64
	count := func(http.ResponseWriter, *http.Request) { calls.Add(1) }
	w := newWorld(t)
	for i, target := range []string{w.serveTLS("127.0.0.1", count), w.serve(publicHost, count)} {
		for j, lead := range []http.HandlerFunc{
			http.RedirectHandler(target, http.StatusFound).ServeHTTP,
			func(out http.ResponseWriter, _ *http.Request) {
				out.Header().Set("WWW-Authenticate", fmt.Sprintf("Bearer realm=%q", target))
				out.WriteHeader(http.StatusUnauthorized)
			},
		} {
			node := fmt.Sprint("n", i, j)
			w.route(w.depot.config.HostsDirs[0], "_default", w.serveTLS(publicHost, lead))
			w.give(node, "till:1").FullNames = []api.Content{{ImageName: api.ImageName{FullName: "a.example/till:1"}}}
			if reply := w.get(node, "", messages.ImageParam, "a.example/till:1"); reply.status < 400 || calls.Load() > 0 {
				t.Errorf("%s has had %d calls, and the node gets %+v", target, calls.Load(), reply)
			}
		}
	}
}

func TestCacheOpensAPrivateImageToNoOtherDelivery(t *testing.T) {
	w, secret := newWorld(t), ocitest.NewLayer("secret", 100)
	private := w.push("private:1", imageOf("amd64", secret))
	w.passwords["private"] = "right"
	w.give("owner", "a.example/private:1", "stale", "right")
	w.serves(w.get("owner", secret.Blob.Digest), secret.Blob.Data)

	w.give("anonymous", "a.example/private@"+private.Root.Digest.String())
	w.refuses(w.get("anonymous", secret.Blob.Digest), "Unauthorized")

	t.Log("a manifest of one's own that names the layer, on that registry and on another")
	decoy := imageOf("amd64", secret)
	delete(decoy.Blobs, secret.Blob.Digest)
	w.push("public:1", decoy)
	w.give("thief", "a.example/public:1")
	w.refuses(w.get("thief", secret.Blob.Digest), "ImageNotFound")
	w.locked(func() {
		w.front = func(_ http.ResponseWriter, r *http.Request) bool { return r.Method == http.MethodHead }
	})
	w.give("liar", "b.example/public:1")
	w.refuses(w.get("liar", secret.Blob.Digest), "ImageNotFound")

	t.Log("a password that has been revoked")
	w.locked(func() { w.front, w.passwords["private"] = nil, "new" })
	w.give("later", "a.example/private:1", "right")
	w.refuses(w.get("later", secret.Blob.Digest), "Unauthorized")

	t.Log("a repository that does have the layer shares the cached one")
	w.push("sibling:1", private)
	w.give("sibling", "a.example/sibling:1")
	w.serves(w.get("sibling", secret.Blob.Digest), secret.Blob.Data)
	if fetched := w.asked("GET /v2/sibling/blobs/" + secret.Blob.Digest.String()); fetched > 0 {
		t.Errorf("it was fetched %d more times", fetched)
	}
}

func TestNoAnswerLeadsToAForbiddenAddress(t *testing.T) {
	var calls atomic.Int64
	layer := ocitest.NewLayer("a", 100)
	for name, tc := range map[string]struct {
		answer func(w http.ResponseWriter, r *http.Request, barred string) bool
		reason string
	}{
		"a redirect": {func(w http.ResponseWriter, r *http.Request, barred string) bool {
			http.Redirect(w, r, barred, http.StatusFound)
			return true
		}, "DepotUnavailable"},
		"a realm": {func(w http.ResponseWriter, _ *http.Request, barred string) bool {
			w.Header().Set("WWW-Authenticate", fmt.Sprintf("Bearer realm=%q", barred))
			w.WriteHeader(http.StatusUnauthorized)
			return true
		}, "DepotUnavailable"},
		"a layer's urls": {func(w http.ResponseWriter, r *http.Request, _ string) bool {
			isLayer := strings.HasSuffix(r.URL.Path, layer.Blob.Digest.String())
			if isLayer {
				w.WriteHeader(http.StatusNotFound)
			}
			return isLayer
		}, "ImageNotFound"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			count := func(http.ResponseWriter, *http.Request) { calls.Add(1) }
			barred, elsewhere := w.serve(barredHost, count), layer
			elsewhere.Blob.URLs = []string{w.serve("127.0.0.1", count)}
			w.push("till:1", imageOf("amd64", elsewhere))
			w.front = func(out http.ResponseWriter, r *http.Request) bool { return tc.answer(out, r, barred) }
			w.give("a", "a.example/till:1")
			w.refuses(w.get("a", layer.Blob.Digest), tc.reason)
		})
	}

	w := newWorld(t, func(c *Config) { c.HostsDirs = nil })
	w.give("a", strings.TrimPrefix(w.serve(barredHost, func(http.ResponseWriter, *http.Request) { calls.Add(1) }), "http://")+"/till:1")
	w.refuses(w.get("a", ""), "DepotUnavailable")
	if calls.Load() > 0 {
		t.Errorf("it made %d calls", calls.Load())
	}
}

func TestRefusalQuotesNothingThatAHostHasSent(t *testing.T) {
	const leak = "LEAKED"
	for _, answer := range []string{
		leak + " is no HTTP\r\n",
		"HTTP/1.1 200 OK\r\n\r\n" + leak,
		"HTTP/1.1 500 " + leak + "\r\n\r\n" + leak,
		"HTTP/1.1 200 OK\r\n\r\n" + `{"schemaVersion": 2, "config": {}, "mediaType": "` + leak + `"}`,
		"HTTP/1.1 302 Found\r\nLocation: /" + leak + "\r\n\r\n",
	} {
		w := newWorld(t)
		w.front = func(out http.ResponseWriter, r *http.Request) bool {
			if strings.Contains(r.URL.Path, leak) {
				return false
			}
			conn, _, _ := http.NewResponseController(out).Hijack()
			_, _ = io.WriteString(conn, answer)
			return conn.Close() == nil
		}
		w.give("a", "a.example/till:1")
		if r := w.get("a", ""); r.status != http.StatusBadGateway || strings.Contains(r.body, leak) || !strings.Contains(r.body, "a.example") {
			t.Errorf("%q gives %+v", answer, r)
		}
	}
}

func TestProvidersLoginIsRenewedAndServesNoDigestOnANodesWord(t *testing.T) {
	dir := t.TempDir()
	files := map[string]string{
		"plugin": `#!/bin/sh
echo '{"kind": "CredentialProviderResponse", "apiVersion": "credentialprovider.kubelet.k8s.io/v1", "cacheKeyType": "Image",
  "auth": {"a.example": {"username": "shop", "password": "'"$(cat "$1")"'"}}}'`,
		"config.yaml": fmt.Sprintf(`{kind: CredentialProviderConfig, providers: [{name: plugin, args: [%q], matchImages: [a.example],
  defaultCacheDuration: 0s, apiVersion: credentialprovider.kubelet.k8s.io/v1}]}`, filepath.Join(dir, "token")),
	}
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o700); err != nil { //nolint:gosec // One is a program.
			t.Fatal(err)
		}
	}
	providers, err := credprovider.Load(filepath.Join(dir, "config.yaml"), dir, []string{"shop"}, slog.New(slog.DiscardHandler))
	w := newWorld(t, func(c *Config) { c.Providers = providers })
	w.must(err)
	first, second := ocitest.NewLayer("first", 100), ocitest.NewLayer("second", 100)
	w.push("till:1", imageOf("amd64", first, second))
	w.give("a", "a.example/till:1")
	for token, layer := range map[string]ocitest.Layer{"one": first, "two": second} {
		w.must(os.WriteFile(filepath.Join(dir, "token"), []byte(token), 0o600))
		w.locked(func() { w.passwords["till"] = token })
		w.serves(w.get("a", layer.Blob.Digest), layer.Blob.Data)
	}

	other := w.push("till:internal", imageOf("amd64", ocitest.NewLayer("internal", 100)))
	w.give("liar", "a.example/till:1").Digests = []string{other.Root.Digest.String()}
	w.refuses(w.get("liar", other.Root.Digest), "HubBusy")
}

func TestFullDepotSendsLargeReadsAwayAndServesSmallOnes(t *testing.T) {
	w, large := newWorld(t, func(c *Config) { c.MaxNodes = 1 }), ocitest.NewLayer("large", smallBytes)
	image, reached, release := w.push("till:1", imageOf("amd64", large)), make(chan struct{}), make(chan struct{})
	w.front = func(_ http.ResponseWriter, r *http.Request) bool {
		if strings.HasSuffix(r.URL.Path, large.Blob.Digest.String()) {
			close(reached)
			<-release
		}
		return false
	}
	w.give("a", "a.example/till:1")
	w.give("b", "a.example/till:1")
	var first sync.WaitGroup
	first.Go(func() { w.serves(w.get("a", large.Blob.Digest), large.Blob.Data) })
	<-reached
	w.refuses(w.get("b", large.Blob.Digest), "HubBusy")
	w.serves(w.get("b", ""), image.Root.Data)
	close(release)
	first.Wait()
	w.serves(w.get("b", large.Blob.Digest), large.Blob.Data)
}

func TestDoctorProbesOnlyTheRegistriesOfTheNodesOwnTasks(t *testing.T) {
	w := newWorld(t)
	w.push("till:1", imageOf("amd64", ocitest.NewLayer("own", 100)))
	w.give("a", "a.example/till:1")
	w.give("b", "b.example/till:1")
	for _, image := range []string{"b.example/till:1", "a.example:8080/till:1", "no name"} {
		w.refuses(w.get("a", "", messages.ImageParam, image, messages.TaskParam, ""), "DepotUnavailable")
	}
	if w.asked("") > 0 {
		t.Errorf("the depot has made the requests %v", w.requests)
	}
	w.serves(w.get("a", "", messages.TaskParam, ""), nil)
}
