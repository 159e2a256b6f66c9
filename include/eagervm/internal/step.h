// Type erasure for steps, without allocation. Not part of the API.
#pragma once

#include <absl/status/status.h>
#include <eagervm/instruction.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <type_traits>
#include <utility>

namespace eagervm::internal {

inline constexpr size_t kStepAlignment = 8;
inline constexpr size_t kMaxInlineStep = 1024;

struct StepOps {
  absl::Status (*run)(void* step, void* argument);
  absl::Status (*infer)(void* step);            // Null without an infer step.
  void (*move)(void* from, void* to) noexcept;  // Null if the bytes can be copied.
  void (*destroy)(void* step) noexcept;         // Null if there is nothing to do.
  uint32_t size;                                // A multiple of kStepAlignment.
  bool defers;                                  // `argument` is a Completion.
};

// What a compute step is called with, unless it takes a Completion.
struct StepArgument {
  StepContext context;
  const absl::Status* input_error = nullptr;  // Null stands for OK.
};

// A step that the callee may move from.
struct StepRef {
  const StepOps* ops;
  void* step;
};

enum class Kind : uint8_t { kInstruction, kInferCallback, kComputeCallback, kBarrier, kRequest };

// How every message begins. Submit fills it in where it is called, mostly with constants.
struct Header {
  const StepOps* ops;
  const char* name = "";
  const char* file = "";
  int32_t line = 0;
  uint16_t stream = 0;
  Kind kind = Kind::kInstruction;
  uint8_t flags = 0;  // See Message::Flags. The lowest bit is Instruction::brief.
};
inline constexpr uint8_t kTakesErrorFlag = 128;

inline Header HeaderOf(Kind kind, StepRef step, const char* name, Site site, uint16_t stream = 0,
                       uint8_t flags = 0) {
  return {step.ops, name, site.file != nullptr ? site.file : "", site.line, stream, kind, flags};
}

// The fields that most instructions keep to. One that sets no others, and has no more than
// kFewOperands, is *plain*.
inline constexpr size_t kFewOperands = 255;
struct Submission {
  Header header;
  void* step;
  Operands reads;
  Operands writes;
  Operands overwrites;
  uint32_t stream_key;
  bool initializes;
};
struct RareFields {
  Operands resolves = {};
  Operands after = {};
  uint64_t bytes = 0;
  const Tag* tag = nullptr;
  const Supplement* supplement = nullptr;
  int priority = 0;
  bool on_caller = false;
  bool copies_name = false;
  bool suits_stream = true;
};

template <class F, class... Args>
absl::Status CallForStatus(F& f, Args&&... args) {
  using Result = std::invoke_result_t<F&, Args...>;
  static_assert(std::is_void_v<Result> || std::is_convertible_v<Result, absl::Status>,
                "a step or callback returns void or absl::Status");
  if constexpr (std::is_void_v<Result>) {
    f(std::forward<Args>(args)...);
    return absl::OkStatus();
  } else {
    return f(std::forward<Args>(args)...);
  }
}

struct NoInfer {};

template <class F>
concept TakesContext = !std::invocable<F&> && std::invocable<F&, StepContext&>;
template <class F>
concept TakesCompletion = !std::invocable<F&> && !TakesContext<F> && std::invocable<F&, Completion>;
template <class F>
concept TakesError = !std::invocable<F&> && !TakesContext<F> && !TakesCompletion<F>;

template <class InferFn, class ComputeFn>
struct Steps {
  static constexpr bool kInfers = !std::is_same_v<InferFn, NoInfer>;
  static constexpr bool kDefers = TakesCompletion<ComputeFn>;
  static constexpr bool kTakesError = TakesError<ComputeFn>;

  absl::Status Infer() { return CallForStatus(infer); }
  absl::Status Run([[maybe_unused]] void* argument) {
    if constexpr (kDefers) {
      return CallForStatus(compute, std::move(*static_cast<Completion*>(argument)));
    } else if constexpr (TakesContext<ComputeFn>) {
      StepContext context = static_cast<const StepArgument*>(argument)->context;
      return CallForStatus(compute, context);
    } else if constexpr (kTakesError) {
      const absl::Status* error = static_cast<const StepArgument*>(argument)->input_error;
      return CallForStatus(compute, error != nullptr ? *error : absl::OkStatus());
    } else {
      return CallForStatus(compute);
    }
  }

  [[no_unique_address]] InferFn infer;
  ComputeFn compute;
};

template <class F>
struct CallbackStep {
  static constexpr bool kInfers = false;
  static constexpr bool kDefers = false;
  static constexpr bool kTakesError = false;

  absl::Status Run(void* status) {
    return CallForStatus(callback, std::move(*static_cast<absl::Status*>(status)));
  }

  F callback;
};

// Holds a Body so that it can travel inside a message. One that is large, over-aligned or might
// throw when moved goes on the heap instead.
template <class Body>
class alignas(kStepAlignment) Packed {
 public:
  static constexpr bool kDefers = Body::kDefers;
  static constexpr bool kTakesError = Body::kTakesError;

  template <class... Parts>
  explicit Packed(std::in_place_t, Parts&&... parts) : held_(Hold(std::forward<Parts>(parts)...)) {}

  StepRef ref() {
    static constexpr StepOps kOps = {
        [](void* self, void* argument) { return BodyOf(self).Run(argument); },
        Body::kInfers ? &Infer : nullptr,
        std::is_trivially_copyable_v<Held> ? nullptr : &Move,
        std::is_trivially_destructible_v<Held> ? nullptr : &Destroy,
        sizeof(Packed),
        Body::kDefers};
    return {&kOps, this};
  }

 private:
  static constexpr bool kInline = sizeof(Body) <= kMaxInlineStep &&
                                  alignof(Body) <= kStepAlignment &&
                                  std::is_nothrow_move_constructible_v<Body>;
  using Held = std::conditional_t<kInline, Body, std::unique_ptr<Body>>;

  template <class... Parts>
  static Held Hold(Parts&&... parts) {
    if constexpr (kInline) {
      return Body{std::forward<Parts>(parts)...};
    } else {
      return Held(new Body{std::forward<Parts>(parts)...});
    }
  }
  static Body& BodyOf(void* self) {
    if constexpr (kInline) {
      return static_cast<Packed*>(self)->held_;
    } else {
      return *static_cast<Packed*>(self)->held_;
    }
  }
  static absl::Status Infer([[maybe_unused]] void* self) {
    if constexpr (Body::kInfers) return BodyOf(self).Infer();
    return absl::OkStatus();
  }
  static void Move(void* from, void* to) noexcept {
    new (to) Packed(std::move(*static_cast<Packed*>(from)));
  }
  static void Destroy(void* self) noexcept { static_cast<Packed*>(self)->~Packed(); }

  Held held_;
};

template <class Infer, class Compute>
auto PackSteps(Infer&& infer, Compute&& compute) {
  return Packed<Steps<std::decay_t<Infer>, std::decay_t<Compute>>>(
      std::in_place, std::forward<Infer>(infer), std::forward<Compute>(compute));
}

template <class F>
auto PackCallback(F&& callback) {
  return Packed<CallbackStep<std::decay_t<F>>>(std::in_place, std::forward<F>(callback));
}

}  // namespace eagervm::internal
