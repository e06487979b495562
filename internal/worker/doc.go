// Package worker runs a project's rewards, tools and environment in Python processes.
//
// Rewards run on the main thread of one of several workers. A worker takes another call only while all
// of its calls await something. Tools share one worker, and so their module's state: sync ones get a
// thread each, and async ones share the main thread's event loop. An environment's episodes have
// state, so each takes a Seat in one worker; the first three invariants are not for them.
//
// Invariants:
//   - Whatever a function does (raise, hang, crash, print, read its input), it costs that one call.
//     A worker with a stuck call takes no more, and is killed when its other calls have finished.
//   - If a worker dies or freezes and the cause is not known, each call that it had begun runs again in
//     a worker of its own. Only then can a function run twice for one call.
//   - Time spent waiting for a worker, or for another call to leave the main thread, is not charged.
//   - No process that a worker started outlives it, Close, or this process, even after SIGKILL. Outside
//     Linux this covers the worker's process group only.
//   - A function marked sandbox=True runs only through a Launcher.
//   - Every worker runs the text that the files had at Start.
//   - The workers need the standard library of Python 3.9 and write nothing into the project.
package worker
