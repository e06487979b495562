// Lazy streams, copies and graph capture.
#include <utility>

#include "context.h"

namespace emulator {
namespace {

void require_still_pinned(const std::weak_ptr<void>& buffer) {
  if (buffer.expired()) {
    throw Error{kIllegalAddress, "pinned memory was freed before its copy was waited for"};
  }
}

}  // namespace

void Context::enqueue(CUstream_st* handle, std::function<void()> work) {
  Stream& stream = streams[handle];
  (stream.capture ? *stream.capture : stream.pending).push_back(std::move(work));
}

void Context::synchronize(CUstream_st* handle) {
  drain(streams[handle]);
}

// The default stream goes last, so that a kernel that did not wait for its copies finds them missing.
void Context::synchronize_all() {
  streams.for_each([this](Stream& stream) { drain(stream); });
  drain(default_stream);
}

// The real call may return once it has staged the bytes, before they reach the device.
void Context::upload_pageable(u64 dst, const void* src, u64 size) {
  memory.find_copied(dst, size);
  const u8* bytes = static_cast<const u8*>(src);
  default_stream.pending.push_back([this, dst, staged = std::vector<u8>(bytes, bytes + size)] {
    memory.upload(dst, staged.data(), staged.size());
  });
}

// It waits for no other stream, as they are all non-blocking.
void Context::download_pageable(void* dst, u64 src, u64 size) {
  drain(default_stream);
  memory.download(dst, src, size);
}

void Context::drain(Stream& stream) {
  if (stream.capture) {
    stream.capture_invalidated = true;
    throw Error{kCaptureUnsupported, "waiting for a stream during its capture"};
  }
  const Work work = std::exchange(stream.pending, {});
  auto next = work.begin();
  try {
    for (; next != work.end(); ++next) {
      (*next)();
    }
  } catch (const Error& error) {
    if (error.status == kNotReady) {
      stream.pending.assign(next, work.end());
    } else {
      failure = error;
    }
    throw;
  }
}

// The real driver also takes pageable memory. It is refused here because Go may move or free it.
std::weak_ptr<void> Context::find_pinned(const void* memory, u64 size) const {
  const u8* start = static_cast<const u8*>(memory);
  auto buffer = pinned.upper_bound(start);
  if (buffer != pinned.begin()) {
    --buffer;
    if (u64(start - buffer->first) + size <= buffer->second->size()) {
      return buffer->second;
    }
  }
  throw Error{kInvalidValue,
              format("a copy's %llu bytes on the host are not within one pinned buffer", size)};
}

void Context::upload(u64 dst, const void* src, u64 size, CUstream_st* stream) {
  memory.find_copied(dst, size);
  enqueue(stream, [this, dst, src, size, buffer = find_pinned(src, size)] {
    require_still_pinned(buffer);
    memory.upload(dst, src, size);
  });
}

void Context::download(void* dst, u64 src, u64 size, CUstream_st* stream) {
  memory.find_copied(src, size);
  enqueue(stream, [this, dst, src, size, buffer = find_pinned(dst, size)] {
    require_still_pinned(buffer);
    memory.download(dst, src, size);
  });
}

void Context::begin_capture(CUstream_st* handle, int mode) {
  Stream& stream = streams[handle];
  if (stream.capture) {
    throw Error{kIllegalState, "the stream is being captured already"};
  }
  if (mode != kCaptureRelaxed) {
    throw Error{kNotSupported, "only a relaxed capture may end on another thread, as a goroutine's can"};
  }
  stream.capture.emplace();
  stream.capture_invalidated = false;
}

CUgraph_st* Context::end_capture(CUstream_st* handle) {
  Stream& stream = streams[handle];
  if (!stream.capture) {
    throw Error{kIllegalState, "the stream is not being captured"};
  }
  Work recorded = *std::exchange(stream.capture, std::nullopt);
  if (stream.capture_invalidated) {
    throw Error{kCaptureInvalidated, "the stream was waited for during its capture"};
  }
  return recordings.add(std::move(recorded));
}

}  // namespace emulator
