// Reads a file as UTF-8 text, a block at a time. The errors here name no file.
#pragma once

#include <iconv.h>
#include <zlib.h>

#include <cstdint>
#include <cstdio>
#include <string>

#include "absl/status/statusor.h"
#include "trace/read/read_options.h"

namespace eagervm::trace {

// The file may be a pipe, and may be compressed with gzip. Its text is UTF-8, or UTF-16 with a
// byte-order mark. Not thread-safe.
class TextFile {
 public:
  // `options` must outlive this.
  explicit TextFile(const ReadOptions& options) : options_(options) {}
  TextFile(const TextFile&) = delete;
  ~TextFile();

  absl::Status Open(const std::string& path);

  // Appends the next block to `out`, without the byte-order mark. Appends nothing only at the end.
  absl::Status Read(std::string& out);

  // Whether the end came in the middle of compressed data.
  bool cut_short() const { return cut_short_; }

 private:
  // Appends the next block of decompressed bytes to `pending_`.
  absl::Status ReadBlock();
  // Each of these fills `out`, unless the file ends first, and returns the number of bytes.
  absl::StatusOr<size_t> ReadRaw(char* out, size_t room);
  absl::StatusOr<size_t> Inflate(char* out, size_t room);
  absl::Status CheckLimits(uint64_t consumed) const;
  absl::Status ConvertUtf16(std::string& out);

  const ReadOptions& options_;
  std::FILE* file_ = nullptr;
  // zlib's gzread is not used, since it takes a damaged member for the end of the file.
  z_stream gzip_ = {};
  bool is_gzip_ = false;
  bool in_member_ = false;
  std::string compressed_;        // What `gzip_` reads from.
  uint64_t raw_bytes_ = 0;        // Read from the file.
  iconv_t from_utf16_ = nullptr;  // Null for UTF-8.
  uint64_t size_ = 0;             // Of the file itself, or 0 for a pipe.
  uint64_t produced_ = 0;         // After decompression.
  std::string pending_;           // Bytes that have been read and not yet handed out.
  bool at_end_ = false;
  bool cut_short_ = false;
};

}  // namespace eagervm::trace
