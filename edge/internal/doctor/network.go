package doctor

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/distribution/reference"

	"drayage.dev/drayage/edge/internal/fault"
	"drayage.dev/drayage/edge/internal/link"
	"drayage.dev/drayage/internal/pki"
	"drayage.dev/drayage/internal/reason"
)

const dialTimeout = 10 * time.Second

// checkProxy never shows the proxy's whole URL, which may have a password in it.
func (v *visit) checkProxy(ctx context.Context) []finding {
	if len(v.config.Hubs) == 0 {
		return nil
	}
	proxy, err := http.ProxyFromEnvironment(&http.Request{URL: &url.URL{Scheme: "https", Host: v.config.Hubs[0]}})
	switch {
	case err != nil:
		return []finding{found("proxy", bad, "HTTPS_PROXY is no URL; write it as http://HOST:PORT and run edgecore join again")}
	case proxy == nil:
		return []finding{found("proxy", good, "none is used for the hub")}
	}
	port := cmp.Or(proxy.Port(), map[string]string{"http": "80", "https": "443"}[proxy.Scheme], "1080")
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", net.JoinHostPort(proxy.Hostname(), port))
	if err == nil {
		err = conn.Close()
	}
	if err != nil {
		return []finding{found("proxy", bad, "%s does not answer (%v); check it, or correct HTTPS_PROXY in %s and restart edgecore", proxy.Host, err, v.dir.Environment())}
	}
	return []finding{found("proxy", good, "%s answers", proxy.Host)}
}

func (v *visit) checkHubs(ctx context.Context) (findings []finding) {
	if len(v.config.Hubs) == 0 {
		return nil
	}
	key, err := v.dir.Key()
	var client *link.Client
	if err == nil {
		client, err = link.NewClient(key, v.config.CAHash)
	}
	if err != nil {
		return []finding{found("hub", bad, "%v", err)}
	}
	reached := false
	for _, hub := range v.config.Hubs {
		hubTime, err := client.Knock(ctx, hub, v.config.NodeName)
		if !hubTime.IsZero() {
			v.skew = new(time.Since(hubTime))
		}
		switch _, refused := errors.AsType[*link.RefusedError](err); {
		case err == nil:
			reached, findings = true, append(findings, found("hub", good, "%s knows this node", hub))
		case refused:
			findings = append(findings, found("hub", bad, "%s: %v", hub, err))
		case errors.Is(err, pki.ErrWrongCA):
			findings = append(findings, found("hub", bad, "%s is not a hub of this node's cluster; check the address, let no proxy end the TLS, or restore the cluster's CA", hub))
		default:
			findings = append(findings, found("hub", bad, "%s cannot be reached (%v); check the link, DNS, the firewall and the proxy", hub, err))
		}
	}
	for i := range findings {
		if reached && findings[i].grade == bad {
			findings[i].grade = warning // One hub is enough.
		}
	}
	return findings
}

func (v *visit) checkRegistry(ctx context.Context) []finding {
	if v.image == "" {
		return nil
	}
	ref, err := reference.ParseDockerRef(v.image)
	if err != nil {
		return []finding{found("registry", bad, "--image: %v; write it as in a Pod", err)}
	}
	switch digest, err := v.stager().Reach(ctx, ref.String()); {
	case err == nil:
		return []finding{found("registry", good, "%s is %s", ref, digest)}
	case fault.Is(err, reason.Unauthorized):
		return []finding{found("registry", warning, "%s answers and wants a login; give the job a pull secret", reference.Domain(ref))}
	default:
		return []finding{found("registry", bad, "%v", fault.Of(err))}
	}
}
