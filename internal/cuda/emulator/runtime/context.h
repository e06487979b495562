// The objects behind the driver's handles.
#ifndef LOCKSTEP_EMULATOR_CONTEXT_H_
#define LOCKSTEP_EMULATOR_CONTEXT_H_

#include <functional>
#include <map>

#include "machine.h"

namespace emulator {

// Objects of one kind. A handle is a number that is never given out again, so that a stale one is refused.
template <typename Handle, typename Object>
class Table {
 public:
  explicit Table(const char* kind) : kind_(kind) {}

  Handle* add(Object object) {
    objects_.emplace(++last_, std::move(object));
    return reinterpret_cast<Handle*>(last_);
  }

  Object& operator[](Handle* handle) {
    const auto found = objects_.find(reinterpret_cast<size_t>(handle));
    if (found == objects_.end()) {
      throw Error{kInvalidHandle, format("no such %s", kind_)};
    }
    return found->second;
  }

  void remove(Handle* handle) {
    (*this)[handle];
    objects_.erase(reinterpret_cast<size_t>(handle));
  }

  template <typename Visit>
  void for_each(Visit visit) {
    for (auto& entry : objects_) {
      visit(entry.second);
    }
  }

 private:
  const char* kind_;
  size_t last_ = 0;
  std::map<size_t, Object> objects_;
};

using Work = std::vector<std::function<void()>>;

// A stream does nothing until it is waited for, which is the latest that a real one may.
struct Stream {
  Work pending;
  std::optional<Work> capture;
  bool capture_invalidated = false;
};

struct Function {
  CUmod_st* module;
  const Kernel* kernel;
  u32 max_dynamic_shared;
};

// The primary context.
struct Context {
  Memory memory;
  Machine machine{memory};
  std::map<const u8*, std::shared_ptr<Mapping>> pinned;
  Table<CUstream_st, Stream> streams{"stream"};
  Stream default_stream;  // has only the copies that name no stream
  Table<CUmod_st, const Module*> modules{"module"};
  Table<CUfunc_st, Function> functions{"function"};
  Table<CUgraph_st, Work> recordings{"graph"};
  Table<CUgraphExec_st, Work> graphs{"executable graph"};
  std::map<std::string, std::string> logged;  // the file in which each kernel's launch was last noted
  std::optional<Error> failure;               // sticks until the context is released

  // stream.cc
  void enqueue(CUstream_st* stream, std::function<void()> work);
  void synchronize(CUstream_st* stream);
  void synchronize_all();
  void upload_pageable(u64 dst, const void* src, u64 size);
  void download_pageable(void* dst, u64 src, u64 size);
  void upload(u64 dst, const void* src, u64 size, CUstream_st* stream);
  void download(void* dst, u64 src, u64 size, CUstream_st* stream);
  void begin_capture(CUstream_st* stream, int mode);
  CUgraph_st* end_capture(CUstream_st* stream);

  // launch.cc
  CUmod_st* load_module(const void* image);
  CUfunc_st* find_function(CUmod_st* module, const char* name);
  void set_attribute(CUfunc_st* function, int attribute, int value);
  void launch(CUfunc_st* function, Dim3 grid, Dim3 block, u32 shared, CUstream_st* stream, void** params,
              void** extra);

 private:
  void drain(Stream& stream);
  std::weak_ptr<void> find_pinned(const void* start, u64 size) const;
  void log_launch(const char* name);
};

}  // namespace emulator

#endif  // LOCKSTEP_EMULATOR_CONTEXT_H_
