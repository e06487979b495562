// Package team lets the ranks of a job divide work, and end together when one of them stops or fails.
//
// Invariants:
//   - A nil *Team is a process that works alone. Its calls just do the work, and encode nothing.
//   - Every exchange begins with a round in which each rank says how it is doing. So a rank can leave at any
//     point with [Team.Leave], and the others learn why in whichever call they make next.
//   - All ranks learn of an ending in the same round, and none uses the transport after it.
//   - A cancelled context is a request to stop. It never breaks the transport.
package team
