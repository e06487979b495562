// Package rnowtest holds tests only. They build the lockstep command and use it, as a user would, on
// whole projects: Lockstep's templates and, behind the build tag rnow, those inside the rnow package.
//
// The tagged tests need LOCKSTEP_RNOW_PYTHON, a Python with rnow 0.4.37, and LOCKSTEP_RNOW_OLD, a folder
// that holds the package of 0.2.4. They work on temporary copies of the templates, and install each one's
// requirements from the package index. Every other host is a stand-in on loopback, or is refused there.
package rnowtest
