// A Context and the process around it: fork, exit, and an address space that runs out.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <thread>
#include <vector>

#include "lab.h"

namespace eagervm::testing {
namespace {

// The wait status of a child process that exits with what `body` returns, or is killed if it hangs.
int InChild(absl::FunctionRef<int()> body) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(body());
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

TEST_CASE("a child that is forked in mid-work drops what it inherits", "[unsanitized]") {
  Lab lab;
  const Tensor x = lab.Iota({4});
  Tensor own = lab.Iota({4}), late = Get(ops::Nonzero(x));
  const std::jthread busy([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      Get(ops::Nonzero(Get(ops::Add(x, x))));
      lab.context->CurrentStream().IgnoreError();
    }
  });
  const auto child = [&] {
    own = late = {};
    lab.stats();
    const bool refused =
        absl::IsFailedPrecondition(ops::Add(x, x).status()) &&
        absl::IsFailedPrecondition(x.Read<float>().status()) &&
        absl::IsFailedPrecondition(x.ReadAsync([](const auto&) {})) &&
        absl::IsFailedPrecondition(lab.context->FromHost<float>({1}, {1}).status()) &&
        absl::IsFailedPrecondition(lab.context->TrimMemory());
    lab.context.reset();
    const Lab fresh;
    return refused && ValuesOf(fresh.Iota({2})) == Values{0, 1} ? 0 : 1;
  };
  for (int i = 0; i < 50; ++i) REQUIRE(InChild(child) == 0);
}

// Declared before all that the library makes on first use, and so destroyed after it.
struct Globals {
  ~Globals() {
    if (context == nullptr) return;
    const ops::Result sum = ops::Sum(counter);
    const absl::StatusOr<float> value = sum.ok() ? sum->Item<float>() : sum.status();
    context.reset();
    _exit(value.value_or(0) == 4 * 200 ? 0 : 2);
  }

  std::unique_ptr<Context> context;
  Tensor counter;
};
Globals globals;

TEST_CASE("a global Context finishes its work at exit, and can be used until then", "[exit]") {
  const int status = InChild([]() -> int {
    globals.context = Context::Create().value();
    ThrowIfError(globals.context->vm().StartProfiler());
    globals.counter = Get(ops::Full(*globals.context, {4}, 0));
    const Tensor one = Get(ops::Full(*globals.context, {4}, 1));
    for (int i = 0; i < 200; ++i) ThrowIfError(ops::AddInPlace(globals.counter, one));
    std::exit(1);
  });
  CHECK(status == 0);
}

TEST_CASE("the process exits while another thread calls operators", "[exit]") {
  const auto child = []() -> int {
    const Lab lab;
    std::atomic<int> calls = 0;
    std::thread([&] {
      for (;; ++calls) Get(ops::Sum(Get(ops::Nonzero(lab.Bytes(5000, 1)))));
    }).detach();
    AwaitTrue([&] { return calls > 20; });
    std::exit(0);
  };
  for (int i = 0; i < 10; ++i) CHECK(InChild(child) == 0);
}

TEST_CASE("a callback destroys its Context", "[process]") {
  const auto sentinel = std::make_shared<int>();
  OperatorDef holder = {.name = "holder"};
  holder.expand = [sentinel](auto, auto, auto) { return Tensors(); };
  std::unique_ptr<Context> context = Context::Create().value();
  ExpectOk(context->Register(std::exchange(holder, {})));
  const Tensor x = Get(ops::Full(*context, {4}, 1));
  const Gate submitted;
  ExpectOk(x.ReadAsync([&context, submitted](const auto&) {
    submitted();
    context.reset();
  }));
  submitted.Open();
  AwaitTrue([&] { return sentinel.use_count() == 1; });
  ExpectCode(ops::Relu(x).status(), Code::kFailedPrecondition);
}

TEST_CASE("an operator that holds a tensor does not keep its Context's memory", "[process]") {
  const auto sentinel = std::make_shared<int>();
  {
    const Lab lab;
    OperatorDef constant = {.name = "constant"};
    constant.expand = [sentinel, x = lab.Iota({2})](auto, auto, auto) { return Tensors{x}; };
    ExpectOk(lab.context->Register(std::move(constant)));
  }
  CHECK(sentinel.use_count() == 1);
}

void LimitAddressSpace(size_t room) {
  size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  const rlimit limit = {pages * getpagesize() + room, RLIM_INFINITY};
  setrlimit(RLIMIT_AS, &limit);
}

TEST_CASE("a full address space is a status, and the Context goes on", "[unsanitized]") {
  const int64_t size = GENERATE(2 << 10, 64 << 10, 3 << 20);
  CHECK(InChild([size] {
          const Lab lab;
          const Tensor x = lab.Bytes(size, 1);
          const Tensor huge = Get(lab.Bytes(1).Expand({int64_t{1} << 32}));
          ThrowIfError(lab.vm.Synchronize());
          std::vector<Tensor> kept;
          kept.reserve(1 << 18);
          LimitAddressSpace(32 << 20);
          if (!absl::IsResourceExhausted(huge.Read<uint8_t>().status())) return 1;
          ops::Result next;
          while ((next = ops::Clone(x)).ok()) kept.push_back(*std::move(next));
          if (!absl::IsResourceExhausted(next.status())) return 2;
          kept.clear();
          // With the cache empty, the sum's memory must come from the heap again.
          if (!lab.vm.Synchronize().ok() || !lab.context->TrimMemory().ok()) return 3;
          return Get(ops::Sum(x)).Item<int64_t>().value() == size ? 0 : 4;
        }) == 0);
}

}  // namespace
}  // namespace eagervm::testing
