// The part of NCCL that Lockstep calls. It is declared here so that building needs no NCCL;
// testdata/nccl_declarations.cc holds it to NVIDIA's nccl.h.
#ifndef LOCKSTEP_NCCL_H_
#define LOCKSTEP_NCCL_H_

#include <limits.h>

#include "driver.h"

enum {
  kNcclOldestVersion = 21903,  // the one whose NcclConfig this is; later ones read it by its size and version
  kNcclInProgress = 7,
  kNcclUint8 = 1,
  kNcclFloat32 = 7,
  kNcclSum = 0,
  kNcclIdBytes = 128,
};

typedef struct ncclComm* Communicator;

typedef struct {
  char bytes[kNcclIdBytes];
} NcclId;

typedef struct {
  size_t size;
  unsigned magic;
  unsigned version;
  int blocking;
  int cgaClusterSize;
  int minCTAs;
  int maxCTAs;
  const char* netName;
  int splitShare;
} NcclConfig;

// Calls return at once, so that the caller can give up on a peer. INT_MIN leaves a field to NCCL.
#define NCCL_NON_BLOCKING \
  {sizeof(NcclConfig), 0xcafebeef, kNcclOldestVersion, 0, INT_MIN, INT_MIN, INT_MIN, NULL, INT_MIN}

#define NCCL_CALLS(CALL)                                                                                    \
  CALL(int, ncclGetVersion, int* version)                                                                   \
  CALL(const char*, ncclGetErrorString, int status)                                                         \
  CALL(const char*, ncclGetLastError, Communicator comm)                                                    \
  CALL(int, ncclGetUniqueId, NcclId* id)                                                                    \
  CALL(int, ncclCommInitRankConfig, Communicator* comm, int size, NcclId id, int rank, NcclConfig* config)  \
  CALL(int, ncclCommGetAsyncError, Communicator comm, int* status)                                          \
  CALL(int, ncclCommFinalize, Communicator comm)                                                            \
  CALL(int, ncclCommDestroy, Communicator comm)                                                             \
  CALL(int, ncclCommAbort, Communicator comm)                                                               \
  CALL(int, ncclAllReduce, const void* src, void* dst, size_t count, int type, int op, Communicator comm,   \
       Stream stream)                                                                                       \
  CALL(int, ncclAllGather, const void* src, void* dst, size_t count, int type, Communicator comm,           \
       Stream stream)                                                                                       \
  CALL(int, ncclBroadcast, const void* src, void* dst, size_t count, int type, int root, Communicator comm, \
       Stream stream)

// One loaded library, and at most one communicator.
typedef struct {
#define DECLARE_CALL(result, name, ...) result (*name)(__VA_ARGS__);
  NCCL_CALLS(DECLARE_CALL)
#undef DECLARE_CALL
  Communicator comm;
} Nccl;

// Returns 0, or writes to message why the library did not load or which call it lacks.
int nccl_load(Nccl* n, const char* path, char* message, size_t size);
const char* nccl_error_name(const Nccl* n, int status);
const char* nccl_last_error(const Nccl* n);

// The rest return NCCL's status. From nccl_join on, they need the thread to be in the card's context.
int nccl_version(const Nccl* n, int* version);
int nccl_new_id(const Nccl* n, NcclId* id);
int nccl_join(Nccl* n, const NcclId* id, int rank, int size);
int nccl_state(const Nccl* n);
int nccl_finalize(const Nccl* n);
int nccl_destroy(Nccl* n);
int nccl_abort(Nccl* n);

int nccl_sum(const Nccl* n, Address values, size_t count, Stream stream);
int nccl_all_gather(const Nccl* n, Address all, Address mine, size_t size, Stream stream);
int nccl_broadcast(const Nccl* n, Address data, size_t size, Stream stream);

#endif  // LOCKSTEP_NCCL_H_
