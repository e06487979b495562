// The exported calls. One lock guards everything, and kernels run on the thread that waits for them.
#include "api.h"

#include <mutex>

#include "context.h"

#define EMULATOR_EXPORT(name, ...) extern "C" [[gnu::visibility("default")]] int name(__VA_ARGS__);
EMULATOR_CALLS(EMULATOR_EXPORT)

using namespace emulator;

namespace {

struct Card {
  std::unique_ptr<Context> context;
  int retained = 0;
  size_t generation = 0;  // the handle of the context
};

struct Driver {
  std::mutex lock;
  std::map<int, Card> cards;
  size_t generations = 0;
  // The latest failure with each status. A goroutine may ask for it from another thread, and may still be
  // reading an older one, so none is ever freed.
  std::map<int, const std::string*> reports;
};

Driver& driver = *new Driver;
thread_local size_t current_generation = 0;

const char* status_name(int status) {
#define EMULATOR_NAME(name, cuda_name, value) \
  if (status == value) {                      \
    return #cuda_name;                        \
  }
  EMULATOR_ERRORS(EMULATOR_NAME)
  return status == kSuccess ? "CUDA_SUCCESS" : nullptr;
}

int report(const Error& error) {
  const std::string text = std::string(status_name(error.status)) + ": " + error.message;
  const std::string*& latest = driver.reports[error.status];
  if (latest == nullptr || *latest != text) {
    latest = new std::string(text);
  }
  return error.status;
}

template <typename Call>
int guarded(Call call) {
  const std::lock_guard<std::mutex> held(driver.lock);
  try {
    call();
    return kSuccess;
  } catch (const Error& error) {
    return report(error);
  } catch (const std::bad_alloc&) {
    return report({kOutOfMemory, "the host is out of memory"});
  }
}

int current_device() {
  for (const auto& [device, card] : driver.cards) {
    if (card.context != nullptr && card.generation == current_generation) {
      return device;
    }
  }
  throw Error{kInvalidContext, "this thread has no current context"};
}

template <typename Call>
int in_context(Call call) {
  return guarded([&] {
    Context& context = *driver.cards[current_device()].context;
    if (context.failure) {
      throw *context.failure;
    }
    call(context);
  });
}

// Repeats a call while a stream is held up, and lets other threads use the driver in between.
template <typename Call>
int waiting_in_context(Call call) {
  int status;
  while ((status = in_context(call)) == kNotReady) {
    usleep(1000);
  }
  return status;
}

int device_count() {
  return number_setting("DEVICES", 1);
}

void check_device(int device) {
  if (device < 0 || device >= device_count()) {
    throw Error{kInvalidDevice, format("there is no device %d", device)};
  }
}

int device_attribute(int attribute) {
  switch (attribute) {
    case kAttributeProcessors:
      return number_setting("PROCESSORS", 4);
    case kAttributeMajor:
      return number_setting("CAPABILITY", 80) / 10;
    case kAttributeMinor:
      return number_setting("CAPABILITY", 80) % 10;
    default:
      throw Error{kNotSupported, format("device attribute %d", attribute)};
  }
}

}  // namespace

int cuDriverGetVersion(int* version) {
  return guarded([&] { *version = number_setting("VERSION", 12090); });
}

// The name is followed by what went wrong, which is how a failed check reaches the caller.
int cuGetErrorName(int status, const char** name) {
  const std::lock_guard<std::mutex> held(driver.lock);
  const auto latest = driver.reports.find(status);
  *name = latest != driver.reports.end() ? latest->second->c_str() : status_name(status);
  return *name == nullptr ? kInvalidValue : kSuccess;
}

int cuInit(unsigned) {
  return guarded([] {
    if (device_count() == 0) {
      throw Error{kNoDevice, "LOCKSTEP_EMULATOR_DEVICES is 0"};
    }
  });
}

int cuDeviceGetCount(int* count) {
  return guarded([&] { *count = device_count(); });
}

int cuDeviceGet(int* device, int ordinal) {
  return guarded([&] {
    check_device(ordinal);
    *device = ordinal;
  });
}

int cuDeviceGetName(char* name, int size, int device) {
  return guarded([&] {
    check_device(device);
    snprintf(name, size, "Lockstep PTX emulator (not a GPU)");
  });
}

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  return guarded([&] {
    check_device(device);
    *value = device_attribute(attribute);
  });
}

int cuDevicePrimaryCtxRetain(CUctx_st** context, int device) {
  return guarded([&] {
    check_device(device);
    Card& card = driver.cards[device];
    if (card.retained++ == 0) {
      card.context = std::make_unique<Context>();
      card.generation = ++driver.generations;
    }
    *context = reinterpret_cast<CUctx_st*>(card.generation);
  });
}

int cuDevicePrimaryCtxRelease_v2(int device) {
  return guarded([&] {
    Card& card = driver.cards[device];
    if (card.retained == 0) {
      throw Error{kInvalidContext, "the context was released more often than it was retained"};
    }
    if (--card.retained == 0) {
      card.context.reset();
    }
  });
}

