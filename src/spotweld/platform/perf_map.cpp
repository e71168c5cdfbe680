#include "spotweld/platform/perf_map.h"

#ifdef __linux__
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <iterator>
#endif

namespace spotweld {

bool append_to_perf_map([[maybe_unused]] std::string_view lines) {
#ifdef __linux__
  // Anyone can guess the name, and put a link or a pipe there first.
  const int file =
      open(fmt::format("/tmp/perf-{}.map", getpid()).c_str(),
           O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (file < 0) return false;
  struct stat status{};
  const bool is_ours = fstat(file, &status) == 0 && S_ISREG(status.st_mode) &&
                       status.st_uid == geteuid() && status.st_nlink == 1 &&
                       (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
  // One write, so that no other writer's line falls inside ours.
  const bool is_written = is_ours && write(file, lines.data(), lines.size()) == std::ssize(lines);
  close(file);
  return is_written;
#else
  return false;
#endif
}

}  // namespace spotweld
