#include "vm/base/process.h"

#include <absl/types/span.h>
#include <eagervm/name.h>
#include <link.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <fstream>
#include <mutex>
#include <set>
#include <string>
#include <thread>

#include "memory_reserve.h"
#include "vm/base/memory.h"
#include "vm/base/tuning.h"

namespace eagervm {
namespace internal {
namespace {

constinit std::mutex names_mutex;
constinit MemoryReserve memory_reserve(kMemoryReserve);

}  // namespace

int UsableCores() {
  cpu_set_t allowed;
  double cores = sched_getaffinity(getpid(), sizeof allowed, &allowed) == 0
                     ? CPU_COUNT(&allowed)
                     : std::thread::hardware_concurrency();
  double quota = 0, period = 0;  // With no quota, the file says "max".
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period) {
    cores = std::min(cores, std::ceil(quota / period));
  }
  return std::clamp<int>(cores, 1, kMaxStreamsPerDevice);
}

uint32_t NewKey() {
  static std::atomic<uint32_t> last = 0;
  const uint32_t id = ++last;
  return id != 0 ? id : ++last;
}

void RefillMemoryReserve() { memory_reserve.Refill(); }

void AwaitMemory() {
  if (!memory_reserve.GiveUp()) std::this_thread::sleep_for(kNap);
}

absl::Status OutOfMemory() {
  memory_reserve.GiveUp();
  try {
    return absl::ResourceExhaustedError("the host is out of memory");
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("");  // This takes no memory.
  }
}

AddressRange ReadOnlySegmentOf(const void* address) noexcept {
  AddressRange found = {reinterpret_cast<uintptr_t>(address), 0};
  dl_iterate_phdr(
      [](dl_phdr_info* module, size_t, void* data) {
        auto& range = *static_cast<AddressRange*>(data);
        for (const auto& segment : absl::MakeSpan(module->dlpi_phdr, module->dlpi_phnum)) {
          const uintptr_t begin = module->dlpi_addr + segment.p_vaddr;
          if (segment.p_type != PT_LOAD || range.begin - begin >= segment.p_memsz) continue;
          if ((segment.p_flags & PF_W) == 0) range = {begin, segment.p_memsz};
          return 1;
        }
        return 0;
      },
      &found);
  return found;
}

}  // namespace internal

// The count of a copy's owners comes just before its text.
using Owners = std::atomic<int64_t>;

const char* Label::Copy(std::string_view text) {
  text = text.substr(0, internal::kMaxNameBytes);
  auto* owners = new (operator new(sizeof(Owners) + text.size() + 1)) Owners(1);
  char* const copy = reinterpret_cast<char*>(owners + 1);
  copy[text.copy(copy, text.size())] = '\0';
  return copy;
}

void Label::AddOwners(const char* copy, int change) noexcept {
  Owners* const owners = reinterpret_cast<Owners*>(const_cast<char*>(copy)) - 1;
  if (owners->fetch_add(change) + change == 0) operator delete(owners);
}

Name Name::Intern(std::string_view text) {
  using internal::names_mutex;
  // A forked child may intern names too. See ForkCheck for why this is not a static's guard.
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, [] {
    const auto unlock = [] { names_mutex.unlock(); };
    pthread_atfork([] { names_mutex.lock(); }, unlock, unlock);
  });
  const std::lock_guard lock(names_mutex);
  static auto& names = *new std::set<std::string, std::less<>>;
  auto found = names.find(text);
  if (found == names.end()) found = names.emplace(text).first;
  return internal::NameAccess::Borrow(found->c_str());
}

}  // namespace eagervm
