package engine

import "context"

// Check returns the device's failure, if it has failed. That is final: every later call fails too.
// It waits for the pass that is in progress.
func (e *Engine) Check(ctx context.Context) error { return e.do(ctx, e.device.Sync) }
