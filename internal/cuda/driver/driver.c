#include "driver.h"

#include <dlfcn.h>
#include <stdio.h>

#define TRY(call)         \
  do {                    \
    int status_ = (call); \
    if (status_ != 0) {   \
      return status_;     \
    }                     \
  } while (0)

// The current context belongs to the OS thread, and a goroutine may be on another one at each call.
#define ENTER(d) TRY(driver_enter(d))

int driver_load(Driver* d, const char* path, char* message, size_t size) {
  // The library is never closed: the driver keeps threads of its own.
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (library == NULL) {
    snprintf(message, size, "%s", dlerror());
    return 1;
  }
#define RESOLVE_CALL(name, ...) d->name = (int (*)(__VA_ARGS__))dlsym(library, #name);
  DRIVER_CALLS(RESOLVE_CALL)
  return 0;
}

const char* driver_missing_call(const Driver* d) {
#define CHECK_CALL(name, ...) \
  if (d->name == NULL) {      \
    return #name;             \
  }
  DRIVER_CALLS(CHECK_CALL)
  return NULL;
}

const char* driver_error_name(const Driver* d, int status) {
  const char* name = NULL;
  if (d->cuGetErrorName(status, &name) != 0 || name == NULL) {
    return "unknown error";
  }
  return name;
}

int driver_version(const Driver* d, int* version) {
  return d->cuDriverGetVersion(version);
}

int driver_count(const Driver* d, int* count) {
  TRY(d->cuInit(0));
  return d->cuDeviceGetCount(count);
}

int driver_select(Driver* d, int ordinal, char* name, int size) {
  TRY(d->cuDeviceGet(&d->device, ordinal));
  return d->cuDeviceGetName(name, size, d->device);
}

int driver_attribute(const Driver* d, int attribute, int* value) {
  return d->cuDeviceGetAttribute(value, attribute, d->device);
}

int driver_start(Driver* d) {
  TRY(d->cuDevicePrimaryCtxRetain(&d->context, d->device));
  ENTER(d);
  return d->cuStreamCreate(&d->stream, kStreamNonBlocking);
}

int driver_enter(const Driver* d) {
  return d->cuCtxSetCurrent(d->context);
}

int driver_stop(Driver* d) {
  if (d->context == NULL) {
    return 0;
  }
  // A failed context refuses these two calls, and must be released all the same.
  if (d->stream != NULL && d->cuCtxSetCurrent(d->context) == 0) {
    d->cuStreamDestroy_v2(d->stream);
  }
  return d->cuDevicePrimaryCtxRelease_v2(d->device);
}

int driver_available(const Driver* d, size_t* available) {
  size_t total;
  ENTER(d);
  return d->cuMemGetInfo_v2(available, &total);
}

int driver_alloc(const Driver* d, Address* address, size_t size) {
  ENTER(d);
  return d->cuMemAlloc_v2(address, size);
}

int driver_free(const Driver* d, Address address) {
  ENTER(d);
  return d->cuMemFree_v2(address);
}

int driver_alloc_host(const Driver* d, void** memory, size_t size) {
  ENTER(d);
  return d->cuMemAllocHost_v2(memory, size);
}

int driver_free_host(const Driver* d, void* memory) {
  ENTER(d);
  return d->cuMemFreeHost(memory);
}

int driver_upload(const Driver* d, Address dst, const void* src, size_t size) {
  ENTER(d);
  return d->cuMemcpyHtoDAsync_v2(dst, src, size, d->stream);
}

int driver_download(const Driver* d, void* dst, Address src, size_t size) {
  ENTER(d);
  return d->cuMemcpyDtoHAsync_v2(dst, src, size, d->stream);
}

int driver_sync(const Driver* d) {
  ENTER(d);
  return d->cuStreamSynchronize(d->stream);
}

int driver_query(const Driver* d) {
  ENTER(d);
  return d->cuStreamQuery(d->stream);
}

int driver_load_module(const Driver* d, Module* module, const void* image) {
  ENTER(d);
  return d->cuModuleLoadData(module, image);
}

int driver_unload_module(const Driver* d, Module module) {
  ENTER(d);
  return d->cuModuleUnload(module);
}

int driver_function(const Driver* d, Function* function, Module module, const char* name, int shared) {
  ENTER(d);
  TRY(d->cuModuleGetFunction(function, module, name));
  if (shared == 0) {
    return 0;
  }
  return d->cuFuncSetAttribute(*function, kFunctionMaxDynamicShared, shared);
}

int driver_launch(const Driver* d, Function function, unsigned x, unsigned y, unsigned z, unsigned threads,
                  unsigned shared, void* params, size_t size) {
  // Unlike a list of pointers, a buffer tells the driver its size, which can then be checked.
  void* extra[] = {(void*)kLaunchBuffer, params, (void*)kLaunchBufferSize, &size, (void*)kLaunchEnd};
  ENTER(d);
  return d->cuLaunchKernel(function, x, y, z, threads, 1, 1, shared, d->stream, NULL, extra);
}

int driver_begin_capture(const Driver* d) {
  ENTER(d);
  // Only a relaxed capture may end on another thread.
  return d->cuStreamBeginCapture_v2(d->stream, kCaptureRelaxed);
}

int driver_end_capture(const Driver* d, Graph* graph) {
  Recording recording;
  ENTER(d);
  TRY(d->cuStreamEndCapture(d->stream, &recording));
  int instantiated = d->cuGraphInstantiateWithFlags(graph, recording, 0);
  int destroyed = d->cuGraphDestroy(recording);
  return instantiated != 0 ? instantiated : destroyed;
}

int driver_launch_graph(const Driver* d, Graph graph) {
  ENTER(d);
  return d->cuGraphLaunch(graph, d->stream);
}

int driver_free_graph(const Driver* d, Graph graph) {
  ENTER(d);
  return d->cuGraphExecDestroy(graph);
}
