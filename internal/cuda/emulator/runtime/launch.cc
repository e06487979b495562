// Finds the translation of an image, and checks launches.
#include <dlfcn.h>

#include "arithmetic.h"
#include "context.h"

namespace emulator {
namespace {

constexpr u32 kDefaultShared = 48 << 10;
// The least among the supported cards, so that what runs here fits them all.
constexpr u32 kOptInShared = 99 << 10;

// An image is a fatbin, whose header gives its size, or PTX text.
u64 image_size(const char* image) {
  if (strncmp(image, "\x50\xed\x55\xba", 4) != 0) {
    return strlen(image);
  }
  return read_bytes<u16>(image + 6) + read_bytes<u64>(image + 8);
}

// FNV-1a, by which the Go side names each translation.
u64 image_hash(const char* image) {
  const u64 size = image_size(image);
  u64 hash = 0xcbf29ce484222325;
  for (u64 i = 0; i < size; i++) {
    hash = (hash ^ u8(image[i])) * 0x100000001b3;
  }
  return hash;
}

u32 static_shared(const Kernel& kernel) {
  u32 bytes = 0;
  for (const Range* variable = kernel.shared; variable->size != 0; variable++) {
    bytes += variable->size;
  }
  return bytes;
}

[[noreturn]] void refuse_launch(const Kernel& kernel, const std::string& reason) {
  throw Error{kInvalidValue, format("kernel %s: %s", kernel.name, reason.c_str())};
}

void check_shape(const Kernel& kernel, Dim3 grid, Dim3 block) {
  if (grid.x == 0 || grid.y == 0 || grid.z == 0) {
    refuse_launch(kernel, format("empty grid (%u, %u, %u)", grid.x, grid.y, grid.z));
  }
  if (grid.x > 0x7fffffff || grid.y > 0xffff || grid.z > 0xffff) {
    refuse_launch(kernel, format("grid (%u, %u, %u) is too large", grid.x, grid.y, grid.z));
  }
  const u128 threads = u128{block.x} * block.y * block.z;
  const u32 limit = kernel.max_threads != 0 ? kernel.max_threads : kMaxThreads;
  const Dim3& required = kernel.required_block;
  if (threads == 0 || threads > limit || block.z > 64 ||
      (required.x != 0 && memcmp(&required, &block, sizeof block) != 0)) {
    refuse_launch(kernel, format("block (%u, %u, %u) is outside the launch bounds (%u threads)", block.x,
                                 block.y, block.z, limit));
  }
}

std::vector<u8> read_parameters(const Kernel& kernel, void** extra) {
  const u8* buffer = nullptr;
  size_t size = 0;
  for (; extra != nullptr && reinterpret_cast<size_t>(extra[0]) != kLaunchEnd; extra += 2) {
    const size_t key = reinterpret_cast<size_t>(extra[0]);
    if (key == kLaunchBuffer) {
      buffer = static_cast<const u8*>(extra[1]);
    } else if (key == kLaunchBufferSize) {
      size = *static_cast<const size_t*>(extra[1]);
    } else {
      refuse_launch(kernel, format("unknown launch option %zu", key));
    }
  }
  if (buffer == nullptr) {
    size = 0;
  }
  if (size != kernel.parameter_bytes) {
    refuse_launch(kernel,
                  format("%zu bytes of arguments for %u bytes of parameters", size, kernel.parameter_bytes));
  }
  return {buffer, buffer + size};
}

}  // namespace

// Translations stay loaded: enqueued launches may outlive their module's handle.
CUmod_st* Context::load_module(const void* image) {
  const std::string path =
      setting("MODULES") + format("/%016llx.so", image_hash(static_cast<const char*>(image)));
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* module = library == nullptr ? nullptr : dlsym(library, "emulator_module");
  if (module == nullptr) {
    throw Error{kInvalidImage,
                format("the emulator was not built for this image, so one of them is stale (%s)", dlerror())};
  }
  return modules.add(static_cast<const Module*>(module));
}

CUfunc_st* Context::find_function(CUmod_st* module, const char* name) {
  for (const Kernel* kernel = modules[module]->kernels; kernel->name != nullptr; kernel++) {
    if (strcmp(kernel->name, name) == 0) {
      return functions.add({module, kernel, kDefaultShared - lesser(static_shared(*kernel), kDefaultShared)});
    }
  }
  throw Error{kNotFound, format("the module has no kernel %s", name)};
}

void Context::set_attribute(CUfunc_st* handle, int attribute, int value) {
  Function& function = functions[handle];
  if (attribute != kFunctionMaxDynamicShared) {
    throw Error{kNotSupported, format("function attribute %d", attribute)};
  }
  if (value < 0 || value + static_shared(*function.kernel) > kOptInShared) {
    refuse_launch(*function.kernel,
                  format("%d bytes of dynamic shared memory take a block past %u", value, kOptInShared));
  }
  function.max_dynamic_shared = value;
}

void Context::launch(CUfunc_st* handle, Dim3 grid, Dim3 block, u32 shared, CUstream_st* stream, void** params,
                     void** extra) {
  const Function& function = functions[handle];
  const Kernel& kernel = *function.kernel;
  check_shape(kernel, grid, block);
  if (shared > function.max_dynamic_shared) {
    refuse_launch(kernel, format("%u bytes of dynamic shared memory, and it has opted in to %u", shared,
                                 function.max_dynamic_shared));
  }
  if (params != nullptr) {
    throw Error{kNotSupported, "pass arguments as one buffer, whose size can be checked"};
  }
  const Launch launch{modules[function.module],
                      &kernel,
                      grid,
                      block,
                      shared,
                      read_parameters(kernel, extra),
                      order_setting(),
                      allows_uninitialised("shared"),
                      allows_uninitialised("global")};
  enqueue(stream, [this, launch] {
    machine.run(launch);
    log_launch(launch.kernel->name);
  });
}

void Context::log_launch(const char* name) {
  const std::string path = setting("LOG");
  if (path.empty() || logged[name] == path) {
    return;
  }
  append_to_file("LOG", path, format("%s\n", name));
  logged[name] = path;
}

}  // namespace emulator
