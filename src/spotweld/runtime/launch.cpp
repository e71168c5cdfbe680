#include "spotweld/runtime/launch.h"

#include <algorithm>
#include <memory>

#include "spotweld/platform/memory.h"

namespace spotweld {
namespace {

/// Where one of `count` pieces begins, if each task has so many.
int64_t start_of(const Pieces& pieces, int piece, int count, int each) {
  if (piece == 0 || piece == count) return piece == 0 ? 0 : pieces.points;
  const int64_t point = pieces.points / count * piece + pieces.points % count * piece / count;
  if (!pieces.keeps_lines || piece % each == 0) return point - point % pieces.line % pieces.grain;
  return std::max(point - point % pieces.line, start_of(pieces, piece - piece % each, count, each));
}

}  // namespace

void run_launch(const Launch& launch, KernelFunction function, std::span<void* const> buffers,
                std::span<Failure> failures, Threads& threads) {
  const Pieces& pieces = launch.pieces;
  const int tasks = pieces.most_tasks == 1 ? 1 : std::min(pieces.most_tasks, threads.count());
  const int most_each = pieces.is_uneven ? pieces.most_pieces : kMostPiecesPerTask;
  const int each = tasks == 1 ? 1 : std::clamp(pieces.most_pieces / tasks, 1, most_each);
  const int count = tasks * each;
  // Each task has its progress and its local memory. Each piece has its own record of failures,
  // so that the first is reported whichever task met it.
  const int64_t local_bytes = round_up(launch.local_bytes, sizeof(Progress));
  const int64_t records = std::ssize(launch.checks);
  const Scratch scratch(tasks * (int64_t{sizeof(Progress)} + local_bytes) +
                        count * records * int64_t{sizeof(Failure)});
  const std::span progress(reinterpret_cast<Progress*>(scratch.data()), static_cast<size_t>(tasks));
  std::byte* const locals = scratch.data() + progress.size_bytes();
  auto* const found = reinterpret_cast<Failure*>(locals + tasks * local_bytes);
  std::ranges::uninitialized_value_construct(progress);
  std::uninitialized_value_construct_n(found, count * records);

  auto run_task = [&](int task) {
    take_pieces(progress, task, each, [&](int piece) {
      const int64_t begin = start_of(pieces, piece, count, each);
      const int64_t end = start_of(pieces, piece + 1, count, each);
      if (begin == end) return;
      function(buffers.data(), launch.parameters.data(), locals + task * local_bytes,
               found + piece * records, begin, end);
    });
  };
  if (tasks == 1) {
    run_task(0);
  } else {
    threads.run(
        tasks, [](void* context, int task) { (*static_cast<decltype(run_task)*>(context))(task); },
        &run_task);
  }

  for (size_t number = 0; number < launch.checks.size(); ++number) {
    Failure& first = failures[static_cast<size_t>(launch.checks[number])];
    for (int piece = 0; piece < count && first.failed == 0; ++piece)
      first = (found + piece * records)[number];
  }
}

}  // namespace spotweld
