#include "nccl.h"

#include <dlfcn.h>
#include <stdio.h>

int nccl_load(Nccl* n, const char* path, char* message, size_t size) {
  // The library is never closed: NCCL keeps threads of its own.
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (library == NULL) {
    snprintf(message, size, "%s", dlerror());
    return 1;
  }
#define RESOLVE_CALL(result, name, ...)                     \
  n->name = (result (*)(__VA_ARGS__))dlsym(library, #name); \
  if (n->name == NULL) {                                    \
    snprintf(message, size, "%s has no %s", path, #name);   \
    return 1;                                               \
  }
  NCCL_CALLS(RESOLVE_CALL)
  return 0;
}

const char* nccl_error_name(const Nccl* n, int status) {
  return n->ncclGetErrorString(status);
}

const char* nccl_last_error(const Nccl* n) {
  return n->ncclGetLastError(n->comm);
}

int nccl_version(const Nccl* n, int* version) {
  return n->ncclGetVersion(version);
}

int nccl_new_id(const Nccl* n, NcclId* id) {
  return n->ncclGetUniqueId(id);
}

int nccl_join(Nccl* n, const NcclId* id, int rank, int size) {
  NcclConfig config = NCCL_NON_BLOCKING;
  return n->ncclCommInitRankConfig(&n->comm, size, *id, rank, &config);
}

int nccl_state(const Nccl* n) {
  int state = 0;
  int status = n->ncclCommGetAsyncError(n->comm, &state);
  return status != 0 ? status : state;
}

int nccl_finalize(const Nccl* n) {
  return n->ncclCommFinalize(n->comm);
}

int nccl_destroy(Nccl* n) {
  int status = n->ncclCommDestroy(n->comm);
  n->comm = NULL;
  return status;
}

int nccl_abort(Nccl* n) {
  int status = n->comm == NULL ? 0 : n->ncclCommAbort(n->comm);
  n->comm = NULL;
  return status;
}

int nccl_sum(const Nccl* n, Address values, size_t count, Stream stream) {
  return n->ncclAllReduce((void*)values, (void*)values, count, kNcclFloat32, kNcclSum, n->comm, stream);
}

int nccl_all_gather(const Nccl* n, Address all, Address mine, size_t size, Stream stream) {
  return n->ncclAllGather((void*)mine, (void*)all, size, kNcclUint8, n->comm, stream);
}

int nccl_broadcast(const Nccl* n, Address data, size_t size, Stream stream) {
  return n->ncclBroadcast((void*)data, (void*)data, size, kNcclUint8, 0, n->comm, stream);
}
