// A stand-in for libnccl, for non-blocking communicators on the stand-in driver. Everything happens as late
// as NCCL allows: a collective enters its stream only when the communicator has been asked for its state
// twice.
#include <dlfcn.h>

#include <cstdlib>
#include <cstring>
#include <functional>
#include <set>

#include "api.h"
#include "meeting.h"

#define EXPORT_CALL(result, name, ...) extern "C" [[gnu::visibility("default")]] result name(__VA_ARGS__);
STAND_IN_CALLS(EXPORT_CALL)

#define DECLARE_DRIVER_CALL(name, ...) extern "C" int name(__VA_ARGS__);
EMULATOR_CALLS(DECLARE_DRIVER_CALL)

#define DRIVER(name, ...) check_driver(reinterpret_cast<decltype(&name)>(driver_call(#name))(__VA_ARGS__))

using namespace stand_in;
using Address = unsigned long long;
using Parts = std::vector<std::string>;

// One collective: a copy to the host, a wait for the other ranks, and a copy back.
struct Collective {
  std::string call;
  size_t sent;
  std::function<std::string(const Parts&)> combine;
  bool posted = false;
};

// Never freed, so that a stale one is refused, and a stream may outlive it.
struct ncclComm {
  Meeting meeting;
  int rank, size, device;
  pid_t thread = gettid();
  std::function<bool()> pending;  // carries the last call on, until it returns true
  Collective collective;
  bool in_stream = false, ended = false;
  Error failure{kSuccess, ""};
  void* pinned = nullptr;
  size_t pinned_size = 0;
  Address scratch = 0;
};

namespace {

constexpr size_t kScratchBytes = 32 << 20;  // taken from the card at the first collective
thread_local std::string last_error;

std::string variable(const char* name, const char* fallback) {
  return getenv(name) != nullptr ? getenv(name) : fallback;
}

void* driver_call(const char* name) {
  void* driver = dlopen(variable("LOCKSTEP_CUDA_DRIVER", "libcuda.so.1").c_str(), RTLD_NOW | RTLD_NOLOAD);
  void* call = driver == nullptr ? nullptr : dlsym(driver, name);
  require(call != nullptr, kCudaError, "the stand-in for NCCL needs the stand-in driver");
  return call;
}

void check_driver(int status) {
  if (status != 0) {
    const char* name = "unknown error";
    reinterpret_cast<decltype(&cuGetErrorName)>(driver_call("cuGetErrorName"))(status, &name);
    throw Error{kCudaError, name};
  }
}

int guarded(const std::function<Status()>& call) {
  try {
    return call();
  } catch (const Error& error) {
    last_error = error.message;
    return error.status;
  }
}

int current_device() {
  int device;
  DRIVER(cuCtxGetDevice, &device);
  return device;
}

void require_live(const ncclComm* comm) {
  require(comm != nullptr && !comm->ended, kInvalidArgument, "no such communicator");
  require(comm->thread == gettid(), kInvalidUsage, "a non-blocking communicator is used from two threads");
  require(comm->device == current_device(), kInvalidUsage, "another card's context is current");
}

void require_idle(const ncclComm* comm) {
  require_live(comm);
  require(comm->failure.status == kSuccess, comm->failure.status, comm->failure.message);
  require(!comm->pending && !comm->in_stream, kInvalidUsage, "the last call is still in progress");
}

// After a failure it holds the stream up until the communicator is aborted, as NCCL's kernels do.
bool meet(void* argument) {
  ncclComm& comm = *static_cast<ncclComm*>(argument);
  if (comm.ended || comm.failure.status != kSuccess) {
    return comm.ended;
  }
  try {
    if (!comm.collective.posted) {
      comm.meeting.post(comm.collective.call,
                        std::string(static_cast<char*>(comm.pinned), comm.collective.sent));
      comm.collective.posted = true;
    }
    if (const Parts parts = comm.meeting.collect(); !parts.empty()) {
      const std::string result = comm.collective.combine(parts);
      memcpy(comm.pinned, result.data(), result.size());
      comm.in_stream = false;
    }
  } catch (const Error& error) {
    comm.failure = error;
  }
  return !comm.in_stream;
}

void reserve(ncclComm* comm, size_t size) {
  if (comm->scratch == 0) {
    DRIVER(cuMemAlloc_v2, &comm->scratch, kScratchBytes);
  }
  if (size > comm->pinned_size) {
    // The old buffer goes with the context: after an abort, a stream may still copy from it.
    DRIVER(cuMemAllocHost_v2, &comm->pinned, size);
    comm->pinned_size = size;
  }
}

Status start(ncclComm* comm, const Collective& collective, const void* src, void* dst, size_t received,
             CUstream_st* stream) {
  comm->pending = [=, asked = 0]() mutable {
    if (++asked < 2) {
      return false;
    }
    reserve(comm, received + 1);
    comm->collective = collective;
    comm->in_stream = true;
    if (collective.sent > 0) {
      DRIVER(cuMemcpyDtoHAsync_v2, comm->pinned, Address(src), collective.sent, stream);
    }
    DRIVER(emulator_stream_wait, stream, meet, comm);
    if (received > 0) {
      DRIVER(cuMemcpyHtoDAsync_v2, Address(dst), comm->pinned, received, stream);
    }
    return true;
  };
  return kInProgress;
}

std::string add_in_order(const Parts& parts) {
  std::string total = parts[0];
  float* sums = reinterpret_cast<float*>(total.data());
  for (size_t rank = 1; rank < parts.size(); rank++) {
    const float* terms = reinterpret_cast<const float*>(parts[rank].data());
    for (size_t i = 0; i < total.size() / sizeof(float); i++) {
      sums[i] += terms[i];
    }
  }
  return total;
}

std::string concatenate(const Parts& parts) {
  std::string all;
  for (const std::string& part : parts) {
    all += part;
  }
  return all;
}

Status end(ncclComm* comm) {
  comm->ended = true;
  comm->meeting.leave();
  if (comm->scratch != 0) {
    DRIVER(cuMemFree_v2, comm->scratch);
  }
  return kSuccess;
}

}  // namespace

