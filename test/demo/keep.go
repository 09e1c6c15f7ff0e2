package main

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

// The registry and the links live in the demo's process. To outlive make, the
// demo runs as a child in a session of its own, and says on a pipe when it is up.
const (
	detachedVariable = "DRAYAGE_DEMO_DETACHED"
	readyFD          = 3
)

func detached() bool {
	if os.Getenv(detachedVariable) == "" {
		return false
	}
	syscall.CloseOnExec(readyFD)
	return true
}

// detach returns once the child is up, or has failed and cleaned up.
func detach(ctx context.Context) error {
	ready, signal, err := os.Pipe()
	if err != nil {
		return err
	}
	child := exec.CommandContext(context.WithoutCancel(ctx), os.Args[0])
	child.Stdout, child.Stderr, child.ExtraFiles = os.Stdout, os.Stderr, []*os.File{signal}
	child.Env, child.SysProcAttr = append(os.Environ(), detachedVariable+"=1"), &syscall.SysProcAttr{Setsid: true}
	if err := errors.Join(child.Start(), signal.Close()); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = child.Process.Signal(syscall.SIGTERM) })()
	if word, _ := io.ReadAll(ready); len(word) == 0 {
		return child.Wait()
	}
	return nil
}

// release lets go of the terminal or pipe that make was given, and lets make end.
func release() error {
	null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	ready := os.NewFile(readyFD, "ready")
	_, err = ready.WriteString("up")
	return errors.Join(err, unix.Dup2(int(null.Fd()), 1), unix.Dup2(int(null.Fd()), 2), ready.Close())
}
