// Package agent plays episodes in which a model acts on an environment, by Python code, tool calls or plain
// text, and may hand work to sub-agents. [Agent.Problem] makes a task a problem for package grpo.
// docs/agents.md is the guide.
//
// Invariants:
//   - An environment runs outside the sandbox, so the model's code cannot read its state.
//   - A failure of an environment or of the model's code ends one trajectory. Only a failure of the device or of
//     the event file, or cancellation, ends the run.
//   - The trajectories of a rollout sample at once but act in turn, in an order that timing cannot change. So a
//     rollout without a timeout repeats exactly, if its environment does.
//   - The events are the record. Rewards, budgets, messages and the tree of episodes are read from them.
package agent
