package hub

import (
	"errors"
	"fmt"
	"net/http"
)

// refusal is an answer that the person at the device can act on.
type refusal struct {
	status  int
	message string
}

func (r *refusal) Error() string { return r.message }

func refuse(status int, format string, args ...any) error {
	return &refusal{status, fmt.Sprintf(format, args...)}
}

// deny answers a request that failed. What went wrong inside the cluster is
// for the log, not for a caller who may be a stranger.
func (h *Hub) deny(w http.ResponseWriter, r *http.Request, err error) {
	h.Log.Warn("refused a request", "path", r.URL.Path, "from", r.RemoteAddr, "error", err)
	if refused, ok := errors.AsType[*refusal](err); ok {
		http.Error(w, refused.message, refused.status)
		return
	}
	http.Error(w, "the hub cannot use its Kubernetes API now; try again, and see cloudcore's log if this goes on", http.StatusServiceUnavailable)
}
