package mpi

import "time"

// LibraryVariable names the environment variable that gives the library's file.
const LibraryVariable = "LOCKSTEP_MPI"

// Family is a set of libraries with one binary interface.
type Family string

// The families that can be loaded.
const (
	OpenMPI Family = "Open MPI"
	MPICH   Family = "MPICH"
)

// Options says which library to load and how to use it.
type Options struct {
	Families []Family      // those that suit the launcher, the likeliest first
	Library  string        // a file to load in place of the families' usual ones
	Timeout  time.Duration // the longest wait for other ranks
	Private  []string      // environment variables that only the library sees from now on
	// Connected is called whenever the library may have opened sockets, which it does lazily.
	Connected func()
}
