// Command scaling trains one project on one single-threaded CPU rank and then on two, and fails unless two reach
// 1.7 times the throughput. It needs two idle cores and an mpirun. docs/ranks.md has the method and the figures.
package main
