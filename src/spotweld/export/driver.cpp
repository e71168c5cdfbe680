#include "spotweld/export/driver.h"

#include "spotweld/cpu/llvm/integer.h"
#include "spotweld/runtime/launch.h"

namespace spotweld::aot {
namespace {

using cpu::Builder;
using cpu::Int;
using cpu::Reg;
using cpu::Type;

constexpr int64_t kWord = 8;
constexpr int64_t kPage = 4096;
/// So many bytes of weights stay in cache until the first call, and are read line by line.
constexpr int64_t kCachedBytes = 1 << 20;

/// The words of what a step's tasks share.
enum class Job : uint8_t { Step, Buffers, Memory, Tasks, Each, Count };
/// The words of spotweld_threads.
enum class Pool : uint8_t { Count, Run, Context };

class Driver {
 public:
  Driver(Builder& b, const Image& image, const Platform& platform, std::vector<Reg> kernels)
      : b_(b), image_(image), platform_(platform), kernel_functions_(std::move(kernels)) {
    LLVMContextRef context = LLVMGetModuleContext(b.module());
    std::vector<Reg> words;
    for (const int64_t word : image.table) words.push_back(b.i64(word));
    table_ = global("table", LLVMConstArray2(word(), words.data(), words.size()));
    kernels_ = global("kernels", LLVMConstArray2(b.pointer(), kernel_functions_.data(),
                                                 kernel_functions_.size()));
    weights_ = global("weights", LLVMConstStringInContext2(context, image.weights.data(),
                                                           image.weights.size(), 1));
    choice_ = global("choice", b.i64(-1));
    LLVMSetGlobalConstant(choice_, 0);
  }

  void emit(const std::string& name) {
    emit_choose();
    emit_task();
    emit_run();
    emit_workspace_bytes(name + "_workspace_bytes");
    if (image_.state_bytes > 0) emit_state_functions(name);
    for (const Entry& entry : image_.entries) emit_entry(entry);
  }

 private:
  Type word() const { return b_.integer(64); }
  Int number(int64_t value) const { return {b_, value}; }
  Reg at(Reg base, Int bytes) const { return b_.offset(b_.integer(8), base, bytes); }
  Reg slot(Reg base, Int index) const { return at(base, index * kWord); }
  template <typename Enum>
    requires std::is_enum_v<Enum>
  Reg slot(Reg base, Enum index) const {
    return slot(base, number(static_cast<int64_t>(index)));
  }
  Int word_at(Reg base, auto index) const { return {b_, b_.load(word(), slot(base, index))}; }
  Reg pointer_at(Reg base, auto index) const { return b_.load(b_.pointer(), slot(base, index)); }
  Reg list_of(Reg step, Field field) const { return slot(table_, word_at(step, field)); }
  Reg words(int64_t count) const { return b_.stack_slot(LLVMArrayType2(word(), count)); }
  Reg is_null(Reg pointer) const { return LLVMBuildIsNull(b_, pointer, ""); }

  Reg aligned(Reg pointer) const {
    const Int address{b_, LLVMBuildPtrToInt(b_, pointer, word(), "")};
    return at(pointer, {b_, b_.bit_and(number(0) - address, number(kAlignment - 1))});
  }

  void for_each(Int count, const cpu::Variables& variables, const std::function<void(Int)>& body) {
    b_.loop(number(0), count, 1, variables, [&](Reg i) { body({b_, i}); });
  }

  void either(Reg condition, const cpu::Variables& variables, const std::function<void()>& yes,
              const std::function<void()>& no = {}) {
    b_.branch(condition, variables, yes, no, Builder::Odds::Even);
  }

  static Reg atomic(Reg access) {
    LLVMSetOrdering(access, LLVMAtomicOrderingMonotonic);
    LLVMSetAlignment(access, kWord);
    return access;
  }

  Reg global(const char* name, Reg contents) {
    Reg made = LLVMAddGlobal(b_.module(), LLVMTypeOf(contents), fmt::format(".{}", name).c_str());
    LLVMSetInitializer(made, contents);
    LLVMSetGlobalConstant(made, 1);
    LLVMSetLinkage(made, LLVMInternalLinkage);
    LLVMSetAlignment(made, kAlignment);
    return made;
  }

  /// No C name has a dot, so it cannot clash with the user's.
  Reg begin_internal(const char* name, std::string_view signature, Type result = nullptr) {
    Reg function = b_.begin_function(fmt::format("spotweld.{}", name), signature, result);
    LLVMSetLinkage(function, LLVMInternalLinkage);
    return function;
  }

  void touch(Reg begin, Int bytes, int64_t step) {
    b_.loop(number(0), bytes, step, {}, [&](Reg offset) {
      LLVMSetVolatile(b_.load(b_.integer(8), at(begin, {b_, offset})), 1);
    });
  }

  /// () -> the processor's number. Threads that race store the same one.
  void emit_choose() {
    choose_ = begin_internal("choose", "", word());
    Reg choice = atomic(b_.load(word(), choice_));
    b_.branch(b_.less(choice, number(0)), {&choice}, [&] {
      choice = emit_detection(b_, platform_);
      atomic(b_.store(choice, choice_));
    });
    LLVMBuildRet(b_, choice);
  }

