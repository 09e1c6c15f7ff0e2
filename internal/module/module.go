// Package module runs a daemon's parts as beehive modules. beehive's state is
// global to the process, so only a main package may call Run, and only once.
package module

import (
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync"

	"github.com/kubeedge/beehive/pkg/core"
	beehive "github.com/kubeedge/beehive/pkg/core/context"
)

// Module is a part of a daemon. Run returns once its context is done; if it
// returns or panics before that, it is started again.
type Module struct {
	Name string
	Run  func(context.Context) error
}

// Run keeps the modules running until ctx is done, then waits for them all,
// which beehive itself does not.
func Run(ctx context.Context, log *slog.Logger, modules ...Module) {
	var running sync.RWMutex
	for _, m := range modules {
		core.Register(&adapter{module: m, ctx: ctx, log: log.With("module", m.Name), running: &running})
	}
	core.StartModules()
	<-ctx.Done()
	beehive.Cancel()
	running.Lock()
	defer running.Unlock()
}

type adapter struct {
	module  Module
	ctx     context.Context // beehive's Start takes none.
	log     *slog.Logger
	running *sync.RWMutex // Held for reading while the module runs.
}

func (a *adapter) Name() string  { return a.module.Name }
func (a *adapter) Group() string { return "drayage" }
func (a *adapter) Enable() bool  { return true }

func (a *adapter) RestartPolicy() *core.ModuleRestartPolicy {
	return &core.ModuleRestartPolicy{RestartType: core.RestartTypeAlways, IntervalTimeGrowthRate: 2}
}

func (a *adapter) Start() {
	a.running.RLock()
	defer a.running.RUnlock()
	if a.ctx.Err() != nil {
		return
	}
	if err := a.run(); a.ctx.Err() == nil {
		a.log.Error("module stopped and will start again", "error", err)
	}
}

// run recovers by itself, because beehive would drop the stack.
func (a *adapter) run() (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("panic: %v\n%s", r, debug.Stack())
		}
	}()
	return a.module.Run(a.ctx)
}
