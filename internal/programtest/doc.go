// Package programtest builds the lockstep command for tests that run it as a user would.
package programtest
