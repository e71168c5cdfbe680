#include "spotweld/cuda/failures.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "spotweld/support/error.h"

namespace spotweld::cuda {
namespace {

/// Pinning memory is slow and may wait for the device, so it is done seldom.
constexpr size_t kRecordsPerPage = 4096;

struct Registry {
  std::mutex mutex;
  std::map<const Device*, Failures> by_device;
};

/// Never destroyed: kernels may still be running while the process exits.
Registry& registry() {
  static auto* const all = new Registry;
  return *all;
}

std::string describe(const std::vector<PlannedCheck>& checks) {
  std::string text;
  for (const PlannedCheck& check : checks) {
    text += fmt::format("{} {} {} {} {}{}", static_cast<int>(check.kind), name_of(check.dtype),
                        check.before.size(), check.after.size(), check.before, check.after);
  }
  return text;
}

}  // namespace

Failures& Failures::of(const Device& device) {
  const std::scoped_lock lock(registry().mutex);
  return registry().by_device.try_emplace(&device, device).first->second;
}

void Failures::raise_any() {
  const std::scoped_lock lock(registry().mutex);
  for (auto& [device, failures] : registry().by_device) {
    if (failures.alarm() == nullptr) continue;
    device->synchronize();
    failures.raise();
  }
}

std::span<Failure> Failures::take_records(size_t count) {
  if (spare_.size() < count) {
    const size_t size = std::max(count, kRecordsPerPage);
    pages_.push_back(device_.allocate_mapped(static_cast<int64_t>(size * sizeof(Failure))));
    spare_ = {reinterpret_cast<Failure*>(pages_.back().get()), size};
    std::ranges::uninitialized_value_construct(spare_);
  }
  return std::exchange(spare_, spare_.subspan(count)).first(count);
}

Failure* Failures::watch(const std::vector<PlannedCheck>& checks) {
  const std::scoped_lock lock(mutex_);
  if (alarm() == nullptr) alarm_.store(&take_records(1)[0].failed, std::memory_order_release);
  Failure*& records = by_description_[describe(checks)];
  if (records != nullptr) return records;
  records = take_records(checks.size()).data();
  for (size_t i = 0; i < checks.size(); ++i) watched_.push_back({checks[i], records + i});
  return records;
}

bool Failures::is_alarmed() const {
  int64_t* const word = alarm();
  return word != nullptr && std::atomic_ref(*word).load(std::memory_order_acquire) != 0;
}

void Failures::raise() {
  const std::scoped_lock lock(mutex_);
  // First, so that a kernel on another stream that fails from now on is not missed.
  if (alarm() != nullptr) std::atomic_ref(*alarm()).store(0);
  // Which came first is not known, and a masked access may have caused the others.
  std::vector<Error> errors;
  for (const auto& [planned, record] : watched_) {
    if (std::atomic_ref(record->failed).load() == 0) continue;
    const int64_t element = std::atomic_ref(record->element).load();
    std::atomic_ref(record->failed).store(0);
    try {
      planned.raise(element);
    } catch (const Error& error) {
      errors.push_back(error);
    }
  }
  if (errors.empty()) return;
  std::string message = errors[0].what();
  for (const Error& other : std::span(errors).subspan(1))
    message += fmt::format("\n  This check failed too, before or after: {}", other.what());
  throw Error(errors[0].kind(), message);
}

}  // namespace spotweld::cuda
