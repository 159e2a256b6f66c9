#include "trace/output.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <cerrno>
#include <charconv>
#include <chrono>
#include <climits>
#include <csignal>
#include <cstdio>
#include <initializer_list>
#include <system_error>
#include <utility>

#include "trace/text.h"

namespace eagervm::trace {
namespace {

// Holds signals back from this thread for as long as it lives.
class BlockedSignals {
 public:
  explicit BlockedSignals(std::initializer_list<int> signals) {
    sigemptyset(&blocked_);
    for (const int signal : signals) sigaddset(&blocked_, signal);
    pthread_sigmask(SIG_BLOCK, &blocked_, &before_);
  }
  BlockedSignals(const BlockedSignals&) = delete;
  ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

  const sigset_t& blocked() const { return blocked_; }

 private:
  sigset_t blocked_;
  sigset_t before_;
};

// Turns a write to a closed pipe into an error, where it would end the embedding program.
class NoPipeSignal {
 public:
  NoPipeSignal() {
    sigset_t pending;
    was_pending_ = sigpending(&pending) == 0 && sigismember(&pending, SIGPIPE) == 1;
  }
  NoPipeSignal(const NoPipeSignal&) = delete;
  ~NoPipeSignal() {
    const timespec no_wait = {};
    if (!was_pending_) sigtimedwait(&pipe_.blocked(), nullptr, &no_wait);
  }

