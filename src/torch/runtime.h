// The process's Vm, and how its errors become PyTorch's. Thread-safe.
#pragma once

#include <eagervm/vm.h>

#include <exception>
#include <vector>

namespace eagervm::pytorch {

Vm& GetVm();  // Starts it at the first call.
bool Started();
bool InForkedChild();  // Whether the parent had started it.
bool Simulated();
void Shutdown();  // Cancels what has not started.

// Submitted operators are numbered from 1.
uint64_t NextOrder();
uint64_t LastOrder();

struct Failure {
  std::exception_ptr exception;
  uint64_t order;
  std::vector<ObjectRef> kept;  // These stay as the kernel has left them, as on the CPU.
};
void NoteFailure(Failure failure);    // Every step that fails calls this.
bool HasFailed(uint64_t last_order);  // Whether a failure that early has yet to be raised.
uint64_t Recoveries();                // How often tensors may have been marked as lost.

// Waits for all work, and leaves its failures for later.
void WaitForAll();
// Waits for all work, and raises the first failure that has not been raised. Before that it makes
// each tensor either usable or lost (Buffer::lost_to).
void Synchronize();
// Raises a failure as Synchronize does, or else says that a tensor has no value.
[[noreturn]] void RaiseNoValue(const char* failed_operator);
// Raises unless the status of a call on the Vm is OK.
void Check(const absl::Status& status);

// module.cc defines these, since they need the interpreter. The first is VmOptions::around_block,
// and returns Cancelled if a signal handler has raised. The second then throws that exception.
absl::Status BlockInPython(BlockFn block);
[[noreturn]] void RaiseInterrupt();

}  // namespace eagervm::pytorch
