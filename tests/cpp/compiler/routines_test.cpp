#include <gmock/gmock.h>

#include "harness/harness.h"
#include "spotweld/cpu/target.h"
#include "spotweld/interpreter/interpreter.h"
#include "spotweld/ir/parser.h"
#include "spotweld/ir/printer.h"
#include "spotweld/platform/thread_pool.h"

namespace spotweld::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::string_view kText = R"(spotweld graph 2
  arguments 1
  %x = i64[4] input<0, strides=[1], offset=0>()
  %one = i64[] constant<1>()
  %scanned = i64[4] scan<add, dim=0, reversed=true>(%x, %x)
  %places = i64[4] sort<stable=true>(%x)
  %looped = i64[4] loop<stepped=1, reversed=false, parts=1, body="spotweld graph 2 arguments 2 %s = i64[] input<0, strides=[], offset=0>() %t = i64[] input<1, strides=[], offset=0>() %n = i64[] sub(%t, %s) output<strides=[]>(%n) end">(%one, %x)
  %largest = i64[4] update<max>(%looped, %places, %x)
  %steps = i64[3] iota()
  %pointers = i64[3] mul(%steps, %steps)
  %runs = i64[4] segment_ids(%pointers)
  %marked = i64[4] add(%scanned, %runs)
  output<strides=[1]>(%marked)
  output<strides=[1]>(%largest)
  end)";

TEST(Routines, RunFromTextAsTheInterpreterDoes) {
  const Graph graph = parse_graph(to_text(parse_graph(kText)));
  std::array<int64_t, 4> x{3, 1, 2, 1};
  ThreadPool threads(1);
  for (const bool is_interpreted : {false, true}) {
    if (!is_interpreted && !cpu_target().routine(graph, graph[3])) continue;
    std::array<int64_t, 4> scanned{};
    std::array<int64_t, 4> largest{};
    const std::array<void*, 1> arguments{x.data()};
    const std::array<void*, 2> outputs{scanned.data(), largest.data()};
    Executable(graph, cpu_target(), {.interpret = is_interpreted})
        .run({arguments, outputs}, threads);
    EXPECT_THAT(scanned, ElementsAre(18, 6, 5, 2));
    EXPECT_THAT(largest, ElementsAre(3, 2, 3, 1));
  }
}

TEST(Routines, SayWhatIsWrongInTheirText) {
  const std::vector<std::array<std::string, 3>> mistakes{
      {"dim=0", "dim=1", "no such dimension"},
      {"scan<add", "scan<sub", "number of operands"},
      {"%places = i64[4]", "%places = i64[5]", "the wrong shape"},
      {"update<max>", "update<sub>", "cannot combine"},
      {"stepped=1", "stepped=2", "too few"},
      {"parts=1", "parts=0", "so many parts"},
      {"segment_ids(%pointers)", "segment_ids(%one)", "vectors of i64"},
      {"input<1, strides=[], offset=0>", "input<1, strides=[], offset=1>", "outside an operand"},
      {"%looped = i64[4]", "%looped = i64[5]", "another number of steps"},
      {"sub(%t, %s)", "loop<", "cannot have a loop"}};
  for (const auto& [right, wrong, message] : mistakes) {
    std::string text(kText);
    text.replace(text.find(right), right.size(), wrong);
    EXPECT_THAT([&] { parse_graph(text); }, testing::ThrowsMessage<Error>(HasSubstr(message)));
  }
}

}  // namespace
}  // namespace spotweld::test
