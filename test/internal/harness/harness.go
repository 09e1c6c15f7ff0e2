// Package harness runs the shipped binaries on real parts: etcd, a
// kube-apiserver, a registry, and a containerd for each node. The end-to-end
// tests and the demo share it. Everything listens on loopback, and everything
// that is started is stopped by the T that started it.
package harness

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"time"

	"drayage.dev/drayage/internal/wake"
)

// Patience is how long Await waits. It is generous, since it decides only how
// soon a failure shows.
const Patience = 2 * time.Minute

// T is the part of testing.T that the harness uses.
type T interface {
	Context() context.Context
	Helper()
	Logf(format string, args ...any)
	Fatalf(format string, args ...any)
	Failed() bool
	Cleanup(func())
}

// Script is a T for a program that is not a test.
type Script struct {
	ctx      context.Context
	failure  error
	cleanups []func()
}

// Run calls do, then cleans up after it.
func Run(ctx context.Context, do func(T)) error {
	s := &Script{ctx: ctx}
	s.try(func() { do(s) })
	for _, cleanup := range slices.Backward(s.cleanups) {
		s.try(cleanup)
	}
	return s.failure
}

func (s *Script) try(do func()) {
	defer func() {
		if r := recover(); r != nil && r != s {
			s.failure = fmt.Errorf("panic: %v", r)
		}
	}()
	do()
}

// Context implements T.
func (s *Script) Context() context.Context { return s.ctx }

// Helper implements T.
func (s *Script) Helper() {}

// Logf implements T.
func (s *Script) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

// Failed implements T. An interruption is no failure worth logs.
func (s *Script) Failed() bool { return s.failure != nil && s.ctx.Err() == nil }

// Cleanup implements T.
func (s *Script) Cleanup(f func()) { s.cleanups = append(s.cleanups, f) }

// Fatalf implements T.
func (s *Script) Fatalf(format string, args ...any) {
	if s.failure == nil {
		s.failure = fmt.Errorf(format, args...)
	}
	panic(s)
}

// Must stops at an error.
func Must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Await polls until check has nothing to complain of.
func Await(t T, what string, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(Patience); ; {
		start := time.Now()
		err := check()
		if err == nil {
			return
		}
		// A check that runs a program must not take the cores from what it waits for.
		pause := min(max(2*time.Since(start), 25*time.Millisecond), 400*time.Millisecond)
		if time.Now().After(deadline) || !wake.Sleep(t.Context(), pause) {
			t.Fatalf("gave up waiting for %s: %v", what, err)
		}
	}
}

// Unless is a complaint for Await when ok is false.
func Unless(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// TempDir makes a directory whose path is short enough for a socket.
func TempDir(t T) string {
	dir, err := os.MkdirTemp("", "drayage")
	Must(t, err)
	t.Cleanup(func() { Must(t, os.RemoveAll(dir)) })
	return dir
}

// Listen uses a loopback address of its own, so that nothing takes the port
// while its owner restarts.
func Listen(t T) net.Listener {
	return listenOn(t, fmt.Sprintf("127.%d.%d.%d", 1+rand.N(250), rand.N(250), 2+rand.N(250)))
}

func listenOn(t T, host string) net.Listener {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", net.JoinHostPort(host, "0"))
	Must(t, err)
	return listener
}

// FreeAddress gives a loopback address on which nothing listens.
func FreeAddress(t T) string {
	listener := Listen(t)
	Must(t, listener.Close())
	return listener.Addr().String()
}
