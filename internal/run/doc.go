// Package run turns a project into work: it checks the project against its model, sizes the engine or asks
// the service at engine.url, and wires rows and rewards to a training loop, an evaluation or a few rollouts to read.
//
// Invariants:
//   - Whatever can be refused without the model's weights is refused by Prepare, before they are fetched.
//   - An evaluation during training changes nothing that is trained.
//   - A checkpoint, and the adapter that a run ends with, are those of a step whose lines are in the logs.
//   - Nothing in a run's folder changes before everything that could refuse to resume it has been checked.
package run
