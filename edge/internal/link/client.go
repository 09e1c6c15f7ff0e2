package link

import (
	"bytes"
	"context"
	"crypto"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/gorilla/websocket"
	"google.golang.org/protobuf/proto"

	"drayage.dev/drayage/internal/pki"
	"drayage.dev/drayage/internal/text"
	"drayage.dev/drayage/pkg/messages"
)

const (
	connectTimeout = 15 * time.Second
	// handshakeTimeout allows for a satellite link that loses packets.
	handshakeTimeout = 45 * time.Second
	maxRefusalBytes  = 1 << 10
)

// RefusedError is the hub's own word on why it said no.
type RefusedError struct {
	Status  int
	Message string
}

func (e *RefusedError) Error() string { return "the hub refused: " + e.Message }

// Client reaches hubs as one node.
type Client struct {
	tls *tls.Config
	// Pings keep the link alive, so TCP's keep-alives would only add to the bill.
	dialer net.Dialer
}

// NewClient presents key, and trusts hubs under the CA with the given hash.
func NewClient(key crypto.Signer, caHash string) (*Client, error) {
	config, err := pki.ClientConfig(key, caHash)
	return &Client{tls: config, dialer: net.Dialer{Timeout: connectTimeout, KeepAlive: -1}}, err
}

// Enrol asks the hub at an address to pin this client's key, and reports
// whether it had already.
func (c *Client) Enrol(ctx context.Context, address string, enrolment *messages.Enrolment) (known bool, err error) {
	body, err := proto.Marshal(enrolment)
	if err != nil {
		return false, err
	}
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+address+messages.EnrolPath, bytes.NewReader(body))
	if err != nil {
		return false, err
	}
	transport := http.Transport{Proxy: http.ProxyFromEnvironment, DialContext: c.dialer.DialContext, TLSClientConfig: c.tls, DisableKeepAlives: true}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return false, err
	}
	if response.StatusCode != http.StatusOK && response.StatusCode != http.StatusCreated {
		return false, errors.Join(refusal(response), response.Body.Close())
	}
	return response.StatusCode == http.StatusOK, response.Body.Close()
}

// Dial opens the link to the hub at an address. heard is as in messages.NewConn.
func (c *Client) Dial(ctx context.Context, address, node string, heard func()) (*messages.Conn, error) {
	abort := func() bool { return false }
	dialer := websocket.Dialer{
		Proxy: http.ProxyFromEnvironment,
		// The library watches ctx only until TLS is up.
		NetDialContext: func(dialCtx context.Context, network, address string) (net.Conn, error) {
			conn, err := c.dialer.DialContext(dialCtx, network, address)
			if err == nil {
				abort = context.AfterFunc(ctx, func() { _ = conn.Close() })
			}
			return conn, err
		},
		TLSClientConfig:  c.tls,
		HandshakeTimeout: handshakeTimeout,
		Subprotocols:     []string{messages.Protocol},
	}
	ws, response, err := dialer.DialContext(ctx, "wss://"+address+messages.LinkPath, http.Header{messages.NodeHeader: {node}}) //nolint:bodyclose // The library has closed it.
	abort()
	if errors.Is(err, websocket.ErrBadHandshake) {
		return nil, refusal(response)
	}
	if err != nil {
		return nil, err
	}
	return messages.NewConn(ws, messages.MaxHubFrameBytes, heard), nil
}

func refusal(response *http.Response) error {
	body, err := io.ReadAll(io.LimitReader(response.Body, maxRefusalBytes))
	if err != nil {
		return fmt.Errorf("reading the hub's answer (%s): %w", response.Status, err)
	}
	return &RefusedError{response.StatusCode, text.Printable(string(body))}
}
