// Package statedir names the folder that holds what Lockstep remembers for a user: runs and credentials.
package statedir
