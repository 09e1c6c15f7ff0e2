package hub

import (
	"errors"
	"net/http"

	"drayage.dev/drayage/cloud/internal/metrics"
)

// Links counts the nodes that are connected to this hub.
func (h *Hub) Links() int {
	h.sessions.mu.Lock()
	defer h.sessions.mu.Unlock()
	return len(h.sessions.byName)
}

func refusalKind(err error) metrics.Refusal {
	refused, ok := errors.AsType[*refusal](err)
	switch {
	case !ok:
		return metrics.Unavailable
	case refused.status == http.StatusConflict:
		return metrics.Conflict
	case refused.retryAfter > 0:
		return metrics.Throttled
	case refused.status == http.StatusUnauthorized, refused.status == http.StatusForbidden, refused.status == http.StatusGone:
		return metrics.Unauthorized
	}
	return metrics.Invalid
}
