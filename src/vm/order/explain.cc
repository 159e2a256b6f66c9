// The text of Vm::Explain. It reads entries while workers run them, which is safe because headers
// and waits never change and only the VM thread frees a chunk.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <string>
#include <utility>

#include "vm/order/scheduler.h"

namespace eagervm::internal {
namespace {

std::string Title(Entry& entry) {
  const char* name = entry.message().name;
  return fmt::format("#{} {:.100}", entry.order, *name != '\0' ? name : "(unnamed)");
}

std::string Reason(const Point& wait) {
  Queue* queue = OwnerOf(wait);
  if (queue == nullptr) return wait.timeline->label();
  std::string text = queue->options().label;
  const bool is_pool = queue->options().order == Queue::Order::kNone;
  queue->ForEachUnfinished([&](Entry& entry, Point done, const char*) {
    if (is_pool ? done == wait : done.number == wait.number)
      text = fmt::format("{} on {}", Title(entry), text);
  });
  return text;
}

// `previous` is the entry that it is in line behind, if any.
std::string LineOf(Entry& entry, const char* activity, Entry* previous) {
  std::vector<std::string> reasons;
  size_t unmet = 0;
  for (const Point& wait : entry.waits()) {
    if (!wait.Reached() && ++unmet <= kMaxExplained) reasons.push_back(Reason(wait));
  }
  if (unmet > kMaxExplained) reasons.push_back(fmt::format("{} more", unmet - kMaxExplained));
  if ((activity == nullptr || !reasons.empty()) && previous != nullptr) {
    reasons.push_back(Title(*previous) + " ahead of it");
  }
  return fmt::format("  {} ({}:{}) {}\n", Title(entry), entry.message().file, entry.message().line,
                     reasons.empty() ? (activity != nullptr ? activity : "has finished")
                                     : fmt::format("waits for {}", fmt::join(reasons, ", and ")));
}

std::string Lines(Queue& queue) {
  std::string text;
  Entry* previous = nullptr;
  size_t count = 0;
  queue.ForEachUnfinished([&](Entry& entry, Point, const char* activity) {
    if (++count <= kMaxExplained) text += LineOf(entry, activity, previous);
    if (queue.options().order != Queue::Order::kNone) previous = &entry;
  });
  if (count > kMaxExplained) text += fmt::format("  and {} more\n", count - kMaxExplained);
  return count == 0 ? text : queue.options().label + ":\n" + text;
}

}  // namespace

std::string Scheduler::Describe() {
  Publish();
  Refresh();
  dropped_.StopPolling();
  // Every wait points to earlier work, so the cause of a stall is among the oldest.
  std::vector<std::pair<uint64_t, Queue*>> queues;
  for (Queue* queue : busy_) {
    uint64_t oldest = kNever;
    queue->ForEachUnfinished(
        [&](Entry& entry, Point, const char*) { oldest = std::min(oldest, entry.order); });
    queues.emplace_back(oldest, queue);
  }
  std::ranges::sort(queues);

  std::string text;
  for (const auto& [oldest, queue] : absl::MakeSpan(queues).subspan(0, kMaxExplained)) {
    text += Lines(*queue);
  }
  if (queues.size() > kMaxExplained) {
    text += fmt::format("and {} more streams\n", queues.size() - kMaxExplained);
  }
  text += Lines(builtin_.infer_callbacks) + Lines(builtin_.compute_callbacks);
  if (const size_t count = ready_callbacks_.unfinished()) {
    text += fmt::format("OnReady callbacks that have yet to return: {}\n", count);
  }
  if (const size_t count = releases_.unfinished()) {
    text += fmt::format("release functions that have yet to return: {}\n", count);
  }
  if (text.empty() && holds_.any_open()) {
    return "nothing is unfinished, but a lease is held\n";
  }
  return text.empty() ? "nothing is unfinished\n" : text;
}

}  // namespace eagervm::internal
