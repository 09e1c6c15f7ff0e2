// Package enrol checks a join token, and makes the EdgeNode that pins a device's key.
package enrol

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"drayage.dev/drayage/cloud/internal/hub/report"
	"drayage.dev/drayage/cloud/internal/hub/server"
	"drayage.dev/drayage/cloud/internal/kube"
	"drayage.dev/drayage/internal/cluster"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/messages"
)

// maxRegistryBytes is as in the EdgeNode's schema.
const maxRegistryBytes = 512

var errEnrolled = errors.New("the node has this name already")

// Service answers enrolments.
type Service struct {
	Cluster *kube.Cluster
	Limiter *server.Limiter
	Log     *slog.Logger

	// tokenUses keeps this hub's own enrolments from racing for a token's count.
	tokenUses sync.Mutex
}

// Serve is the route of messages.EnrolPath.
func (s *Service) Serve(w http.ResponseWriter, r *http.Request) error {
	if err := s.Limiter.AdmitEnrolment(time.Now()); err != nil {
		return err
	}
	var request messages.Enrolment
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, messages.MaxEnrolmentBytes))
	if err != nil || proto.Unmarshal(body, &request) != nil {
		return messages.Refuse(http.StatusBadRequest, "the enrolment is malformed or over %d bytes", messages.MaxEnrolmentBytes)
	}
	switch err := s.enrol(r.Context(), &request, server.PeerKey(r)); {
	case errors.Is(err, errEnrolled):
		w.WriteHeader(http.StatusOK)
	case err != nil:
		return err
	default:
		w.WriteHeader(http.StatusCreated)
	}
	return nil
}

func (s *Service) enrol(ctx context.Context, request *messages.Enrolment, key string) error {
	registries := request.GetRegistries()
	if len(registries) > messages.MaxRegistries || slices.ContainsFunc(registries, func(r string) bool { return len(r) > maxRegistryBytes }) {
		return messages.Refuse(http.StatusBadRequest, "Podman's settings for short names have over %d registries, or one of over %d bytes; shorten registries.conf",
			messages.MaxRegistries, maxRegistryBytes)
	}
	record, err := s.tokenRecord(ctx, request.GetToken())
	if err != nil {
		return err
	}
	name := request.GetNodeName()
	if err := server.CheckNodeName(name); err != nil {
		return err
	}
	if problems := metavalidation.ValidateLabels(request.GetLabels(), field.NewPath("labels")); len(problems) > 0 {
		return messages.Refuse(http.StatusBadRequest, "%v; correct --labels", problems[0])
	}

	var existing api.EdgeNode
	err = s.Cluster.Live.Get(ctx, client.ObjectKey{Name: name}, &existing)
	switch {
	case client.IgnoreNotFound(err) != nil:
		return err
	case err == nil && existing.Spec.PublicKey == key && !cluster.AwaitsReplacement(&existing):
		// This grants nothing new, so a join can be finished after its token has run out.
		if device := deviceID(name, key); slices.Contains(record.Joining, device) {
			return cmp.Or(s.finishJoining(ctx, record, device), errEnrolled)
		}
		return errEnrolled
	}
	labels, err := granted(record, request, key, time.Now())
	switch {
	case err != nil:
		return err
	case existing.UID != "" && existing.Annotations[cluster.ReplacementAnnotation] != record.ID():
		return nameTaken(name)
	case request.GetDryRun():
		return nil
	}

	err = s.useToken(ctx, record, deviceID(name, key), func() error {
		node := &api.EdgeNode{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}, Spec: api.EdgeNodeSpec{PublicKey: key, Registries: registries}}
		if existing.UID == "" {
			return s.Cluster.Live.Create(ctx, node)
		}
		return s.replace(ctx, &existing, node)
	})
	if apierrors.IsAlreadyExists(err) {
		return nameTaken(name)
	}
	if err == nil {
		s.Log.Info("node enrolled", "node", name)
	}
	return err
}

// replace makes a new EdgeNode. It has a new UID, so the device inherits the old one's usage and none of its results.
func (s *Service) replace(ctx context.Context, old, next *api.EdgeNode) error {
	live := s.Cluster.Live
	if err := report.KeepUsage(ctx, live, old); err != nil {
		return err
	}
	if err := live.Delete(ctx, old, client.Preconditions{UID: &old.UID}); client.IgnoreNotFound(err) != nil {
		return err
	}
	if err := live.Create(ctx, next); err != nil {
		return err
	}
	if err := report.PassUsage(ctx, live, next); err != nil {
		s.Log.Warn("a replaced node shows no usage until its new device has reported", "node", next.Name, "error", err)
	}
	return nil
}

func nameTaken(name string) error {
	return messages.Refuse(http.StatusConflict,
		"the name %[1]s is taken by a device with another key; choose another --edgenode-name, or use the command that dray nodes replace %[1]s prints, or free the name with dray nodes remove %[1]s", name)
}
