// Compiles only if the stand-in's calls and constants are those of NVIDIA's cuda.h.
#include <cuda.h>

#include <type_traits>

#include "api.h"

// The stand-in has an int wherever NVIDIA has an enumeration.
template <class T>
using Plain = std::conditional_t<
    std::is_enum_v<T> && sizeof(std::conditional_t<std::is_enum_v<T>, T, char>) == sizeof(int), int, T>;

template <class Result, class... Arguments>
auto plain(Result (*)(Arguments...)) -> Plain<Result> (*)(Plain<Arguments>...);

// In cuda.h, a name that lacks its _v2 is a macro for the name that has it.
#define SPELLING(name) #name
#define CHECK_CALL(name, ...)                                                        \
  static_assert(std::is_same_v<decltype(plain(name)), int (*)(__VA_ARGS__)>, #name); \
  static_assert(sizeof(#name) == sizeof(SPELLING(name)), #name " is an old interface");
EMULATOR_CALLS(CHECK_CALL)

#define CHECK_CONSTANT(name, cuda_name, value) \
  static_assert(int(emulator::name) == int(cuda_name), #cuda_name);
EMULATOR_ERRORS(CHECK_CONSTANT)
EMULATOR_CONSTANTS(CHECK_CONSTANT)

int main() {}
