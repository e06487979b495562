// Compiles, and exits with 0, only if abi.h agrees with the mpi.h that the compiler finds.
#include <assert.h>
#include <mpi.h>
#include <stdint.h>

#include "abi.h"

#define CHECK_FUNCTION(name, parameters) \
  static_assert(__builtin_types_compatible_p(__typeof__(MPI_##name), int parameters), #name);
MPI_FUNCTIONS(CHECK_FUNCTION)

static_assert(MPI_SUCCESS == 0, "success");
static_assert((int)MPI_THREAD_FUNNELED == (int)ABI_THREAD_FUNNELED, "the level of threading");
static_assert(MPI_MAX_LIBRARY_VERSION_STRING <= ABI_MAX_TEXT, "a version fits");
static_assert(MPI_MAX_ERROR_STRING <= ABI_MAX_TEXT, "an error fits");
static_assert(sizeof(MPI_Request) <= sizeof(uintptr_t), "a request fits a word");

#ifdef OPEN_MPI
#define CHECK_HANDLE(name, symbol, value) assert((uintptr_t)MPI_##name == (uintptr_t)(&symbol));
#define CHECK_MARKER(name, open_mpi, mpich) assert((intptr_t)MPI_##name == open_mpi);
#else
#define CHECK_HANDLE(name, symbol, value) assert(MPI_##name == value);
#define CHECK_MARKER(name, open_mpi, mpich) assert((intptr_t)MPI_##name == mpich);
#endif

int main(void) {
  MPI_HANDLES(CHECK_HANDLE)
  MPI_MARKERS(CHECK_MARKER)
  return 0;
}
