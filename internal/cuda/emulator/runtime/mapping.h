#ifndef LOCKSTEP_EMULATOR_MAPPING_H_
#define LOCKSTEP_EMULATOR_MAPPING_H_

#include <sys/mman.h>

#include "error.h"
#include "thread.h"

namespace emulator {

// Zeroed host memory whose pages cost nothing until they are touched.
class Mapping {
 public:
  explicit Mapping(size_t size) : size_(size) {
    void* start =
        mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) {
      throw Error{kOutOfMemory, format("the host refused %zu bytes of address space", size)};
    }
    bytes_ = static_cast<u8*>(start);
  }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() { munmap(bytes_, size_); }

  u8* bytes() const { return bytes_; }
  size_t size() const { return size_; }

 private:
  u8* bytes_;
  size_t size_;
};

}  // namespace emulator

#endif  // LOCKSTEP_EMULATOR_MAPPING_H_
