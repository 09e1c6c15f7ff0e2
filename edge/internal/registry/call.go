package registry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"path"
	"strconv"
	"sync"
	"time"

	"drayage.dev/drayage/edge/internal/fault"
	"drayage.dev/drayage/internal/reason"
	"drayage.dev/drayage/internal/text"
)

// maxRetryAfter keeps one odd header from parking a task for good.
const maxRetryAfter = 24 * time.Hour

// call follows the requests that the library makes for one of ours. Over
// several hosts it reports the first one's error, so a mirror's "not found"
// would hide that the registry behind it was only out of reach.
type call struct {
	// maxBody limits each answer; 0 for no limit.
	maxBody int64

	mu   sync.Mutex
	last *fault.Error // What was wrong with the latest request, if that is clear.
}

type callKey struct{}

func newCall(ctx context.Context, maxBody int64) (context.Context, *call) {
	c := &call{maxBody: maxBody}
	return context.WithValue(ctx, callKey{}, c), c
}

func callOf(ctx context.Context) *call {
	if c, ok := ctx.Value(callKey{}).(*call); ok {
		return c
	}
	return &call{}
}

// interrupted returns the passing fault, if any, that kept the library from
// asking for a manifest. It would now try the digest as a blob, and take that
// "not found" for the answer.
func (c *call) interrupted(request *http.Request) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if request.Method == http.MethodHead && path.Base(path.Dir(request.URL.Path)) == "blobs" && c.last != nil &&
		(c.last.Reason == reason.RegistryUnreachable || c.last.Reason == reason.RateLimited) {
		return c.last
	}
	return nil
}

// note records how a request went. It turns a 429 into an error, which the
// library would otherwise repeat at once.
func (c *call) note(request *http.Request, response *http.Response, err error) (*http.Response, error) {
	problem := c.judge(request, response, err)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.last = problem
	switch {
	case err != nil:
		return nil, err
	case problem != nil && (problem.Reason == reason.RateLimited || problem.Reason == reason.InvalidImage):
		return nil, errors.Join(problem, response.Body.Close())
	case c.maxBody > 0:
		response.Body = http.MaxBytesReader(nil, response.Body, c.maxBody)
	}
	return response, nil
}

func (c *call) judge(request *http.Request, response *http.Response, err error) *fault.Error {
	if err != nil {
		return ofTransport(fmt.Errorf("%s: %w", request.URL.Host, err))
	}
	answer := fmt.Sprintf("%s answers %d %s to %s", request.URL.Host, response.StatusCode, http.StatusText(response.StatusCode), request.URL.Path)
	switch response.StatusCode {
	case http.StatusUnauthorized, http.StatusForbidden:
		return fault.Pull(reason.Unauthorized, answer)
	case http.StatusNotFound:
		return fault.Pull(reason.ImageNotFound, answer)
	case http.StatusRequestTimeout, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return fault.Pull(reason.RegistryUnreachable, answer)
	case http.StatusTooManyRequests:
		wait := retryAfter(response.Header, time.Now())
		if wait > 0 {
			answer += fmt.Sprintf(", and asks for a wait of %s", wait)
		}
		problem := fault.Pull(reason.RateLimited, answer)
		problem.RetryAfter = wait
		return problem
	}
	if response.StatusCode >= http.StatusBadRequest {
		return fault.Pull(reason.PullFailed, answer)
	}
	if c.maxBody > 0 && response.ContentLength > c.maxBody {
		return TooLarge("the manifest")
	}
	return nil
}

// explain turns the library's error into a fault.
func (c *call) explain(ctx context.Context, err error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch _, tooLarge := errors.AsType[*http.MaxBytesError](err); {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case tooLarge:
		return TooLarge("the manifest")
	case c.last != nil:
		return c.last
	}
	return ofTransport(err)
}

func ofTransport(err error) *fault.Error {
	// A TLS alert from the other end is an OpError too, and no fault of the link.
	if op, ok := errors.AsType[*net.OpError](err); (ok && op.Op != "remote error") ||
		errors.Is(err, errStalled) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) {
		return fault.Pull(reason.RegistryUnreachable, err.Error())
	}
	return fault.OfPull(err.Error())
}

// TooLarge is the fault of a document over MaxDocumentBytes.
func TooLarge(what string) *fault.Error {
	return fault.Pull(reason.InvalidImage, fmt.Sprintf("%s is over the limit of %s", what, text.Bytes(MaxDocumentBytes)))
}

// retryAfter measures a date from the answer's own, since the node's clock may
// be wrong. It gives 0 when the registry has not said.
func retryAfter(header http.Header, now time.Time) time.Duration {
	value := header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil {
		return min(time.Duration(seconds)*time.Second, maxRetryAfter)
	}
	until, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	if sent, err := http.ParseTime(header.Get("Date")); err == nil {
		now = sent
	}
	return min(max(until.Sub(now), 0), maxRetryAfter)
}