int ncclGetVersion(int* version) {
  *version = atoi(variable("LOCKSTEP_EMULATOR_NCCL_VERSION", "21903").c_str());
  return kSuccess;
}

const char* ncclGetErrorString(int status) {
  static const char* names[] = {"no error",         "CUDA error",    "system error", "internal error",
                                "invalid argument", "invalid usage", "remote error", "in progress"};
  return names[status];
}

const char* ncclGetLastError(ncclComm*) {
  return last_error.c_str();
}

int ncclGetUniqueId(Id* id) {
  return guarded([&] {
    *id = {};
    snprintf(id->folder, sizeof id->folder, "%s/nccl-XXXXXX", variable("TMPDIR", "/tmp").c_str());
    require(mkdtemp(id->folder) != nullptr, kSystemError,
            "cannot make a folder in TMPDIR, or its name is too long");
    return kSuccess;
  });
}

int ncclCommInitRankConfig(ncclComm** result, int size, Id id, int rank, Config* config) {
  return guarded([&] {
    require(rank >= 0 && rank < size, kInvalidArgument, "no such rank");
    require(id.folder[sizeof id.folder - 1] == 0 && strstr(id.folder, "/nccl-") != nullptr, kInvalidArgument,
            "the ID is not from ncclGetUniqueId");
    require(config != nullptr && config->size >= sizeof(Config) && config->magic == kMagic &&
                config->blocking == 0,
            kInvalidArgument, "the configuration is not that of a non-blocking communicator");
    const int device = current_device();
    ncclComm* comm = *result = new ncclComm{Meeting(id.folder, rank, size), rank, size, device};
    comm->meeting.post("Init of " + std::to_string(size),
                       variable("CUDA_VISIBLE_DEVICES", "") + "/" + std::to_string(device));
    comm->pending = [comm] {
      const Parts cards = comm->meeting.collect();
      require(std::set(cards.begin(), cards.end()).size() == cards.size(), kInvalidUsage,
              "two ranks are on one card");
      return !cards.empty();
    };
    return kInProgress;
  });
}

int ncclCommGetAsyncError(ncclComm* comm, int* status) {
  return guarded([&] {
    require_live(comm);
    try {
      if (comm->failure.status == kSuccess && comm->pending && comm->pending()) {
        comm->pending = nullptr;
      }
    } catch (const Error& error) {
      comm->failure = error;
    }
    last_error = comm->failure.message;
    *status = comm->failure.status == kSuccess && comm->pending ? kInProgress : comm->failure.status;
    return kSuccess;
  });
}

int ncclCommFinalize(ncclComm* comm) {
  return guarded([&] {
    require_idle(comm);
    comm->pending = [] { return true; };
    return kInProgress;
  });
}

int ncclCommDestroy(ncclComm* comm) {
  return guarded([&] {
    require_idle(comm);
    return end(comm);
  });
}

int ncclCommAbort(ncclComm* comm) {
  return guarded([&] {
    require_live(comm);
    return end(comm);
  });
}

int ncclAllReduce(const void* src, void* dst, size_t count, int type, int op, ncclComm* comm,
                  CUstream_st* stream) {
  return guarded([&] {
    require_idle(comm);
    require(type == kFloat32 && op == kSum, kInvalidArgument, "the stand-in only adds float32");
    const size_t size = count * sizeof(float);
    return start(comm, {"AllReduce of " + std::to_string(count), size, add_in_order}, src, dst, size, stream);
  });
}

int ncclAllGather(const void* src, void* dst, size_t count, int type, ncclComm* comm, CUstream_st* stream) {
  return guarded([&] {
    require_idle(comm);
    require(type == kUint8, kInvalidArgument, "the stand-in only gathers bytes");
    const size_t received = count * comm->size, offset = Address(src) - Address(dst);
    require(offset >= received || offset == count * comm->rank, kInvalidArgument,
            "in place, a rank sends its own part");
    return start(comm, {"AllGather of " + std::to_string(count), count, concatenate}, src, dst, received,
                 stream);
  });
}

int ncclBroadcast(const void* src, void* dst, size_t count, int type, int root, ncclComm* comm,
                  CUstream_st* stream) {
  return guarded([&] {
    require_idle(comm);
    require(type == kUint8 && root >= 0 && root < comm->size, kInvalidArgument,
            "the stand-in only broadcasts bytes, from a rank");
    const std::string call = "Broadcast of " + std::to_string(count) + " from " + std::to_string(root);
    return start(comm, {call, comm->rank == root ? count : 0, concatenate}, src, dst, count, stream);
  });
}
