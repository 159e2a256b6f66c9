// What a thread is doing for a Vm, which decides whether it may wait.
#pragma once

#include <eagervm/options.h>
#include <pthread.h>

#include <string>
#include <utility>

#include "vm/run/worker_group.h"

namespace eagervm::internal {

enum class Role { kOutside, kScheduler, kWorker, kCallbacks };

struct ThreadRole {
  const VmOptions* vm = nullptr;  // The address of its options stands for the Vm.
  Role role = Role::kOutside;
  Worker* worker = nullptr;
};
[[gnu::tls_model("initial-exec")]] inline thread_local constinit ThreadRole this_thread;

// Another Vm's threads are outside.
inline ThreadRole RoleIn(const VmOptions& vm) {
  if (this_thread.vm != &vm) return {};
  const bool stands_in = this_thread.worker != nullptr && this_thread.worker->has_scheduler;
  return stands_in ? ThreadRole{&vm, Role::kScheduler} : this_thread;
}

class ScopedRole {
 public:
  ScopedRole(const VmOptions& vm, Role role, Worker* worker = nullptr)
      : outer_(std::exchange(this_thread, {&vm, role, worker})) {}
  ScopedRole(const ScopedRole&) = delete;
  ~ScopedRole() { this_thread = outer_; }

 private:
  const ThreadRole outer_;
};

// Names the calling thread, and runs `body` on it between the embedder's thread hooks.
inline void RunBetweenHooks(const VmOptions& vm, const std::string& name,
                            absl::FunctionRef<void()> body) {
  pthread_setname_np(pthread_self(), name.substr(0, 15).c_str());  // The kernel's limit.
  const ScopedDefaultFloatMode float_mode;
  const ScopedRole role(vm, Role::kCallbacks);  // A hook may not wait on the Vm either.
  const auto call = [&](const std::function<void(const std::string&)>& hook) {
    if (hook) WarnIfError(vm, "a thread hook failed", Guarded([&] { hook(name); }));
  };
  call(vm.on_thread_start);
  body();
  call(vm.on_thread_stop);
}

}  // namespace eagervm::internal