 private:
  const BlockedSignals pipe_{SIGPIPE};
  bool was_pending_;
};

// With its last slash.
std::string FolderOf(const std::string& path) {
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? "./" : path.substr(0, slash + 1);
}

bool StandsForDescriptor(std::string_view path) {
  return path.starts_with("/dev/std") || path.starts_with("/dev/fd/") || path.starts_with("/proc/");
}

// Unlike realpath, this also follows a link to a file that does not exist yet.
std::string FollowLinks(std::string path) {
  constexpr int kMaxLinks = 40;  // As in Linux, which then reports the loop.
  char link[PATH_MAX];
  for (int links = 0; links < kMaxLinks && !StandsForDescriptor(path); ++links) {
    const ssize_t length = readlink(path.c_str(), link, sizeof link);
    if (length <= 0) break;
    path = (link[0] == '/' ? "" : FolderOf(path)) + std::string(link, length);
  }
  return path;
}

// A name in the folder of `path` that is short, however long that file's own name is.
std::string TemporaryNameBeside(const std::string& path) {
  return fmt::format("{}.eagervm-{}-{}.part", FolderOf(path), gettid(),
                     std::chrono::system_clock::now().time_since_epoch().count());
}

// The descriptor of this process that `path` names, or -1. Opened anew it would have a position of
// its own, and the program's other output would overwrite ours.
int NamedDescriptor(std::string_view path) {
  if (path == "/dev/stdout") return STDOUT_FILENO;
  if (path == "/dev/stderr") return STDERR_FILENO;
  int descriptor = -1;
  for (const std::string_view folder : {"/dev/fd/", "/proc/self/fd/"}) {
    if (!path.starts_with(folder)) continue;
    std::from_chars(path.data() + folder.size(), path.data() + path.size(), descriptor);
  }
  return descriptor;
}

}  // namespace

bool Output::IsSpecial(const std::string& path) {
  struct stat existing = {};
  return stat(path.c_str(), &existing) == 0 &&
         (!S_ISREG(existing.st_mode) || StandsForDescriptor(FollowLinks(path)));
}

Output::Output(std::string path, Mode mode) : path_(std::move(path)), target_(FollowLinks(path_)) {
  int descriptor = -1;
  if (IsSpecial(path_)) {
    const int own = NamedDescriptor(target_);
    descriptor = own >= 0 ? fcntl(own, F_DUPFD_CLOEXEC, 0)
                          : open(path_.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
  } else {
    descriptor = mode == Mode::kWhole ? OpenWhole() : OpenStreaming();
  }
  // Limits::max_expansion counts on this level of compression.
  if (descriptor >= 0 && status_.ok()) {
    file_ = gzdopen(descriptor, path_.ends_with(".gz") ? "w1" : "wT");
  }
  if (file_ != nullptr) return;
  FailWithErrno();
  if (descriptor >= 0) close(descriptor);
}

int Output::OpenWhole() {
  // Renaming would replace a file that is read-only.
  const bool writable = access(target_.c_str(), W_OK) == 0;
  if (!writable && errno != ENOENT) return -1;
  const mode_t mode = writable ? S_IRUSR | S_IWUSR : DEFFILEMODE;
  contents_ = open(FolderOf(target_).c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, mode);
  if (contents_ < 0) {  // NFS, among others, cannot create a file without a name.
    const BlockedSignals uninterrupted{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
    const std::string name = TemporaryNameBeside(target_);
    contents_ = open(name.c_str(), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, mode);
    if (contents_ < 0) return -1;
    unlink(name.c_str());
  }
  return fcntl(contents_, F_DUPFD_CLOEXEC, 0);
}

bool Output::NameContents(const std::string& name) const {
  const std::string own = fmt::format("/proc/self/fd/{}", contents_);
  if (linkat(AT_FDCWD, own.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0) return true;
  // A file that has lost its name cannot be given one again, so it is copied.
  struct stat info = {};
  if (fstat(contents_, &info) != 0) return false;
  const int copy = open(name.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, info.st_mode);
  if (copy < 0) return false;
  off_t copied = 0;
  while (copied < info.st_size && sendfile(copy, contents_, &copied, info.st_size - copied) > 0) {
  }
  return close(copy) == 0 && copied == info.st_size;
}

bool Output::ReplaceTarget() const {
  const BlockedSignals uninterrupted{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
  const std::string name = TemporaryNameBeside(target_);
  if (NameContents(name)) {
    // The new file keeps the old one's owner, group and mode, as far as this user may set them.
    if (struct stat old = {}; stat(target_.c_str(), &old) == 0) {
      const bool has_group = chown(name.c_str(), old.st_uid, old.st_gid) == 0 ||
                             chown(name.c_str(), -1, old.st_gid) == 0;
      chmod(name.c_str(), old.st_mode & (has_group ? ACCESSPERMS : S_IRWXU | S_IRWXO));
    }
    if (std::rename(name.c_str(), target_.c_str()) == 0) return true;
  }
  const int error = errno;
  unlink(name.c_str());
  errno = error;
  return false;
}

int Output::OpenStreaming() {
  const int descriptor = open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, DEFFILEMODE);
  if (descriptor < 0) return descriptor;
  // Any other error is of a file system that has no locks.
  if (lockf(descriptor, F_TLOCK, 0) != 0 && (errno == EACCES || errno == EAGAIN)) {
    status_ = absl::AlreadyExistsError(Printable(path_) + ": another process is writing it");
  } else if (ftruncate(descriptor, 0) != 0) {
    FailWithErrno();
  }
  return descriptor;
}

Output::~Output() {
  const NoPipeSignal guard;
  if (file_ != nullptr) gzclose(file_);
  if (contents_ >= 0) close(contents_);
}

void Output::Fail(std::string_view cause) {
  status_.Update(
      absl::UnavailableError(fmt::format("{}: cannot write: {}", Printable(path_), cause)));
}

void Output::FailWithErrno() { Fail(std::generic_category().message(errno)); }

void Output::Write(std::string_view text) {
  constexpr size_t kBufferBytes = 256 << 10;
  buffer_ += text;
  if (buffer_.size() >= kBufferBytes) WriteBuffer();
}

void Output::WriteBuffer() {
  const NoPipeSignal guard;
  if (status_.ok() && file_ != nullptr &&
      gzfwrite(buffer_.data(), 1, buffer_.size(), file_) != buffer_.size()) {
    FailWithErrno();
  }
  buffer_.clear();
}

absl::Status Output::Flush() {
  WriteBuffer();
  const NoPipeSignal guard;
  if (status_.ok() && file_ != nullptr && gzflush(file_, Z_SYNC_FLUSH) != Z_OK) FailWithErrno();
  return status_;
}

absl::Status Output::Close() {
  WriteBuffer();
  const NoPipeSignal guard;
  if (file_ != nullptr && gzclose(std::exchange(file_, nullptr)) != Z_OK) FailWithErrno();
  if (contents_ < 0) return status_;
  if (status_.ok() && !ReplaceTarget()) FailWithErrno();
  close(std::exchange(contents_, -1));
  return status_;
}

}  // namespace eagervm::trace