  void call_kernel(Reg step, Reg buffers, Reg memory, Int begin, Int end) {
    b_.call(
        pointer_at(kernels_, word_at(step, Field::Kernel)),
        {buffers, list_of(step, Field::Parameters), at(memory, word_at(step, Field::LocalOffset)),
         at(memory, number(kAlignment)), begin, end});
  }

  /// Where one of `count` pieces begins, if each task has so many.
  Int start_of(Reg step, Int piece, Int count, Int each) {
    const Int points = word_at(step, Field::Points);
    const Int line = word_at(step, Field::Line);
    const auto cut = [&](Int at, bool is_at_line) {
      const Int point = points / count * at + points % count * at / count;
      return point - (is_at_line ? point % line : point % line % word_at(step, Field::Grain));
    };
    const Int within = cut(piece, true).max(cut(piece - piece % each, false));
    Reg is_free = (word_at(step, Field::KeepsLines) * (piece % each)).equals(0);
    return within.unless(is_free, cut(piece, false)).unless(piece.equals(count), points);
  }

  /// (job, int task). It takes its own pieces, and then those that other tasks have not reached.
  void emit_task() {
    task_ = begin_internal("task", "pw");
    Reg job = b_.argument(0);
    const Int task{b_, b_.resize(b_.argument(1), word())};
    Reg step = pointer_at(job, Job::Step);
    const Int tasks = word_at(job, Job::Tasks);
    const Int each = word_at(job, Job::Each);
    const auto memory_of = [&](Int owner) {
      return at(pointer_at(job, Job::Memory), owner * word_at(step, Field::TaskBytes));
    };
    for_each(tasks, {}, [&](Int turn) {
      const Int owner = (task + turn) % tasks;
      Int taken = number(0);
      const auto take = [&](Reg /*attempt*/) {
        taken = {b_, LLVMBuildAtomicRMW(b_, LLVMAtomicRMWBinOpAdd, memory_of(owner), number(1),
                                        LLVMAtomicOrderingMonotonic, 0)};
        return taken.below(each);
      };
      b_.loop(number(0), 1, {}, take, [&](Reg /*attempt*/) {
        const Int begin = start_of(step, owner * each + taken, tasks * each, each);
        const Int end = start_of(step, owner * each + taken + 1, tasks * each, each);
        either(begin.below(end), {}, [&] {
          call_kernel(step, pointer_at(job, Job::Buffers), memory_of(task), begin, end);
        });
      });
    });
    LLVMBuildRetVoid(b_);
  }

  /// Gives the status.
  Int emit_step(Reg step, Reg blocks, Reg memory, Reg pool, Int threads) {
    Reg buffers = words(image_.most_buffers);
    for_each(word_at(step, Field::BufferCount), {}, [&](Int i) {
      Reg pairs = list_of(step, Field::Buffers);
      b_.store(at(pointer_at(blocks, word_at(pairs, i * 2)), word_at(pairs, i * 2 + 1)),
               slot(buffers, i));
    });
    const Int tasks = word_at(step, Field::MostTasks).min(threads);
    const Int checks = word_at(step, Field::CheckCount);
    const auto memory_of = [&](Int task) {
      return at(memory, task * word_at(step, Field::TaskBytes));
    };
    const auto record_of = [&](Int task, Int check) {
      return at(memory_of(task), check * int64_t{sizeof(Failure)} + kAlignment);
    };
    for_each(tasks, {}, [&](Int task) {
      b_.store(number(0), memory_of(task));
      for_each(checks, {}, [&](Int check) { b_.store(number(0), record_of(task, check)); });
    });
    const auto share = [&] {
      Reg job = words(static_cast<int64_t>(Job::Count));
      b_.store(step, slot(job, Job::Step));
      b_.store(buffers, slot(job, Job::Buffers));
      b_.store(memory, slot(job, Job::Memory));
      b_.store(tasks, slot(job, Job::Tasks));
      b_.store((word_at(step, Field::MostPieces) / tasks).max(1).min(kMostPiecesPerTask),
               slot(job, Job::Each));
      b_.call(pointer_at(pool, Pool::Run),
              {pointer_at(pool, Pool::Context), b_.resize(tasks, b_.integer(32)), task_, job});
    };
    const Int points = word_at(step, Field::Points);
    either(number(1).below(tasks), {}, share, [&] {
      either(number(0).below(points), {},
             [&] { call_kernel(step, buffers, memory, number(0), points); });
    });
    Int status = number(0);
    for_each(checks, {status.variable()}, [&](Int check) {
      for_each(tasks, {status.variable()}, [&](Int task) {
        Reg passed = word_at(record_of(task, check), number(0)).equals(0);
        const Int own = word_at(list_of(step, Field::Statuses), check).unless(passed, 0);
        status = status.unless(status.equals(0), own);
      });
    });
    return status;
  }

