// Compiles only if driver.h agrees with NVIDIA's cuda.h.
#include <cuda.h>

#include <string_view>
#include <type_traits>

#include "../driver.h"

// driver.h has int where cuda.h has an enumeration of that size.
template <class T>
using Plain = std::conditional_t<std::is_enum_v<T> && sizeof(T) == sizeof(int), int, T>;

template <class Result, class... Params>
auto plain(Result (*)(Params...)) -> Plain<Result> (*)(Plain<Params>...);

#define TEXT(name) #name

// cuda.h defines a name that has a newer version as that version's name.
#define CHECK_CALL(name, ...)                                                                    \
  static_assert(std::is_same_v<decltype(plain(&name)), int (*)(__VA_ARGS__)>, "type of " #name); \
  static_assert(std::string_view(#name) == TEXT(name), #name " has a newer version");
DRIVER_CALLS(CHECK_CALL)

#define CHECK_VALUE(ours, theirs) static_assert(int{ours} == int{theirs}, #ours)
CHECK_VALUE(kErrorOutOfMemory, CUDA_ERROR_OUT_OF_MEMORY);
CHECK_VALUE(kErrorStubLibrary, CUDA_ERROR_STUB_LIBRARY);
CHECK_VALUE(kErrorNoDevice, CUDA_ERROR_NO_DEVICE);
CHECK_VALUE(kErrorUnsupportedPTX, CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
CHECK_VALUE(kErrorNotReady, CUDA_ERROR_NOT_READY);
CHECK_VALUE(kAttributeProcessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
CHECK_VALUE(kAttributeMajor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
CHECK_VALUE(kAttributeMinor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
CHECK_VALUE(kFunctionMaxDynamicShared, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
CHECK_VALUE(kStreamNonBlocking, CU_STREAM_NON_BLOCKING);
CHECK_VALUE(kCaptureRelaxed, CU_STREAM_CAPTURE_MODE_RELAXED);
CHECK_VALUE(kLaunchEnd, CU_LAUNCH_PARAM_END_AS_INT);
CHECK_VALUE(kLaunchBuffer, CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT);
CHECK_VALUE(kLaunchBufferSize, CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT);
