// Package envs says what a run needs of an environment that env.name chooses. Each package below it is one such plugin,
// and has a function Open(context.Context, Options) (Plugin, error).
package envs
