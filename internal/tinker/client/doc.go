// Package client trains and samples on a service that speaks the Tinker protocol, through the interfaces that the
// training loops know. A Lockstep service also takes the extensions that make it repeat a local run.
//
// Invariants:
//   - There is no default address. The key goes to Options.URL alone: no redirect is followed with it.
//   - A request that is sent again keeps its number, so the service counts it once.
//   - Losses are computed here. The service gets only their derivatives, as the weights of a cross entropy.
//   - Back-pressure is waited out. After an outage of Options.RetryFor, every call fails at once.
//   - The shape of what a service answers is checked before anything uses it.
package client
