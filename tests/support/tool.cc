#include "support/tool.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <stdexcept>

#include "support/catch.h"
#include "trace/files.h"

namespace eagervm::testing {

ToolResult RunTool(const std::string& executable, std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), executable);
  std::vector<char*> argv(arguments.size() + 1);
  for (size_t i = 0; i < arguments.size(); ++i) argv[i] = arguments[i].data();

  const TempFile out("");
  const TempFile err("");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, out.path().c_str(), O_WRONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, err.path().c_str(), O_WRONLY, 0);
  pid_t child = 0;
  const int error =
      posix_spawn(&child, executable.c_str(), &actions, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  int status = 0;
  if (error != 0 || waitpid(child, &status, 0) != child) {
    throw std::runtime_error("cannot run " + executable);
  }
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, ReadText(out.path()), ReadText(err.path())};
}

void CheckOneLineError(const ToolResult& result, int status, const std::string& cause) {
  CAPTURE(result.err, cause);
  CHECK(result.status == status);
  CHECK(result.out.empty());
  CHECK(std::ranges::count(result.err, '\n') == 1);
  CHECK(result.err.ends_with('\n'));
  CHECK(Contains(result.err, cause));
}

}  // namespace eagervm::testing
