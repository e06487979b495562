// Package host lets many clients' adapters share one engine, whose device has room for only a few.
//
// Invariants:
//   - An adapter is on the device while a call uses it. Otherwise it may leave, the least recently used first,
//     and comes back with the same bits. So no client changes another's numbers, only how long they take.
//   - A call needs room for one adapter and holds no other, and adapters get room in the order in which they
//     asked. So waiting always ends.
//   - Host memory is set aside when an adapter is made, so leaving the device never needs more.
//   - Weights and states that pass through this package are shared, not copied. Nobody may write to them.
//   - The host is the only user of its engine's adapter memory. All of it is safe for concurrent use.
package host
