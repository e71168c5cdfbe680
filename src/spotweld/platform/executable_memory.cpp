#include "spotweld/platform/executable_memory.h"

#include <atomic>
#include <cerrno>
#include <system_error>

#ifndef _WIN32
#include <sys/mman.h>
#endif

#include "spotweld/platform/win32.h"
#include "spotweld/support/error.h"

namespace spotweld {
namespace {

// Each does what the linker does: maps a writable page, and then makes it executable. It gives the
// system's number for a refusal, or 0. A shortage of memory passes, so it is not a refusal.

#ifndef _WIN32

int try_one_page() {
  void* page = mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) return 0;
  const int error = mprotect(page, 1, PROT_READ | PROT_EXEC) == 0 ? 0 : errno;
  munmap(page, 1);
  return error == ENOMEM ? 0 : error;
}

#else

int try_one_page() {
  void* page = VirtualAlloc(nullptr, 1, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
  if (page == nullptr) return 0;
  DWORD before = 0;
  const DWORD error = VirtualProtect(page, 1, PAGE_EXECUTE_READ, &before) != 0 ? 0 : GetLastError();
  VirtualFree(page, 0, MEM_RELEASE);
  return error == ERROR_NOT_ENOUGH_MEMORY ? 0 : static_cast<int>(error);
}

#endif

}  // namespace

std::optional<std::string> objection_to_executable_memory() {
  // Kept, since a security policy may log each attempt.
  static std::atomic<int> refusal;
  const int error = refusal != 0 ? refusal.load() : try_one_page();
  if (error == 0) return std::nullopt;
  refusal = error;
  return fmt::format(
      "this process may not map executable memory ({}), as under systemd's MemoryDenyWriteExecute "
      "or an SELinux policy without execmem",
      std::system_category().message(error));
}

void require_executable_memory() {
  if (const auto objection = objection_to_executable_memory())
    fail(ErrorKind::Unsupported, "cannot load kernels: {}", *objection);
}

}  // namespace spotweld
