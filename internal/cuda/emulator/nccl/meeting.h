// How ranks reach each other: through the files of one folder.
#ifndef LOCKSTEP_EMULATOR_NCCL_MEETING_H_
#define LOCKSTEP_EMULATOR_NCCL_MEETING_H_

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <string>
#include <vector>

#include "calls.h"

namespace stand_in {

struct Error {
  Status status;
  std::string message;
};

inline void require(bool condition, Status status, const std::string& message) {
  if (!condition) {
    throw Error{status, message};
  }
}

// In each round, every rank posts the call that it makes and its bytes. It holds a lock for as long as it
// lives.
class Meeting {
 public:
  Meeting(const std::string& folder, int rank, int size) : folder_(folder), rank_(rank), size_(size) {
    mkdir(folder.c_str(), 0700);
    const std::string unfinished = path("locking", rank);
    lock_ = open(unfinished.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    require(lock_ >= 0 && flock(lock_, LOCK_EX) == 0, kSystemError, "cannot write to " + folder);
    require(link(unfinished.c_str(), path("lock", rank).c_str()) == 0, kInvalidUsage, "a rank joined twice");
  }

  void post(const std::string& call, const std::string& bytes) {
    call_ = call + "\n";
    const std::string unfinished = path("posting", rank_), text = call_ + bytes;
    FILE* file = fopen(unfinished.c_str(), "wbe");
    require(file != nullptr, kSystemError, "cannot create " + unfinished);
    const bool written = fwrite(text.data(), 1, text.size(), file) == text.size();
    require(fclose(file) == 0 && written && rename(unfinished.c_str(), posting(round_, rank_).c_str()) == 0,
            kSystemError, "cannot write " + unfinished);
  }

  // Returns the bytes of all ranks, which ends the round, or nothing while one has not posted.
  std::vector<std::string> collect() {
    bool complete = true;
    for (int rank = 0; rank < size_; rank++) {
      const bool gone = has_left(rank);  // first, as it may post and then leave
      if (access(posting(round_, rank).c_str(), F_OK) != 0) {
        require(!gone, kRemoteError, "rank " + std::to_string(rank) + " has gone");
        complete = false;
      }
    }
    std::vector<std::string> all;
    if (complete) {
      for (int rank = 0; rank < size_; rank++) {
        all.push_back(read_bytes(rank));
      }
      unlink(posting(round_++ - 1, rank_).c_str());  // all have read it, or they would not have posted
    }
    return all;
  }

  // The last to leave removes the folder.
  void leave() {
    close(lock_);
    for (int rank = 0; rank < size_; rank++) {
      if (!has_left(rank)) {
        return;
      }
    }
    if (DIR* entries = opendir(folder_.c_str())) {
      while (const dirent* entry = readdir(entries)) {
        unlinkat(dirfd(entries), entry->d_name, 0);
      }
      closedir(entries);
      rmdir(folder_.c_str());
    }
  }

 private:
  std::string path(const std::string& kind, int rank) const {
    return folder_ + "/" + kind + "." + std::to_string(rank);
  }
  std::string posting(long round, int rank) const { return path(std::to_string(round), rank); }

  bool has_left(int rank) const {
    const int lock = open(path("lock", rank).c_str(), O_RDONLY | O_CLOEXEC);
    if (lock < 0) {
      return false;  // it has yet to come
    }
    const bool unlocked = flock(lock, LOCK_SH | LOCK_NB) == 0;
    close(lock);
    return unlocked;
  }

  std::string read_bytes(int rank) const {
    FILE* file = fopen(posting(round_, rank).c_str(), "rbe");
    require(file != nullptr, kSystemError, "cannot read " + posting(round_, rank));
    std::string text;
    char block[1 << 16];
    while (const size_t size = fread(block, 1, sizeof block, file)) {
      text.append(block, size);
    }
    fclose(file);
    require(text.compare(0, call_.size(), call_) == 0, kInvalidUsage,
            "the ranks disagree: this one calls " + call_.substr(0, call_.size() - 1) + ", and rank " +
                std::to_string(rank) + " calls " + text.substr(0, text.find('\n')));
    return text.substr(call_.size());
  }

  std::string folder_, call_;
  int rank_, size_, lock_;
  long round_ = 0;
};

}  // namespace stand_in

#endif  // LOCKSTEP_EMULATOR_NCCL_MEETING_H_
