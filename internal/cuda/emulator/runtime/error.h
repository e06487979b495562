// Failed checks are thrown, and become a status where they reach the API.
#ifndef LOCKSTEP_EMULATOR_ERROR_H_
#define LOCKSTEP_EMULATOR_ERROR_H_

#include <cstdarg>
#include <cstdio>
#include <string>

#include "api.h"

namespace emulator {

struct Error {
  Status status;
  std::string message;
};

[[gnu::format(printf, 1, 2), gnu::cold]] inline std::string format(const char* pattern, ...) {
  char text[2048];
  va_list arguments;
  va_start(arguments, pattern);
  vsnprintf(text, sizeof text, pattern, arguments);
  va_end(arguments);
  return text;
}

}  // namespace emulator

#endif  // LOCKSTEP_EMULATOR_ERROR_H_
