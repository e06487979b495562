// The stand-in's settings are the environment variables LOCKSTEP_EMULATOR_<name>, read when they are needed.
#ifndef LOCKSTEP_EMULATOR_SETTINGS_H_
#define LOCKSTEP_EMULATOR_SETTINGS_H_

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <string>

#include "error.h"

namespace emulator {

inline std::string setting(const std::string& name) {
  const char* value = getenv(("LOCKSTEP_EMULATOR_" + name).c_str());
  return value == nullptr ? "" : value;
}

[[noreturn]] inline void refuse_setting(const char* name, const char* expected) {
  throw Error{kInvalidValue,
              format("LOCKSTEP_EMULATOR_%s is \"%s\": set it to %s", name, setting(name).c_str(), expected)};
}

inline int number_setting(const char* name, int fallback) {
  const std::string value = setting(name);
  if (value.size() > 9 || value.find_first_not_of("0123456789") != std::string::npos) {
    refuse_setting(name, "a whole number");
  }
  return value.empty() ? fallback : atoi(value.c_str());
}

// Appends to the file that a setting names, in one write, as other processes may be appending too.
inline void append_to_file(const char* name, const std::string& path, const std::string& text) {
  const int file = open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644);
  const bool written = file >= 0 && write(file, text.data(), text.size()) == ssize_t(text.size());
  if (file >= 0) {
    close(file);
  }
  if (!written) {
    refuse_setting(name, "a file that can be written");
  }
}

// The order in which blocks, warps and lanes take their turns.
enum class Order { kForward, kReversed, kShuffled };

inline Order order_setting() {
  const std::string value = setting("ORDER");
  if (value == "forward") {
    return Order::kForward;
  }
  if (value == "reversed") {
    return Order::kReversed;
  }
  if (value != "shuffled" && !value.empty()) {
    refuse_setting("ORDER", "forward, reversed or shuffled");
  }
  return Order::kShuffled;
}

inline bool allows_uninitialised(const char* space) {
  const std::string value = setting("ALLOW_UNINITIALISED");
  if (value != "shared" && value != "global" && !value.empty()) {
    refuse_setting("ALLOW_UNINITIALISED", "shared or global");
  }
  return value == space;
}

}  // namespace emulator

#endif  // LOCKSTEP_EMULATOR_SETTINGS_H_
