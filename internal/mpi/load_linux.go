package mpi

// #cgo LDFLAGS: -ldl
// #include <stdlib.h>
// #include "library.h"
import "C"

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"unsafe"
)

var usualFiles = map[Family][]string{
	OpenMPI: {"libmpi.so.40"},
	MPICH:   {"libmpich.so.12", "libmpi.so.12", "libmpi_cray.so.12"},
}

// mpichABI matches the versions of the libraries that share MPICH's interface.
var mpichABI = regexp.MustCompile(`MPICH|Intel|ParaStation`)

// load loads the first library that is there and suits the launcher, and returns its file.
func load(o Options) (string, error) {
	files := []string{o.Library}
	if o.Library == "" {
		files = nil
		for _, family := range o.Families {
			files = append(files, usualFiles[family]...)
		}
	}
	var reasons []string
	for _, file := range files {
		err := loadFile(file, o.Families)
		if err == nil {
			return file, nil
		}
		reasons = append(reasons, err.Error())
	}
	return "", fmt.Errorf("cannot load %s (%s): set %s to the library of the MPI that started this process, or add its folder to LD_LIBRARY_PATH",
		o.Families[0], strings.Join(reasons, "; "), LibraryVariable)
}

func loadFile(file string, suitable []Family) error {
	name := C.CString(file)
	defer C.free(unsafe.Pointer(name))
	var isOpenMPI C.bool
	var version [C.ABI_MAX_TEXT]C.char
	if problem := C.library_load(name, &isOpenMPI, &version[0]); problem != nil {
		return errors.New(C.GoString(problem))
	}
	family := MPICH
	if isOpenMPI {
		family = OpenMPI
	} else if !mpichABI.MatchString(C.GoString(&version[0])) {
		return fmt.Errorf("%s is neither Open MPI nor compatible with MPICH", file)
	}
	if !slices.Contains(suitable, family) {
		return fmt.Errorf("%s is %s", file, family)
	}
	return nil
}

// failure turns MPI's error code into an error, or nil.
func failure(code C.int) error {
	if code == 0 {
		return nil
	}
	var text [C.ABI_MAX_TEXT]C.char
	C.library_error_text(code, &text[0])
	return fmt.Errorf("MPI failed, as it does when a rank has died: %s", strings.Join(strings.Fields(C.GoString(&text[0])), " "))
}

// hideVariable takes a variable out of Go's copy of the environment, which children get, and leaves
// it in C's, which the library reads for as long as it runs.
func hideVariable(name string) {
	value, set := os.LookupEnv(name)
	if !set || os.Unsetenv(name) != nil {
		return
	}
	C.putenv(C.CString(name + "=" + value)) // which keeps the string
}
