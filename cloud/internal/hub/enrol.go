package hub

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"io"
	"net/http"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/messages"
)

var errEnrolled = errors.New("the node has this name already")

func (h *Hub) serveEnrolment(w http.ResponseWriter, r *http.Request) {
	if err := h.door.admitEnrolment(time.Now()); err != nil {
		h.deny(w, r, err)
		return
	}
	var request messages.Enrolment
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, messages.MaxEnrolmentBytes))
	if err != nil || proto.Unmarshal(body, &request) != nil {
		h.deny(w, r, refuse(http.StatusBadRequest, "the enrolment is malformed or over %d bytes", messages.MaxEnrolmentBytes))
		return
	}
	switch err := h.enrol(r.Context(), &request, peerKey(r)); {
	case errors.Is(err, errEnrolled):
		w.WriteHeader(http.StatusOK)
	case err != nil:
		h.deny(w, r, err)
	default:
		w.WriteHeader(http.StatusCreated)
	}
}

// peerKey is the key that the caller proved, in the TLS handshake, that it holds.
func peerKey(r *http.Request) string {
	return base64.StdEncoding.EncodeToString(r.TLS.PeerCertificates[0].RawSubjectPublicKeyInfo)
}

func (h *Hub) enrol(ctx context.Context, request *messages.Enrolment, key string) error {
	record, err := h.tokenRecord(ctx, request.GetToken())
	if err != nil {
		return err
	}
	name := request.GetNodeName()
	if err := checkNodeName(name); err != nil {
		return err
	}
	if problems := metavalidation.ValidateLabels(request.GetLabels(), field.NewPath("labels")); len(problems) > 0 {
		return refuse(http.StatusBadRequest, "%v; correct --labels", problems[0])
	}

	var existing api.EdgeNode
	err = h.Cluster.Live.Get(ctx, client.ObjectKey{Name: name}, &existing)
	switch {
	case client.IgnoreNotFound(err) != nil:
		return err
	case err == nil && existing.Spec.PublicKey == key:
		// This grants nothing new, so a join can be finished after its token has run out.
		if device := joiner(name, key); slices.Contains(record.Joining, device) {
			return cmp.Or(h.settleClaim(ctx, record, device), errEnrolled)
		}
		return errEnrolled
	}
	labels, err := granted(record, request, key, time.Now())
	switch {
	case err != nil:
		return err
	case existing.UID != "":
		return nameTaken(name)
	case request.GetDryRun():
		return nil
	}

	err = h.useToken(ctx, record, joiner(name, key), func() error {
		return h.Cluster.Live.Create(ctx, &api.EdgeNode{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}, Spec: api.EdgeNodeSpec{PublicKey: key}})
	})
	if apierrors.IsAlreadyExists(err) {
		return nameTaken(name)
	}
	if err == nil {
		h.Log.Info("node enrolled", "node", name)
	}
	return err
}

func checkNodeName(name string) error {
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return refuse(http.StatusBadRequest,
			"%.300q cannot name a node; give --edgenode-name at most 253 lower-case letters, digits, '-' and '.'", name)
	}
	return nil
}

func nameTaken(name string) error {
	return refuse(http.StatusConflict,
		"the name %[1]s is taken by a device with another key; choose another --edgenode-name, or free it with dray nodes remove %[1]s", name)
}
