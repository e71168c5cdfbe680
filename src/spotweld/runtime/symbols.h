// The code that the steps of a plan run.
#pragma once
#include <cstddef>
#include <span>
#include <string_view>
#include <variant>

#include "spotweld/platform/queue.h"
#include "spotweld/platform/threads.h"
#include "spotweld/runtime/plan.h"

namespace spotweld {

/// For a Launch. Runs the points `begin` to `end` of the parallel loops, in row-major order.
using KernelFunction = void (*)(void* const* buffers, const int64_t* parameters, std::byte* local,
                                Failure* failures, int64_t begin, int64_t end);

/// What one run of a plan gives each of its kernels on an accelerator.
struct Submission {
  std::span<void* const> buffers;  ///< The whole plan's.
  /// The buffers that are one element in the CPU's memory, to be read before `enqueue` returns.
  std::span<const int> host_scalars;
  Failure* failures;  ///< One for each of the plan's checks.
  void* scratch;      ///< With any contents.
};

/// For a DeviceLaunch.
class DeviceKernel {
 public:
  virtual ~DeviceKernel() = default;
  virtual void enqueue(const Submission& submission, Queue& queue) const = 0;
};

/// For an OpaqueCall: a library's or a user's own way to run one call of an op, with its sizes and
/// numbers. Any number of threads may use it at once.
class Callee {
 public:
  virtual ~Callee() = default;

  /// What `explain` shows as its schedule.
  virtual std::string_view name() const { return "whole"; }

  /// Takes the first element of each tensor.
  virtual void run(std::span<void* const> /*inputs*/, std::span<void* const> /*outputs*/,
                   Threads& /*threads*/) const {
    fail(ErrorKind::NotImplemented, "this opaque call does not run on the CPU's threads");
  }
  /// Takes the place of `run` on an accelerator.
  virtual void enqueue(std::span<void* const> /*inputs*/, std::span<void* const> /*outputs*/,
                       Queue& /*queue*/) const {
    fail(ErrorKind::NotImplemented, "this opaque call does not run on a queue");
  }
};

/// A plan needs one for each step, of that step's kind.
using Symbol = std::variant<KernelFunction, const DeviceKernel*, const Callee*>;

}  // namespace spotweld
