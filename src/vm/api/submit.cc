// The caller's side of a submission: check it, take a place, write the message, publish it.
#include <absl/container/fixed_array.h>
#include <eagervm/vm.h>
#include <fmt/format.h>

#include <string>

#include "vm/api/send.h"

namespace eagervm {
namespace {

using namespace internal;

using Ranges = absl::InlinedVector<Range, 8>;

std::string Where(const Submission& what) {
  const Header& header = what.header;
  return fmt::format("{} (submitted at {}:{})", *header.name == '\0' ? "Submit" : header.name,
                     header.file, header.line);
}

[[gnu::cold]] absl::Status Invalid(const Submission& what, const char* why) {
  return absl::InvalidArgumentError(fmt::format("{}: {}", Where(what), why));
}

// Checks operands, and packs them as a message holds them. For a plain submission, a range or a
// stale handle only makes Add return false.
template <bool kPlain>
struct OperandPacker {
  [[gnu::always_inline]] bool AddCommonLists() {
    return Add(what.reads, "reads", Use::kRead) && Add(what.writes, "writes", Use::kWrite) &&
           Add(what.overwrites, "overwrites", Use::kOverwrite);
  }

  [[gnu::always_inline]] bool Add(const Operands& list, const char* list_name, Use use) {
    size_t left = list.size();
    if (left == 0) return true;
    const uint32_t marks = use >= Use::kOverwrite ? what.initializes * Operand::kInitializes : 0;
    for (const ObjectRef* next = list.data(); left != 0; --left) {
      const ObjectRef& object = *next++;
      if (objects.IsLive(object.id()) && object.whole()) [[likely]] {
        words[count++] = Operand(SlotOf(object.id()), use, nullptr, marks).word;
      } else if (kPlain || !AddRange(object, list_name, list.size() - left, use, marks)) {
        return false;
      }
    }
    return true;
  }

  bool AddRange(const ObjectRef& object, const char* list_name, size_t index, Use use,
                uint32_t marks) {
    const Target target(object);
    if (!objects.IsLive(object.id()) || target.range.begin > target.range.end) {
      *error = BadObject(object, fmt::format("{}, {}[{}]", Where(what), list_name, index));
    } else if (use == Use::kResolve) {
      *error = Invalid(what, "`resolves` takes whole objects, not ranges");
    } else if (!target.empty()) {
      words[count++] = target.As(use, marks).word;
      ranges->push_back(target.range);
    }
    return error->ok();
  }

