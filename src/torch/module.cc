// The extension module, and all that needs the interpreter.
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>
#include <unistd.h>

#include "runtime.h"
#include "storage.h"

namespace eagervm::pytorch {
namespace {

// How often a blocked main thread looks for Ctrl-C.
constexpr std::chrono::milliseconds kSignalPeriod{50};

}  // namespace

absl::Status BlockInPython(BlockFn block) {
  // Once the interpreter has begun to end, it runs no other thread and no signal handler.
  if (Py_IsInitialized() == 0) return block({}), absl::OkStatus();
  {
    std::optional<pybind11::gil_scoped_release> released;
    if (PyGILState_Check() != 0) released.emplace();
    // Only the main thread runs signal handlers.
    if (block(kSignalPeriod) || gettid() != getpid()) return absl::OkStatus();
  }
  const pybind11::gil_scoped_acquire held;
  return PyErr_CheckSignals() == 0 ? absl::OkStatus() : absl::CancelledError("interrupted");
}

void RaiseInterrupt() {
  python_error error;
  error.persist();
  throw std::move(error);
}

}  // namespace eagervm::pytorch

PYBIND11_MODULE(_native, module) {
  using namespace eagervm;
  module.def("started", pytorch::Started);
  module.def("in_forked_child", pytorch::InForkedChild);
  module.def("wait_for_all", torch::wrap_pybind_function(pytorch::WaitForAll));
  module.def("recoveries", pytorch::Recoveries);
  module.def("is_lost", torch::wrap_pybind_function([](const at::Tensor& tensor) {
               return tensor.is_privateuseone() &&
                      pytorch::BufferOf(tensor.storage()).lost_to != nullptr;
             }));
  Py_AtExit(pytorch::Shutdown);  // Exit handlers and finalizers may still use tensors.
}
