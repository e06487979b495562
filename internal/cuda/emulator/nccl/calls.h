// The part of NCCL that the stand-in exports. The driver package's nccl_declarations.cc holds it to NVIDIA's
// nccl.h.
#ifndef LOCKSTEP_EMULATOR_NCCL_CALLS_H_
#define LOCKSTEP_EMULATOR_NCCL_CALLS_H_

#include <stddef.h>

struct CUstream_st;
struct ncclComm;

namespace stand_in {

struct Id {
  char folder[128];
};

// The fields that every version's configuration starts with.
struct Config {
  size_t size;
  unsigned magic;
  unsigned version;
  int blocking;
};

constexpr unsigned kMagic = 0xcafebeef;
enum Status {
  kSuccess,
  kCudaError,
  kSystemError,
  kInternalError,
  kInvalidArgument,
  kInvalidUsage,
  kRemoteError,
  kInProgress
};
enum { kSum = 0, kUint8 = 1, kFloat32 = 7 };

}  // namespace stand_in

#define STAND_IN_CALLS(CALL)                                                                             \
  CALL(int, ncclGetVersion, int* version)                                                                \
  CALL(const char*, ncclGetErrorString, int status)                                                      \
  CALL(const char*, ncclGetLastError, ncclComm* comm)                                                    \
  CALL(int, ncclGetUniqueId, stand_in::Id* id)                                                           \
  CALL(int, ncclCommInitRankConfig, ncclComm** comm, int size, stand_in::Id id, int rank,                \
       stand_in::Config* config)                                                                         \
  CALL(int, ncclCommGetAsyncError, ncclComm* comm, int* status)                                          \
  CALL(int, ncclCommFinalize, ncclComm* comm)                                                            \
  CALL(int, ncclCommDestroy, ncclComm* comm)                                                             \
  CALL(int, ncclCommAbort, ncclComm* comm)                                                               \
  CALL(int, ncclAllReduce, const void* src, void* dst, size_t count, int type, int op, ncclComm* comm,   \
       CUstream_st* stream)                                                                              \
  CALL(int, ncclAllGather, const void* src, void* dst, size_t count, int type, ncclComm* comm,           \
       CUstream_st* stream)                                                                              \
  CALL(int, ncclBroadcast, const void* src, void* dst, size_t count, int type, int root, ncclComm* comm, \
       CUstream_st* stream)

#endif  // LOCKSTEP_EMULATOR_NCCL_CALLS_H_