int cuCtxSetCurrent(CUctx_st* context) {
  current_generation = reinterpret_cast<size_t>(context);
  return kSuccess;
}

int cuCtxGetDevice(int* device) {
  return guarded([&] { *device = current_device(); });
}

int cuCtxSynchronize() {
  return waiting_in_context([&](Context& context) { context.synchronize_all(); });
}

int cuMemGetInfo_v2(size_t* available, size_t* total) {
  return in_context([&](Context& context) {
    *available = context.memory.available();
    *total = Memory::kCapacity;
  });
}

int cuMemAlloc_v2(unsigned long long* address, size_t size) {
  return in_context([&](Context& context) { *address = context.memory.allocate(size); });
}

int cuMemFree_v2(unsigned long long address) {
  return in_context([&](Context& context) { context.memory.release(address); });
}

int cuMemAllocHost_v2(void** memory, size_t size) {
  return in_context([&](Context& context) {
    const auto buffer = std::make_shared<Mapping>(size);
    context.pinned[buffer->bytes()] = buffer;
    *memory = buffer->bytes();
  });
}

int cuMemFreeHost(void* memory) {
  return in_context([&](Context& context) {
    if (context.pinned.erase(static_cast<const u8*>(memory)) == 0) {
      throw Error{kInvalidValue, "freeing host memory that is not a pinned buffer"};
    }
  });
}

int cuMemcpyHtoD_v2(unsigned long long dst, const void* src, size_t size) {
  return in_context([&](Context& context) { context.upload_pageable(dst, src, size); });
}

int cuMemcpyDtoH_v2(void* dst, unsigned long long src, size_t size) {
  return in_context([&](Context& context) { context.download_pageable(dst, src, size); });
}

int cuMemcpyHtoDAsync_v2(unsigned long long dst, const void* src, size_t size, CUstream_st* stream) {
  return in_context([&](Context& context) { context.upload(dst, src, size, stream); });
}

int cuMemcpyDtoHAsync_v2(void* dst, unsigned long long src, size_t size, CUstream_st* stream) {
  return in_context([&](Context& context) { context.download(dst, src, size, stream); });
}

int cuStreamCreate(CUstream_st** stream, unsigned flags) {
  return in_context([&](Context& context) {
    if (flags != kStreamNonBlocking) {
      throw Error{kNotSupported, "a stream that waits for the default stream"};
    }
    *stream = context.streams.add({});
  });
}

int cuStreamSynchronize(CUstream_st* stream) {
  return waiting_in_context([&](Context& context) { context.synchronize(stream); });
}

int emulator_stream_wait(CUstream_st* stream, bool (*ready)(void*), void* argument) {
  return in_context([&](Context& context) {
    context.enqueue(stream, [=] {
      if (!ready(argument)) {
        throw Error{kNotReady, "the stream waits for another card"};
      }
    });
  });
}

int cuStreamQuery(CUstream_st* stream) {
  return in_context([&](Context& context) { context.synchronize(stream); });
}

int cuStreamDestroy_v2(CUstream_st* stream) {
  return waiting_in_context([&](Context& context) {
    context.synchronize(stream);
    context.streams.remove(stream);
  });
}

int cuModuleLoadData(CUmod_st** module, const void* image) {
  return in_context([&](Context& context) { *module = context.load_module(image); });
}

int cuModuleGetFunction(CUfunc_st** function, CUmod_st* module, const char* name) {
  return in_context([&](Context& context) { *function = context.find_function(module, name); });
}

int cuModuleUnload(CUmod_st* module) {
  return in_context([&](Context& context) { context.modules.remove(module); });
}

int cuFuncSetAttribute(CUfunc_st* function, int attribute, int value) {
  return in_context([&](Context& context) { context.set_attribute(function, attribute, value); });
}

int cuLaunchKernel(CUfunc_st* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned shared, CUstream_st* stream, void** params,
                   void** extra) {
  return in_context([&](Context& context) {
    context.launch(function, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared, stream, params,
                   extra);
  });
}

int cuStreamBeginCapture_v2(CUstream_st* stream, int mode) {
  return in_context([&](Context& context) { context.begin_capture(stream, mode); });
}

int cuStreamEndCapture(CUstream_st* stream, CUgraph_st** recording) {
  return in_context([&](Context& context) { *recording = context.end_capture(stream); });
}

int cuGraphInstantiateWithFlags(CUgraphExec_st** graph, CUgraph_st* recording, unsigned long long) {
  return in_context([&](Context& context) { *graph = context.graphs.add(context.recordings[recording]); });
}

int cuGraphDestroy(CUgraph_st* recording) {
  return in_context([&](Context& context) { context.recordings.remove(recording); });
}

int cuGraphLaunch(CUgraphExec_st* graph, CUstream_st* stream) {
  return in_context([&](Context& context) {
    for (const auto& work : context.graphs[graph]) {
      context.enqueue(stream, work);
    }
  });
}

int cuGraphExecDestroy(CUgraphExec_st* graph) {
  return in_context([&](Context& context) { context.graphs.remove(graph); });
}
