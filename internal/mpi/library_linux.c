#define _GNU_SOURCE
#include "library.h"

#include <dlfcn.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>

// A handle is a pointer in Open MPI and an int in MPICH. On x86-64 and arm64 Linux either takes a
// whole register or stack slot, and an int is the first half of a word, so one type carries both.
typedef uintptr_t MPI_Comm, MPI_Datatype, MPI_Op, MPI_Errhandler, MPI_Request;
typedef void MPI_Status;

// MPI itself is one per process.
static struct {
#define FUNCTION(name, parameters) int(*name) parameters;
#define HANDLE(name, symbol, value) uintptr_t name;
#define MARKER(name, open_mpi, mpich) void* name;
  MPI_FUNCTIONS(FUNCTION)
  MPI_HANDLES(HANDLE)
  MPI_MARKERS(MARKER)
  MPI_Request request;
  MPI_Comm closing;  // of its own, so that a rank that closes early cannot answer another's collective
} mpi;

// UCX and PSM take over SIGSEGV, SIGHUP and others when they load. Go needs its own handlers, which
// run on the alternate stack, for panics and for a graceful stop.
enum { STANDARD_SIGNALS = 32 };
static struct sigaction handlers[STANDARD_SIGNALS];

static void save_handlers(void) {
  for (int number = 1; number < STANDARD_SIGNALS; number++) {
    sigaction(number, NULL, &handlers[number]);
  }
}

static void restore_handlers(void) {
  for (int number = 1; number < STANDARD_SIGNALS; number++) {
    sigaction(number, &handlers[number], NULL);
  }
}

const char* library_load(const char* file, bool* is_open_mpi, char* version) {
  save_handlers();
  void* library = dlopen(file, RTLD_NOW | RTLD_GLOBAL);  // Open MPI's plug-ins need its symbols
  restore_handlers();
  if (library == NULL) {
    return dlerror();
  }
  *is_open_mpi = dlsym(library, "ompi_mpi_comm_world") != NULL;
#define FIND_FUNCTION(name, parameters)                    \
  if ((mpi.name = dlsym(library, "MPI_" #name)) == NULL) { \
    return dlerror();                                      \
  }
#define FIND_HANDLE(name, symbol, value) mpi.name = *is_open_mpi ? (uintptr_t)dlsym(library, #symbol) : value;
#define FIND_MARKER(name, open_mpi, mpich) mpi.name = (void*)(intptr_t)(*is_open_mpi ? open_mpi : mpich);
  MPI_FUNCTIONS(FIND_FUNCTION)
  MPI_HANDLES(FIND_HANDLE)
  MPI_MARKERS(FIND_MARKER)
  int length;
  mpi.Get_library_version(version, &length);
  return NULL;
}

int library_init(int* rank, int* size) {
  int provided;
  save_handlers();
  int code = mpi.Init_thread(NULL, NULL, ABI_THREAD_FUNNELED, &provided);
  restore_handlers();
  if (code != 0) {
    return code;
  }
  mpi.Comm_rank(mpi.COMM_WORLD, rank);
  mpi.Comm_size(mpi.COMM_WORLD, size);
  code = mpi.Comm_set_errhandler(mpi.COMM_WORLD, mpi.ERRORS_RETURN);
  return code != 0 ? code : mpi.Comm_dup(mpi.COMM_WORLD, &mpi.closing);
}

int library_finalize(void) {
  return mpi.Finalize();
}

void library_abort(int code) {
  mpi.Abort(mpi.COMM_WORLD, code);
}

void library_error_text(int code, char* text) {
  int length;
  mpi.Error_string(code, text, &length);
}

int library_broadcast(void* bytes, int count) {
  return mpi.Ibcast(bytes, count, mpi.BYTE, 0, mpi.COMM_WORLD, &mpi.request);
}

int library_gather(void* bytes, const int* counts, const int* offsets) {
  return mpi.Iallgatherv(mpi.IN_PLACE, 0, mpi.BYTE, bytes, counts, offsets, mpi.BYTE, mpi.COMM_WORLD,
                         &mpi.request);
}

int library_greet_all(void* bytes) {
  return mpi.Ialltoall(mpi.IN_PLACE, 0, mpi.BYTE, bytes, 1, mpi.BYTE, mpi.closing, &mpi.request);
}

int library_sum(size_t floats, int count) {
  return mpi.Iallreduce(mpi.IN_PLACE, (void*)floats, count, mpi.FLOAT, mpi.SUM, mpi.COMM_WORLD, &mpi.request);
}

int library_poll(int* done) {
  // Open MPI looks at its sockets on only every eighth call.
  enum { TESTS = 16 };
  for (int i = 0; i < TESTS; i++) {
    int code = mpi.Test(&mpi.request, done, mpi.STATUS_IGNORE);
    if (code != 0 || *done) {
      return code;
    }
  }
  sched_yield();  // the awaited rank may share this core
  return 0;
}
