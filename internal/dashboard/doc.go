// Package dashboard serves the web page in web/, and the API from which that reads runs.
//
// Invariants:
//   - A request names a run by a key, which is looked up among the Source's folders. No part of one is ever a path.
//   - Nothing is written, and every route is a GET.
//   - The page and its files hold nothing of any run, so only /api needs a key.
//   - The page may load nothing from elsewhere, and run no script that is not one of its files.
package dashboard
