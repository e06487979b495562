// Package wandb copies a run's logs to Weights & Biases, through the official Python package in a worker process.
//
// Invariants:
//   - The logs on disk are the one record. The worker reads them itself, and is told only the last step that is
//     whole, so nothing waits in a queue and a new worker can take over at any time.
//   - W&B's step is ours. A step is sent with its evaluations, and only if W&B does not have it yet.
//   - Nothing here fails a run, and only Close waits, for a bounded time. A run gets one warning at most.
//   - The worker ends when its standard input does, and so with this process, however that ends.
//   - Keys travel on that input alone.
package wandb
