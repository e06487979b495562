// The part of the CUDA driver API that the stand-in exports. It is declared here so that building needs no
// toolkit; testdata/declarations.cc holds it to NVIDIA's cuda.h.
#ifndef LOCKSTEP_EMULATOR_API_H_
#define LOCKSTEP_EMULATOR_API_H_

#include <stddef.h>

struct CUctx_st;
struct CUstream_st;
struct CUmod_st;
struct CUfunc_st;
struct CUgraph_st;
struct CUgraphExec_st;

#define EMULATOR_CALLS(CALL)                                                                                 \
  CALL(cuDriverGetVersion, int* version)                                                                     \
  CALL(cuGetErrorName, int status, const char** name)                                                        \
  CALL(cuInit, unsigned flags)                                                                               \
  CALL(cuDeviceGetCount, int* count)                                                                         \
  CALL(cuDeviceGet, int* device, int ordinal)                                                                \
  CALL(cuDeviceGetName, char* name, int size, int device)                                                    \
  CALL(cuDeviceGetAttribute, int* value, int attribute, int device)                                          \
  CALL(cuDevicePrimaryCtxRetain, CUctx_st** context, int device)                                             \
  CALL(cuDevicePrimaryCtxRelease_v2, int device)                                                             \
  CALL(cuCtxSetCurrent, CUctx_st* context)                                                                   \
  CALL(cuCtxGetDevice, int* device)                                                                          \
  CALL(cuCtxSynchronize, void)                                                                               \
  CALL(cuMemGetInfo_v2, size_t* available, size_t* total)                                                    \
  CALL(cuMemAlloc_v2, unsigned long long* address, size_t size)                                              \
  CALL(cuMemFree_v2, unsigned long long address)                                                             \
  CALL(cuMemAllocHost_v2, void** memory, size_t size)                                                        \
  CALL(cuMemFreeHost, void* memory)                                                                          \
  CALL(cuMemcpyHtoD_v2, unsigned long long dst, const void* src, size_t size)                                \
  CALL(cuMemcpyDtoH_v2, void* dst, unsigned long long src, size_t size)                                      \
  CALL(cuMemcpyHtoDAsync_v2, unsigned long long dst, const void* src, size_t size, CUstream_st* stream)      \
  CALL(cuMemcpyDtoHAsync_v2, void* dst, unsigned long long src, size_t size, CUstream_st* stream)            \
  CALL(cuStreamCreate, CUstream_st** stream, unsigned flags)                                                 \
  CALL(cuStreamSynchronize, CUstream_st* stream)                                                             \
  CALL(cuStreamQuery, CUstream_st* stream)                                                                   \
  CALL(cuStreamDestroy_v2, CUstream_st* stream)                                                              \
  CALL(cuModuleLoadData, CUmod_st** module, const void* image)                                               \
  CALL(cuModuleGetFunction, CUfunc_st** function, CUmod_st* module, const char* name)                        \
  CALL(cuModuleUnload, CUmod_st* module)                                                                     \
  CALL(cuFuncSetAttribute, CUfunc_st* function, int attribute, int value)                                    \
  CALL(cuLaunchKernel, CUfunc_st* function, unsigned grid_x, unsigned grid_y, unsigned grid_z,               \
       unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared, CUstream_st* stream,           \
       void** params, void** extra)                                                                          \
  CALL(cuStreamBeginCapture_v2, CUstream_st* stream, int mode)                                               \
  CALL(cuStreamEndCapture, CUstream_st* stream, CUgraph_st** recording)                                      \
  CALL(cuGraphInstantiateWithFlags, CUgraphExec_st** graph, CUgraph_st* recording, unsigned long long flags) \
  CALL(cuGraphDestroy, CUgraph_st* recording)                                                                \
  CALL(cuGraphLaunch, CUgraphExec_st* graph, CUstream_st* stream)                                            \
  CALL(cuGraphExecDestroy, CUgraphExec_st* graph)

#define EMULATOR_ERRORS(ERROR)                                           \
  ERROR(kInvalidValue, CUDA_ERROR_INVALID_VALUE, 1)                      \
  ERROR(kOutOfMemory, CUDA_ERROR_OUT_OF_MEMORY, 2)                       \
  ERROR(kNoDevice, CUDA_ERROR_NO_DEVICE, 100)                            \
  ERROR(kInvalidDevice, CUDA_ERROR_INVALID_DEVICE, 101)                  \
  ERROR(kInvalidImage, CUDA_ERROR_INVALID_IMAGE, 200)                    \
  ERROR(kInvalidContext, CUDA_ERROR_INVALID_CONTEXT, 201)                \
  ERROR(kInvalidHandle, CUDA_ERROR_INVALID_HANDLE, 400)                  \
  ERROR(kIllegalState, CUDA_ERROR_ILLEGAL_STATE, 401)                    \
  ERROR(kNotFound, CUDA_ERROR_NOT_FOUND, 500)                            \
  ERROR(kNotReady, CUDA_ERROR_NOT_READY, 600)                            \
  ERROR(kIllegalAddress, CUDA_ERROR_ILLEGAL_ADDRESS, 700)                \
  ERROR(kMisalignedAddress, CUDA_ERROR_MISALIGNED_ADDRESS, 716)          \
  ERROR(kLaunchFailed, CUDA_ERROR_LAUNCH_FAILED, 719)                    \
  ERROR(kNotSupported, CUDA_ERROR_NOT_SUPPORTED, 801)                    \
  ERROR(kCaptureUnsupported, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, 900) \
  ERROR(kCaptureInvalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, 901)

#define EMULATOR_CONSTANTS(CONSTANT)                                                      \
  CONSTANT(kAttributeProcessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)            \
  CONSTANT(kAttributeMajor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)             \
  CONSTANT(kAttributeMinor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)             \
  CONSTANT(kFunctionMaxDynamicShared, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8) \
  CONSTANT(kStreamNonBlocking, CU_STREAM_NON_BLOCKING, 1)                                 \
  CONSTANT(kCaptureRelaxed, CU_STREAM_CAPTURE_MODE_RELAXED, 2)                            \
  CONSTANT(kLaunchEnd, CU_LAUNCH_PARAM_END_AS_INT, 0)                                     \
  CONSTANT(kLaunchBuffer, CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT, 1)                       \
  CONSTANT(kLaunchBufferSize, CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT, 2)

// Not part of CUDA: holds up a stream until ready returns true, as a kernel that waits for another card does.
// ready runs under the driver's lock.
extern "C" [[gnu::visibility("default")]] int emulator_stream_wait(CUstream_st* stream, bool (*ready)(void*),
                                                                   void* argument);

namespace emulator {

#define EMULATOR_ENUMERATE(name, cuda_name, value) name = value,
enum Status { kSuccess = 0, EMULATOR_ERRORS(EMULATOR_ENUMERATE) };
enum { EMULATOR_CONSTANTS(EMULATOR_ENUMERATE) };

}  // namespace emulator

#endif  // LOCKSTEP_EMULATOR_API_H_