  /// (plan, blocks, pool) -> the status.
  void emit_run() {
    run_ = begin_internal("run", "ppp", word());
    Reg plan = b_.argument(0);
    Reg blocks = b_.argument(1);
    Reg pool = b_.argument(2);
    Int threads = number(1);
    either(is_null(pool), {threads.variable()}, {}, [&] {
      const Int count{b_, b_.resize(b_.load(b_.integer(32), slot(pool, Pool::Count)), word())};
      threads = count.max(1).unless(is_null(pointer_at(pool, Pool::Run)), 1);
    });
    Reg memory = at(pointer_at(blocks, Block::Workspace), word_at(plan, number(1)));
    Int status = number(0);
    b_.loop(
        number(0), 1, {status.variable()},
        [&](Reg i) { return b_.bit_and(b_.less(i, word_at(plan, number(0))), status.equals(0)); },
        [&](Reg i) {
          Reg step = slot(plan, Int(b_, i) * static_cast<int64_t>(Field::Count) + kPlanWords);
          status = emit_step(step, blocks, memory, pool, threads);
        });
    LLVMBuildRet(b_, status);
  }

  /// It also finds the processor and faults its pages in, which the first run would have to do.
  void emit_workspace_bytes(const std::string& name) {
    b_.begin_function(name, "", word());
    const Int choice{b_, b_.call(choose_, {}, word())};
    touch(table_, number(std::ssize(image_.table) * kWord), kAlignment);
    for (size_t processor = 0; processor < platform_.processors.size(); ++processor) {
      either(choice.equals(static_cast<int64_t>(processor)), {}, [&] { touch_own(processor); });
    }
    LLVMBuildRet(b_, number(image_.workspace_bytes));
  }

  void touch_own(size_t processor) {
    int64_t bytes = 0;
    for (const auto& [begin, end] : image_.weights_used[processor]) bytes += end - begin;
    for (const auto& [begin, end] : image_.weights_used[processor])
      touch(at(weights_, number(begin)), number(end - begin),
            bytes > kCachedBytes ? kPage : kAlignment);
    for (size_t i = 0; i < image_.kernels.size(); ++i) {
      if (image_.kernels[i].processor == processor) touch(kernel_functions_[i], number(1), kPage);
    }
  }

  void emit_state_functions(const std::string& name) {
    b_.begin_function(name + "_state_bytes", "", word());
    LLVMBuildRet(b_, number(image_.state_bytes));
    b_.begin_function(name + "_reset", "p");
    LLVMBuildMemCpy(b_, b_.argument(0), 1, weights_, 1, number(image_.state_bytes));
    LLVMBuildRetVoid(b_);
  }

  void emit_entry(const Entry& entry) {
    std::vector<std::pair<int64_t, bool>> pointers;  // Each one's block, and whether it is needed.
    auto next = static_cast<int64_t>(Block::FirstInput);
    for (const auto* tensors : {&entry.inputs, &entry.outputs}) {
      for (const TensorType& tensor : *tensors)
        pointers.emplace_back(next++, tensor.layout.span() > 0);
    }
    if (entry.seed_count > 0) pointers.emplace_back(static_cast<int64_t>(Block::Seeds), true);
    if (image_.state_bytes > 0) pointers.emplace_back(static_cast<int64_t>(Block::State), true);
    pointers.emplace_back(static_cast<int64_t>(Block::Workspace), true);
    const auto count = static_cast<unsigned>(pointers.size());
    b_.begin_function(entry.function, std::string(count + 1, 'p'), b_.integer(32));

    Reg blocks = words(next);
    const Int choice{b_, b_.call(choose_, {}, word())};
    Int status = number(static_cast<int64_t>(Status::OldProcessor));
    Int plan = number(0);
    for (int64_t i = 0; i < std::ssize(entry.plans); ++i) {
      plan = plan.unless(choice.equals(i), entry.plans[i]);
      status = status.unless(choice.equals(i), 0);
    }
    for (unsigned i = 0; i < count; ++i) {
      const auto [block, is_needed] = pointers[i];
      b_.store(i + 1 == count ? aligned(b_.argument(i)) : b_.argument(i),
               slot(blocks, number(block)));
      if (is_needed)
        status = status.unless(is_null(b_.argument(i)), static_cast<int64_t>(Status::NullPointer));
    }
    b_.store(weights_, slot(blocks, Block::Weights));
    either(status.equals(0), {status.variable()}, [&] {
      status = {b_, b_.call(run_, {slot(table_, plan), blocks, b_.argument(count)}, word())};
    });
    LLVMBuildRet(b_, b_.resize(status, b_.integer(32)));
  }

  Builder& b_;
  const Image& image_;
  const Platform& platform_;
  std::vector<Reg> kernel_functions_;
  Reg table_ = nullptr;
  Reg kernels_ = nullptr;
  Reg weights_ = nullptr;
  Reg choice_ = nullptr;
  Reg choose_ = nullptr;
  Reg task_ = nullptr;
  Reg run_ = nullptr;
};

}  // namespace

void emit_driver(Builder& b, const Image& image, const std::string& name, const Platform& platform,
                 std::vector<Reg> kernels) {
  Driver(b, image, platform, std::move(kernels)).emit(name);
}

}  // namespace spotweld::aot
