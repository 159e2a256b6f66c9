#pragma once

#include <absl/status/status.h>

#include <string>
#include <string_view>

struct gzFile_s;

namespace eagervm::trace {

// A file of text, compressed with gzip if its name ends in ".gz". The first error is kept, and
// returned by Flush and Close. Not thread-safe.
class Output {
 public:
  enum class Mode {
    // A regular file is replaced only when Close succeeds. Until then the text is in a file without
    // a name, so a process that is killed leaves nothing behind.
    kWhole,
    // What has been flushed survives a crash. The error is AlreadyExists, and the file is left
    // alone, if another process is writing it so.
    kStreaming,
  };

  // Whether `path` names a pipe, a device or an open descriptor: nothing that could be replaced.
  static bool IsSpecial(const std::string& path);

  explicit Output(std::string path, Mode mode = Mode::kWhole);
  Output(const Output&) = delete;
  ~Output();  // Without Close, leaves a kWhole file as it was.

  void Write(std::string_view text);
  void Fail(std::string_view cause);  // For a caller that cannot write what it should.
  absl::Status Flush();
  absl::Status Close();

 private:
  int OpenWhole();
  int OpenStreaming();
  void WriteBuffer();
  // Both return false, with errno set, if they fail.
  bool ReplaceTarget() const;
  bool NameContents(const std::string& name) const;
  void FailWithErrno();

  const std::string path_;
  const std::string target_;  // `path_`, with links followed.
  int contents_ = -1;         // The file without a name, or -1 if this writes in place.
  gzFile_s* file_ = nullptr;
  std::string buffer_;
  absl::Status status_;
};

}  // namespace eagervm::trace
