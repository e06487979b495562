// The part of the CUDA driver API that Lockstep calls. It is declared here so that building needs no
// toolkit; testdata/declarations.cc holds it to NVIDIA's cuda.h.
#ifndef LOCKSTEP_DRIVER_H_
#define LOCKSTEP_DRIVER_H_

#include <stddef.h>

typedef unsigned long long Address;
typedef struct CUctx_st* Context;
typedef struct CUstream_st* Stream;
typedef struct CUmod_st* Module;
typedef struct CUfunc_st* Function;
typedef struct CUgraph_st* Recording;
typedef struct CUgraphExec_st* Graph;

// Every call returns a status. The names are those of the library's symbols: without its _v2 suffix, a
// name would resolve to an older interface.
#define DRIVER_CALLS(CALL)                                                                                  \
  CALL(cuDriverGetVersion, int* version)                                                                    \
  CALL(cuGetErrorName, int status, const char** name)                                                       \
  CALL(cuInit, unsigned flags)                                                                              \
  CALL(cuDeviceGetCount, int* count)                                                                        \
  CALL(cuDeviceGet, int* device, int ordinal)                                                               \
  CALL(cuDeviceGetName, char* name, int size, int device)                                                   \
  CALL(cuDeviceGetAttribute, int* value, int attribute, int device)                                         \
  CALL(cuDevicePrimaryCtxRetain, Context* context, int device)                                              \
  CALL(cuDevicePrimaryCtxRelease_v2, int device)                                                            \
  CALL(cuCtxSetCurrent, Context context)                                                                    \
  CALL(cuMemGetInfo_v2, size_t* available, size_t* total)                                                   \
  CALL(cuMemAlloc_v2, Address* address, size_t size)                                                        \
  CALL(cuMemFree_v2, Address address)                                                                       \
  CALL(cuMemAllocHost_v2, void** memory, size_t size)                                                       \
  CALL(cuMemFreeHost, void* memory)                                                                         \
  CALL(cuMemcpyHtoDAsync_v2, Address dst, const void* src, size_t size, Stream stream)                      \
  CALL(cuMemcpyDtoHAsync_v2, void* dst, Address src, size_t size, Stream stream)                            \
  CALL(cuStreamCreate, Stream* stream, unsigned flags)                                                      \
  CALL(cuStreamSynchronize, Stream stream)                                                                  \
  CALL(cuStreamQuery, Stream stream)                                                                        \
  CALL(cuStreamDestroy_v2, Stream stream)                                                                   \
  CALL(cuModuleLoadData, Module* module, const void* image)                                                 \
  CALL(cuModuleGetFunction, Function* function, Module module, const char* name)                            \
  CALL(cuModuleUnload, Module module)                                                                       \
  CALL(cuFuncSetAttribute, Function function, int attribute, int value)                                     \
  CALL(cuLaunchKernel, Function function, unsigned grid_x, unsigned grid_y, unsigned grid_z,                \
       unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared, Stream stream, void** params, \
       void** extra)                                                                                        \
  CALL(cuStreamBeginCapture_v2, Stream stream, int mode)                                                    \
  CALL(cuStreamEndCapture, Stream stream, Recording* recording)                                             \
  CALL(cuGraphInstantiateWithFlags, Graph* graph, Recording recording, unsigned long long flags)            \
  CALL(cuGraphDestroy, Recording recording)                                                                 \
  CALL(cuGraphLaunch, Graph graph, Stream stream)                                                           \
  CALL(cuGraphExecDestroy, Graph graph)

enum {
  kErrorOutOfMemory = 2,
  kErrorStubLibrary = 34,
  kErrorNoDevice = 100,
  kErrorUnsupportedPTX = 222,
  kErrorNotReady = 600,
  kAttributeProcessors = 16,
  kAttributeMajor = 75,
  kAttributeMinor = 76,
  kFunctionMaxDynamicShared = 8,
  kStreamNonBlocking = 1,
  kCaptureRelaxed = 2,
  kLaunchEnd = 0,
  kLaunchBuffer = 1,
  kLaunchBufferSize = 2,
};

// One loaded library, and one card with its context and stream.
typedef struct {
#define DECLARE_CALL(name, ...) int (*name)(__VA_ARGS__);
  DRIVER_CALLS(DECLARE_CALL)
#undef DECLARE_CALL
  int device;
  Context context;
  Stream stream;
} Driver;

// Returns 0, or writes to message why the library did not load. Calls that it lacks stay null.
int driver_load(Driver* d, const char* path, char* message, size_t size);
// Returns the name of a call that the library lacks, or null.
const char* driver_missing_call(const Driver* d);
const char* driver_error_name(const Driver* d, int status);

// The rest return the driver's status.
int driver_version(const Driver* d, int* version);
int driver_count(const Driver* d, int* count);
int driver_select(Driver* d, int ordinal, char* name, int size);
int driver_attribute(const Driver* d, int attribute, int* value);
int driver_start(Driver* d);
int driver_enter(const Driver* d);
int driver_stop(Driver* d);

int driver_available(const Driver* d, size_t* available);
int driver_alloc(const Driver* d, Address* address, size_t size);
int driver_free(const Driver* d, Address address);
int driver_alloc_host(const Driver* d, void** memory, size_t size);
int driver_free_host(const Driver* d, void* memory);
int driver_upload(const Driver* d, Address dst, const void* src, size_t size);
int driver_download(const Driver* d, void* dst, Address src, size_t size);
int driver_sync(const Driver* d);
int driver_query(const Driver* d);

int driver_load_module(const Driver* d, Module* module, const void* image);
int driver_unload_module(const Driver* d, Module module);
int driver_function(const Driver* d, Function* function, Module module, const char* name, int shared);
int driver_launch(const Driver* d, Function function, unsigned x, unsigned y, unsigned z, unsigned threads,
                  unsigned shared, void* params, size_t size);

int driver_begin_capture(const Driver* d);
int driver_end_capture(const Driver* d, Graph* graph);
int driver_launch_graph(const Driver* d, Graph graph);
int driver_free_graph(const Driver* d, Graph graph);

#endif  // LOCKSTEP_DRIVER_H_
