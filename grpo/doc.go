// Package grpo trains a policy by group relative policy optimization, and evaluates one.
//
// A step samples a group of episodes for each problem of a batch, grades them, and moves the policy
// toward the episodes that beat their group. [Train] runs the steps and [Evaluate] only samples and
// grades. An episode may have several turns and call the tools of an [Environment], or be played
// by an [Agent], whose sub-agents make it a tree. With a teacher, the same loop distills it.
//
// Invariants:
//   - The token ids that were sampled are the ones that are trained. Text is for rewards, tools and logs.
//   - A sequence only grows, so every token is trained in the context that it was sampled in.
//   - A step trains the groups of its own batch, whenever they were played. None is discarded for its age.
//   - A tool call that is malformed or fails is answered with an error, and the episode goes on.
//   - With deterministic tools and rewards, a run depends only on its problems and settings. Timing matters
//     only to what times out, and with Config.MaxStaleness to the snapshot that a turn takes.
//   - A reward that fails, panics, hangs or is not finite costs that one score, and is reported.
//   - The loss is normalised here, over all that an optimizer step trains on, so it does not depend on micro-batches.
//   - The model is reached through [Policy] and [Learner], which deal in tokens and logprobs only.
package grpo
