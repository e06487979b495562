#include "fiber.h"

#include <cstdint>

#ifdef EMULATOR_UCONTEXT

namespace emulator {

// makecontext passes only ints.
void Fiber::enter(unsigned high, unsigned low) {
  Fiber* fiber = reinterpret_cast<Fiber*>(uint64_t{high} << 32 | low);
  fiber->entry_(fiber->argument_);
}

void Fiber::start(void* stack, size_t size, Entry entry, void* argument) {
  entry_ = entry;
  argument_ = argument;
  getcontext(&context_);
  context_.uc_stack.ss_sp = stack;
  context_.uc_stack.ss_size = size;
  context_.uc_link = nullptr;
  const uint64_t self = reinterpret_cast<uintptr_t>(this);
  makecontext(&context_, reinterpret_cast<void (*)()>(enter), 2, unsigned(self >> 32), unsigned(self));
}

void Fiber::switch_to(Fiber& next) {
  swapcontext(&context_, &next.context_);
}

}  // namespace emulator

#else

// swapcontext makes a system call for the signal mask. This saves only what the System V ABI asks for.
asm(R"(
  .pushsection .text
emulator_switch_stacks:
  push %rbp
  push %rbx
  push %r12
  push %r13
  push %r14
  push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15
  pop %r14
  pop %r13
  pop %r12
  pop %rbx
  pop %rbp
  ret
emulator_enter_fiber:
  mov %r15, %rdi
  call *%r14
  ud2
  .popsection
)");

extern "C" [[gnu::visibility("hidden")]] void emulator_switch_stacks(void** save, void* restore);
extern "C" [[gnu::visibility("hidden")]] void emulator_enter_fiber();

namespace emulator {

void Fiber::start(void* stack, size_t size, Entry entry, void* argument) {
  void** frame = reinterpret_cast<void**>(static_cast<char*>(stack) + size) - 7;
  frame[0] = argument;                                       // r15
  frame[1] = reinterpret_cast<void*>(entry);                 // r14
  frame[6] = reinterpret_cast<void*>(emulator_enter_fiber);  // the return address
  stack_pointer_ = frame;
}

void Fiber::switch_to(Fiber& next) {
  emulator_switch_stacks(&stack_pointer_, next.stack_pointer_);
}

}  // namespace emulator

#endif
