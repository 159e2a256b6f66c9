#include "trace/read/text_file.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include <cerrno>
#include <new>
#include <system_error>

#include "status_macros.h"
#include "trace/text.h"

namespace eagervm::trace {
namespace {

// Small enough that a block is still in cache when it is parsed.
constexpr unsigned kBlockBytes = 128 << 10;

absl::Status SystemError(const char* action) {
  const int error = errno;
  return {error == ENOENT ? absl::StatusCode::kNotFound : absl::StatusCode::kUnavailable,
          fmt::format("cannot {}: {}", action, std::generic_category().message(error))};
}

}  // namespace

TextFile::~TextFile() {
  if (file_ != nullptr) std::fclose(file_);
  if (is_gzip_) inflateEnd(&gzip_);
  if (from_utf16_ != nullptr) iconv_close(from_utf16_);
}

absl::Status TextFile::Open(const std::string& path) {
  struct stat info = {};
  if (stat(path.c_str(), &info) != 0) return SystemError("open");
  if (S_ISDIR(info.st_mode)) return absl::InvalidArgumentError("this is a directory, not a file");
  size_ = S_ISREG(info.st_mode) ? info.st_size : 0;
  file_ = std::fopen(path.c_str(), "rbe");
  if (file_ == nullptr) return SystemError("open");
  pending_.resize(2);
  EAGERVM_ASSIGN(const size_t count, ReadRaw(pending_.data(), pending_.size()));
  pending_.resize(count);
  if (pending_ == "\x1f\x8b") {
    constexpr int kGzipWindow = 16 + MAX_WBITS;
    if (inflateInit2(&gzip_, kGzipWindow) != Z_OK) throw std::bad_alloc();
    is_gzip_ = true;
    compressed_.swap(pending_);
    gzip_.next_in = reinterpret_cast<Bytef*>(compressed_.data());
    gzip_.avail_in = compressed_.size();
  } else {
    produced_ = count;
  }

  EAGERVM_TRY(ReadBlock());
  if (pending_.starts_with("\xef\xbb\xbf")) {
    pending_.erase(0, 3);
  } else if (pending_.starts_with("\xff\xfe") || pending_.starts_with("\xfe\xff")) {
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if (reinterpret_cast<intptr_t>(converter) == -1) return SystemError("read UTF-16");
    from_utf16_ = converter;
  }
  return absl::OkStatus();
}

absl::Status TextFile::Read(std::string& out) {
  // Less than a character may be left of the last block.
  if (pending_.size() < 4 && !at_end_) EAGERVM_TRY(ReadBlock());
  if (from_utf16_ != nullptr) return ConvertUtf16(out);
  out += pending_;
  pending_.clear();
  return absl::OkStatus();
}

absl::Status TextFile::ReadBlock() {
  const size_t held = pending_.size();
  pending_.resize(held + kBlockBytes);
  char* const out = pending_.data() + held;
  EAGERVM_ASSIGN(const size_t count,
                 is_gzip_ ? Inflate(out, kBlockBytes) : ReadRaw(out, kBlockBytes));
  pending_.resize(held + count);
  at_end_ = pending_.size() < held + kBlockBytes;
  produced_ += count;

  // A pipe has no position, so what comes through it counts as if it had been decompressed before.
  const uint64_t consumed = size_ != 0 ? raw_bytes_ - gzip_.avail_in : produced_;
  EAGERVM_TRY(CheckLimits(consumed));
  if (options_.progress) options_.progress(consumed, size_);
  return absl::OkStatus();
}

absl::StatusOr<size_t> TextFile::ReadRaw(char* out, size_t room) {
  const size_t count = std::fread(out, 1, room, file_);
  if (std::ferror(file_) != 0) return SystemError("read");
  raw_bytes_ += count;
  return count;
}

absl::StatusOr<size_t> TextFile::Inflate(char* out, size_t room) {
  gzip_.next_out = reinterpret_cast<Bytef*>(out);
  gzip_.avail_out = room;
  while (gzip_.avail_out > 0) {
    if (gzip_.avail_in == 0) {
      compressed_.resize(kBlockBytes / 2);
      EAGERVM_ASSIGN(gzip_.avail_in, ReadRaw(compressed_.data(), compressed_.size()));
      gzip_.next_in = reinterpret_cast<Bytef*>(compressed_.data());
    }
    if (!in_member_) {
      if (gzip_.avail_in == 0) break;
      if (*gzip_.next_in == 0) {  // Archivers pad a file with zeros.
        ++gzip_.next_in;
        --gzip_.avail_in;
        continue;
      }
    }
    const int result = inflate(&gzip_, Z_NO_FLUSH);
    in_member_ = result != Z_STREAM_END;
    cut_short_ = result == Z_BUF_ERROR;
    if (cut_short_) break;
    if (result == Z_MEM_ERROR) throw std::bad_alloc();
    if (result == Z_STREAM_END) {
      inflateReset(&gzip_);
    } else if (result != Z_OK) {
      return absl::DataLossError(fmt::format("the gzip data is corrupt ({})",
                                             gzip_.msg != nullptr ? gzip_.msg : zError(result)));
    }
  }
  return room - gzip_.avail_out;
}

absl::Status TextFile::CheckLimits(uint64_t consumed) const {
  const Limits& limits = options_.limits;
  if (produced_ > limits.max_bytes || size_ > limits.max_bytes) {
    return absl::ResourceExhaustedError(
        fmt::format("the trace is larger than the limit of {}", ByteCount(limits.max_bytes)));
  }
  // Short lines cost far more as instructions than as text, so a file that is on course to pass the
  // grace is not read that far.
  const double share_read = static_cast<double>(consumed) / static_cast<double>(size_ + 1);
  const double expected_size = static_cast<double>(produced_) / share_read;
  if (produced_ > consumed * limits.max_expansion && produced_ > limits.expansion_grace_bytes / 8 &&
      expected_size > static_cast<double>(limits.expansion_grace_bytes)) {
    return absl::ResourceExhaustedError(fmt::format(
        "the gzip data expands more than the limit of {} times; decompress it first if it is a "
        "real trace",
        limits.max_expansion));
  }
  return absl::OkStatus();
}

absl::Status TextFile::ConvertUtf16(std::string& out) {
  char* from = pending_.data();
  size_t left = pending_.size();
  size_t room = 2 * left;
  out.resize(out.size() + room);
  char* to = out.data() + out.size() - room;
  const bool invalid =
      iconv(from_utf16_, &from, &left, &to, &room) == static_cast<size_t>(-1) && errno == EILSEQ;
  out.resize(out.size() - room);
  pending_.erase(0, pending_.size() - left);
  return invalid ? absl::InvalidArgumentError("the text is not valid UTF-16") : absl::OkStatus();
}

}  // namespace eagervm::trace
