// Ranks as threads of one process. Like MPI, it sends a small message at once, and cannot take back
// a large one that nobody has received.
#pragma once

#include <eagervm/comm/transport.h>

#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>

#include "comm/world.h"

namespace eagervm::testing {

class Switchboard : public std::enable_shared_from_this<Switchboard> {
 public:
  static constexpr size_t kSmallMessage = 1024;

  // Rank i has devices[i] CPU devices.
  World Connect(const std::vector<int>& devices, const ContextOptions& options);
  size_t BytesSent(int from, int to);  // So far.
  size_t UnreadMessages();

  // Set these before Connect.
  std::vector<int> machines;  // By rank. If empty, all are on one.
  std::function<void(int rank, size_t bytes_to_send)> before_exchange;

 private:
  class Line;
  struct Letter {
    int from;
    int to;
    uint32_t tag;
    const char* data;
    size_t bytes;
    std::string copy;  // What `data` points to, if it is small.
    bool received = false;
  };

  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<std::shared_ptr<Letter>> letters_;
  int size_ = 0;
  std::vector<size_t> sent_;
};

}  // namespace eagervm::testing
