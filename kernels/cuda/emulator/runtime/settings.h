// The stand-in's settings are the environment variables LOCKSTEP_EMULATOR_<name>, read when they are needed.
#ifndef LOCKSTEP_EMULATOR_SETTINGS_H_
#define LOCKSTEP_EMULATOR_SETTINGS_H_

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
