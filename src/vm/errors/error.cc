#include "vm/errors/error.h"

#include <absl/strings/cord.h>
#include <fmt/format.h>
#include <spdlog/logger.h>

#include <atomic>
#include <cstdio>
#include <string>

#include "reworded.h"

namespace eagervm {
namespace internal {
namespace {

constexpr char kPayloadUrl[] = "eagervm/error";

struct Detail : ErrorInfo {
  std::string first_message;  // Of the failure where the error began.
  mutable std::atomic<bool> reported = false;
  std::shared_ptr<const Detail> copy_of;  // The same error, before it was marked uninitialized.
};

// A payload can only be bytes, so these bytes are the first member of the object that owns them.
// They spell their own address. A copy of them anywhere else does not, so it is never followed.
struct Anchor {
  char address[24];
  const std::shared_ptr<const Detail>* detail;
};

std::string Spell(const void* address) { return fmt::format("{}", address); }

absl::Status Attach(absl::Status status, std::shared_ptr<const Detail> detail) {
  auto* anchor = new Anchor{{}, new std::shared_ptr<const Detail>(std::move(detail))};
  const std::string text = Spell(anchor);
  text.copy(anchor->address, sizeof anchor->address);
  status.SetPayload(kPayloadUrl,
                    absl::MakeCordFromExternal({anchor->address, text.size()}, [anchor] {
                      delete anchor->detail;
                      delete anchor;
                    }));
  return status;
}

std::shared_ptr<const Detail> DetailOf(const absl::Status& status) {
  const auto payload = status.GetPayload(kPayloadUrl);
  if (!payload.has_value()) return nullptr;
  const auto bytes = payload->TryFlat();
  if (!bytes.has_value() || *bytes != RetryAllocation([&] { return Spell(bytes->data()); }))
    return nullptr;
  return *reinterpret_cast<const Anchor*>(bytes->data())->detail;
}

// NOLINTBEGIN(bugprone-return-const-ref-from-parameter): no caller passes a temporary.
const Detail& Origin(const Detail& detail) {
  const Detail& first =
      detail.cause != nullptr ? static_cast<const Detail&>(*detail.cause) : detail;
  return first.copy_of != nullptr ? *first.copy_of : first;
}
// NOLINTEND(bugprone-return-const-ref-from-parameter)

std::shared_ptr<Detail> NewDetail(const ErrorSource& source, const Detail* earlier) {
  auto detail = std::make_shared<Detail>();
  // Both are copied, since an error may outlive the library that holds the literals.
  detail->name = source.name;
  detail->site = {Name::Intern(source.site.file != nullptr ? source.site.file : "").c_str(),
                  source.site.line};
  // Copying a tag runs the embedder's code. If that throws, the error goes without.
  if (source.extras != nullptr)
    Guarded([&] { detail->tag = source.extras->tag.value(); }).IgnoreError();
  if (earlier != nullptr) detail->exception = earlier->exception;
  return detail;
}

std::string Describe(const ErrorSource& source) {
  return fmt::format("{} (submitted at {}:{})",
                     *source.name == '\0' ? "an unnamed instruction" : source.name,
                     source.site.file != nullptr ? source.site.file : "", source.site.line);
}

}  // namespace

absl::Status FailedError(const ErrorSource& source, const absl::Status& status) {
  return RetryAllocation([&] {
    const auto detail = NewDetail(source, DetailOf(status).get());
    detail->first_message =
        fmt::format("{}; in {}", std::string(status.message()), Describe(source));
    return Attach(Reworded(status, detail->first_message), detail);
  });
}

absl::Status SkippedError(const ErrorSource& source, const absl::Status& poison, bool has_run) {
  return RetryAllocation([&] {
    const auto earlier = DetailOf(poison);
    const auto detail = NewDetail(source, earlier.get());
    detail->skipped = !has_run;
    // Only the origin is kept, so neither the message nor the chain of causes grows.
    detail->cause = earlier->cause != nullptr ? earlier->cause : earlier;
    return Attach(Reworded(poison, fmt::format("{}; {} {}", Origin(*detail).first_message,
                                               has_run ? "spoiled" : "skipped", Describe(source))),
                  detail);
  });
}

absl::Status CancelledError(const ErrorSource& source) {
  return RetryAllocation([&] {
    const auto detail = NewDetail(source, nullptr);
    detail->skipped = true;
    detail->reported = true;  // The embedder asked for it.
    detail->first_message = "cancelled before it started: " + Describe(source);
    return Attach(absl::CancelledError(detail->first_message), detail);
  });
}

bool IsDamage(const absl::Status& poison) {
  if (poison.ok()) return false;
  const auto detail = DetailOf(poison);
  return !detail->skipped || detail->uninitialized;
}

bool IsUninitialized(const absl::Status& poison) {
  return !poison.ok() && DetailOf(poison)->uninitialized;
}

absl::Status AsUninitialized(const absl::Status& poison) {
  return RetryAllocation([&] {
    const auto detail = std::make_shared<Detail>();
    detail->copy_of = DetailOf(poison);
    Guarded([&] { static_cast<ErrorInfo&>(*detail) = *detail->copy_of; }).IgnoreError();
    detail->uninitialized = true;
    return Attach(poison, detail);
  });
}

absl::Status AsDamage(const absl::Status& poison) {
  return RetryAllocation([&] {
    const auto earlier = DetailOf(poison);
    const auto detail = std::make_shared<Detail>();
    Guarded([&] { static_cast<ErrorInfo&>(*detail) = *earlier; }).IgnoreError();
    detail->skipped = detail->uninitialized = false;
    detail->cause = earlier->cause != nullptr ? earlier->cause : earlier;
    return Attach(poison, detail);
  });
}

absl::Status CurrentExceptionAsStatus() {
  const std::exception_ptr thrown = std::current_exception();
  const char* what = "an exception that is not a std::exception";
  try {
    throw;
  } catch (const std::exception& exception) {
    what = exception.what();
  } catch (...) {  // NOLINT(bugprone-empty-catch): it has no text.
  }
  return RetryAllocation([&] {
    const auto detail = std::make_shared<Detail>();
    detail->exception = thrown;
    detail->first_message = what;
    return Attach(absl::InternalError(what), detail);
  });
}

absl::Status MarkReported(absl::Status status) {
  if (status.ok()) return status;
  if (const auto detail = DetailOf(status)) Origin(*detail).reported = true;
  return status;
}

bool WasReported(const absl::Status& status) {
  const auto detail = DetailOf(status);
  return detail != nullptr && Origin(*detail).reported;
}

void Warn(const VmOptions& options, const std::string& text) {
  // Not spdlog's default logger, which may be gone when a static Vm is destroyed.
  if (options.logger == nullptr) return void(std::fprintf(stderr, "eagervm: %s\n", text.c_str()));
  options.logger->log(spdlog::level::warn, spdlog::string_view_t(text));
}

void WarnIfError(const VmOptions& options, const char* what, const absl::Status& status) {
  if (status.ok()) return;
  // A warning that cannot be written is not worth ending the process for.
  Guarded([&] {
    Warn(options, what + (": " + status.ToString(absl::StatusToStringMode::kWithNoExtraData)));
  }).IgnoreError();
}

}  // namespace internal

std::shared_ptr<const ErrorInfo> GetErrorInfo(const absl::Status& status) {
  return internal::DetailOf(status);
}

StatusError::StatusError(absl::Status status)
    : std::runtime_error(status.ToString(absl::StatusToStringMode::kWithNoExtraData)),
      status_(std::move(status)) {}

void ThrowIfError(const absl::Status& status) {
  if (status.ok()) return;
  const auto info = GetErrorInfo(status);
  if (info != nullptr && info->exception) std::rethrow_exception(info->exception);
  throw StatusError(status);
}

}  // namespace eagervm
