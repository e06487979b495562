// Stacks that one OS thread switches between.
#ifndef LOCKSTEP_EMULATOR_FIBER_H_
#define LOCKSTEP_EMULATOR_FIBER_H_

#include <cstddef>

#if !defined(__x86_64__) || !defined(__ELF__)
#define EMULATOR_UCONTEXT
#endif

#ifdef EMULATOR_UCONTEXT
#include <ucontext.h>
#endif

namespace emulator {

class Fiber {
 public:
  using Entry = void (*)(void* argument);

  // The next switch to this fiber calls entry, which must not return. Whatever ran on it before is dropped.
  void start(void* stack, size_t size, Entry entry, void* argument);
  // Suspends the caller in this fiber and resumes next.
  void switch_to(Fiber& next);

 private:
#ifdef EMULATOR_UCONTEXT
  static void enter(unsigned high, unsigned low);

  ucontext_t context_;
  Entry entry_;
  void* argument_;
#else
  void* stack_pointer_;
#endif
};

}  // namespace emulator

#endif  // LOCKSTEP_EMULATOR_FIBER_H_
