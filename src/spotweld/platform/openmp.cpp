#include "spotweld/platform/openmp.h"

#include <atomic>

#if __has_include(<dlfcn.h>)
#include <dlfcn.h>
#endif

#include "spotweld/platform/float_mode.h"
#include "spotweld/platform/fork.h"
#include "spotweld/platform/shared_library.h"

namespace spotweld {

OpenMpThreads::OpenMpThreads([[maybe_unused]] const std::string& library) {
#ifdef RTLD_NOLOAD
  // Never closed, since we keep pointers into it. Its dependencies are searched too, which finds
  // the runtime under whatever name a wheel gave it.
  void* handle = dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr || dlsym(handle, "GOMP_parallel") == nullptr) return;
  // In the order in which the library's own calls are bound: a preloaded runtime comes first.
  const auto find = [handle]<typename Function>(Function& function, const char* name) {
    void* global = dlsym(RTLD_DEFAULT, name);
    function = reinterpret_cast<Function>(global != nullptr ? global : dlsym(handle, name));
    return function != nullptr;
  };
  found_ = find(parallel_, "GOMP_parallel") && find(max_threads_, "omp_get_max_threads") &&
           find(in_parallel_, "omp_in_parallel") && find(team_size_, "omp_get_num_threads") &&
           find(thread_number_, "omp_get_thread_num");
  if (!found_) return;

  // After a fork, GCC's runtime waits for ever for workers that the child does not have. So they
  // end first, and each process starts its own when it next needs them. The other runtimes see to
  // this.
  static std::atomic<int (*)(int)> pause;
  // The process may hold several runtimes, so only the one that was found is asked.
  const auto runtime =
      SharedLibrary::loaded(SharedLibrary::file_of(reinterpret_cast<void*>(max_threads_)));
  if (!runtime || runtime->symbol("__kmpc_fork_call") != nullptr) return;
  const auto entry = reinterpret_cast<int (*)(int)>(runtime->symbol("omp_pause_resource_all"));
  if (entry != nullptr && !pause.exchange(entry)) {
    constexpr int kKeepingSettings = 1;
    before_each_fork([] { pause.load()(kKeepingSettings); });
  }
#endif
}

int OpenMpThreads::count() { return found_ && in_parallel_() == 0 ? max_threads_() : 1; }

void OpenMpThreads::run(int tasks, Work work, void* context) {
  if (tasks <= 1 || count() == 1) {
    for (int task = 0; task < tasks; ++task) work(context, task);
    return;
  }
  struct Job {
    const OpenMpThreads* threads;
    int tasks;
    WorkInCallersMode work;
  } job{this, tasks, {work, context}};

  const auto take_share = [](void* data) {
    const Job& shared = *static_cast<const Job*>(data);
    const int team = shared.threads->team_size_();  // May be fewer than count().
    for (int task = shared.threads->thread_number_(); task < shared.tasks; task += team) {
      shared.work(task);
    }
  };
  // Always the whole team: asking for fewer makes libgomp end the spare workers.
  parallel_(take_share, &job, 0, 0);
}

}  // namespace spotweld