  const ObjectTable& objects;
  const Submission& what;
  uint32_t* words;
  Ranges* ranges = nullptr;
  absl::Status* error = nullptr;
  size_t count = 0;
};

// Returns whether the step has had its turn. Otherwise nothing has happened.
bool TryRunOnCaller(Engine& engine, const Draft& draft) {
  if (draft.header.stream == 0 || draft.header.ops->defers || draft.header.ops->infer != nullptr ||
      engine.role() != Role::kOutside) {
    return false;
  }
  // The message only points to the step, which so stays in place in case it must be sent after all.
  static constexpr StepOps kByReference = {[](void* step, void* argument) {
                                             const StepRef& real = *static_cast<StepRef*>(step);
                                             return real.ops->run(real.step, argument);
                                           },
                                           nullptr,
                                           nullptr,
                                           nullptr,
                                           sizeof(StepRef),
                                           false};
  StepRef real = {draft.header.ops, draft.step};
  Header header = draft.header;
  header.ops = &kByReference;
  header.flags |= Message::kBrief;
  void* const step = &real;
  const Draft local = {header,           step,      draft.words,  draft.ranges,     0,
                       nullptr,          draft.tag, draft.submit, draft.supplement, 0,
                       draft.copies_name};
  absl::FixedArray<uint64_t, 64> room(local.size() / 8);
  Message& message = *reinterpret_cast<Message*>(room.data());
  bool ran = false;
  const bool helps = engine.blocker().MayHelp({});
  engine.driver().TryAsVmThread(helps, /*insists=*/true, [&](Scheduler& scheduler) {
    if (engine.intake().stage() != Stage::kOpen) return;
    const ScopedDefaultFloatMode float_mode(/*known_default=*/helps);
    local.WriteTo(message);
    ran = scheduler.TryRunNow(message);
    if (!ran) message.Retire();
  });
  return ran;
}

absl::Status SubmitSequential(Engine& engine, const Header& header, void* step) {
  EAGERVM_TRY(engine.CheckCall(header.name, Engine::kNotCaptured));
  EAGERVM_TRY(Send(engine, {.header = header, .step = step, .submit = engine.SubmitTime()}));
  return AfterSubmit(engine, WaitForQueues{});
}

}  // namespace

absl::Status internal::Send(Engine& engine, const Draft& draft, uint32_t count) {
  if (draft.bytes == 0 && TrySend(engine.intake(), draft, count)) return absl::OkStatus();
  // A step that runs on this thread meanwhile may reuse the caller's Supplement.
  const Vector<int64_t> supplement(draft.supplement.begin(), draft.supplement.end());
  Draft kept = draft;
  kept.supplement = supplement;
  Intake::Place place;
  EAGERVM_TRY(engine.admission().Admit(
      {draft.header.name, {draft.header.file, draft.header.line}, kept.size(), count, draft.bytes},
      place));
  kept.WriteTo(*place.message);
  engine.intake().Publish(place);
  return absl::OkStatus();
}

// The short path: SubmitGeneral's steps, for a few whole objects and room in the ring. It hands
// anything else on, before it has had any effect.
[[gnu::hot]] absl::Status Vm::SubmitPlain(const Submission& what) {
  Engine& engine = *engine_;
  if (engine.slow_path_users().load() == 0 && !engine.forked() &&
      engine.streams().IsOpen(what.header.stream, what.stream_key)) [[likely]] {
    uint32_t words[kFewOperands + 1];
    OperandPacker<true> packer = {engine.objects(), what, words};
    if (packer.AddCommonLists() &&
        TrySend(engine.intake(), {what.header, what.step, {words, packer.count}}, 1)) [[likely]] {
      if (!engine.acts_after_submit()) return absl::OkStatus();
      return AfterSubmit(engine, WaitForStream{what.header.stream, /*takes_failure=*/false});
    }
  }
  static constexpr RareFields kNone;
  return SubmitGeneral(what, kNone);
}

[[gnu::noinline]] absl::Status Vm::SubmitGeneral(const Submission& what,
                                                 const RareFields& rare) try {
  Engine& engine = *engine_;
  Header header = what.header;
  EAGERVM_TRY(engine.CheckCall(header.name, Engine::kNotCaptured));
  if (!engine.streams().IsOpen(header.stream, what.stream_key)) {
    return Invalid(what, what.stream_key == 0
                             ? "the stream is unset"
                             : "the stream has been released, or belongs to another Vm");
  }
  const size_t named = what.reads.size() + what.writes.size() + what.overwrites.size() +
                       rare.resolves.size() + rare.after.size();
  absl::FixedArray<uint32_t, kFewOperands + 1> words(named + 1);
  Ranges ranges;
  absl::Status error;
  OperandPacker<false> packer = {engine.objects(), what, words.data(), &ranges, &error};
  if (!packer.AddCommonLists() || !packer.Add(rare.resolves, "resolves", Use::kResolve) ||
      !packer.Add(rare.after, "after", Use::kAfter)) {
    return error;
  }
  if (header.ops->defers) header.flags = 0;
  if (named != packer.count) header.flags |= Message::kNamesEmptyRange;
  if (!rare.resolves.empty()) header.flags |= Message::kResolves;
  Draft draft = {.header = header,
                 .step = what.step,
                 .words = {words.data(), packer.count},
                 .ranges = ranges,
                 .bytes = rare.bytes,
                 .budget = &engine.budget(),
                 .tag = rare.tag,
                 .submit = engine.SubmitTime(),
                 .priority = rare.priority,
                 .copies_name = rare.copies_name};
  if (draft.submit != 0 && rare.supplement != nullptr) {
    draft.supplement = SupplementAccess::Words(*rare.supplement);
  }

  if (packer.count > kMaxOperands)
    return Invalid(what, "an instruction has at most 65535 operands");
  if (!rare.suits_stream)
    return Invalid(what, "only a step on a cpu stream takes a Completion or a status");
  if (rare.bytes > kMaxBytes) return Invalid(what, "`bytes` is over 2^48");
  if (draft.supplement.size() > kMaxSupplementWords)
    return Invalid(what, "the supplement is over 1 MiB");
  if (rare.on_caller && TryRunOnCaller(engine, draft)) return absl::OkStatus();
  EAGERVM_TRY(Send(engine, draft));
  return AfterSubmit(engine, WaitForStream{header.stream, /*takes_failure=*/false});
} catch (const std::bad_alloc&) {
  return OutOfMemory();
}

absl::Status Vm::SubmitCallback(bool infer, int rank, StepRef step, Site site) {
  if (rank < 0) return absl::InvalidArgumentError(fmt::format("rank {} is negative", rank));
  const Header header = HeaderOf(infer ? Kind::kInferCallback : Kind::kComputeCallback, step,
                                 infer ? "infer callback" : "compute callback", site);
  if (rank == engine_->options().rank) return SubmitSequential(*engine_, header, step.step);
  EAGERVM_TRY(engine_->CheckCall(header.name, Engine::kNotCaptured));
  return engine_->intake().stage() >= Stage::kSealed ? ShutDownError() : absl::OkStatus();
}

absl::Status Vm::SubmitBarrier(Site site) {
  auto nothing = PackSteps(NoInfer{}, [] {});
  const StepRef step = nothing.ref();
  return SubmitSequential(
      *engine_, HeaderOf(Kind::kBarrier, step, "barrier", site, 0, Message::kBrief), step.step);
}

}  // namespace eagervm
