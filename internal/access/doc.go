// Package access stands between the network and an HTTP handler. It decides who may call, and how
// much a caller can make the server hold.
//
// Invariants:
//   - Without keys, only this machine is served: the address and every Host are loopback.
//   - No page of another origin gets an answer, so a browser cannot be turned against the server.
//   - Keys are held as digests and compared in constant time. No message quotes one.
//   - A handler gets a body that is whole, decompressed and within [Limits].
//   - A client that stalls, sending or receiving, loses its connection. A handler may take any time.
//   - Every refusal has a Content-Length, without which some clients take it for a fault and retry.
package access
