package kube

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Expiry is when to delete an object that has a TTL and has ended; zero for never.
func Expiry(ended *metav1.Time, ttlSeconds *int32) time.Time {
	if ended == nil || ttlSeconds == nil {
		return time.Time{}
	}
	return ended.Add(time.Duration(*ttlSeconds) * time.Second)
}

// Due reports whether a moment has come. The zero one never does.
func Due(t time.Time) bool { return !t.IsZero() && !time.Now().Before(t) }

// Until turns a moment into a Reconcile's wait.
func Until(t time.Time) time.Duration {
	if t.IsZero() {
		return 0
	}
	return max(time.Until(t), time.Millisecond)
}
