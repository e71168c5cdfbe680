// The harness also round-trips every graph that any test runs, the random ones included.
#include <gmock/gmock.h>

#include <bit>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <random>

#include "harness/harness.h"
#include "spotweld/cpu/target.h"
#include "spotweld/interpreter/interpreter.h"
#include "spotweld/ir/derivative.h"
#include "spotweld/ir/literal.h"
#include "spotweld/ir/parser.h"
#include "spotweld/ir/printer.h"
#include "spotweld/passes/pipeline.h"
#include "spotweld/platform/thread_pool.h"

namespace spotweld::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

std::string read(const std::filesystem::path& file) {
  std::ifstream stream(file, std::ios::binary);
  if (!stream) fail(ErrorKind::Value, "cannot read {}", file.string());
  return {std::istreambuf_iterator<char>(stream), {}};
}

std::string version1() { return read(SPOTWELD_TESTS_DIR "/ir/graphs/version1.txt"); }
std::string version2() { return read(SPOTWELD_TESTS_DIR "/ir/graphs/version2.txt"); }

std::string replaced(std::string text, const std::string& old, const std::string& fresh) {
  for (size_t at = 0; (at = text.find(old, at)) != std::string::npos; at += fresh.size())
    text.replace(at, old.size(), fresh);
  return text;
}

TEST(GraphText, OpensVersion1) {
  const Graph graph = parse_graph(version1());
  EXPECT_EQ(graph.argument_count(), 4);
  EXPECT_THAT(graph.origins(), testing::ElementsAre("index_select", "layer \"two\"\n\xc3\xa9"));
  EXPECT_TRUE(round_trips(graph));

  std::array<float, 6> x{1, 2, 3, 4, 5, 6};
  std::array<int64_t, 4> picks{9, 2, 2, 0};
  std::array<float, 8> joined{};
  ThreadPool threads(1);
  const auto run = [&] {
    Executable(graph, cpu_target())
        .run({std::array<void*, 4>{x.data(), nullptr, picks.data()},
              std::array<void*, 1>{joined.data()}},
             threads);
  };
  run();
  EXPECT_THAT(joined, testing::ElementsAre(1, 3, 3, 0, 6, 15, 0, testing::IsNan()));
  EXPECT_EQ(std::bit_cast<uint32_t>(joined[6]), 0x80000000);
  EXPECT_EQ(std::bit_cast<uint32_t>(joined[7]), 0xffc00001);
  EXPECT_THAT(x, testing::ElementsAre(1, 2, 6 * 0.1F, 4, 5, 15 * 0.1F));
  picks[2] = 3;
  EXPECT_THAT(run, ThrowsMessage<Error>("index 3 is too large"));
}

TEST(GraphText, OpensVersion2) {
  const Graph graph = parse_graph(version2());
  EXPECT_THAT(to_text(graph),
              HasSubstr("contract<summed=[2, 3], left=<starts=[0, 0], steps=[[0, 0, 1, 0], [0, 2, "
                        "0, 1]]>, right=<starts=[0, 0, 2], "));
  EXPECT_TRUE(matches_interpreter(graph));

  std::array<float, 14> x{1, 2, 3, 4, 5, 6, 7, 8, 9, 8, 7, 6, 5, 4};
  std::array<float, 12> w{1, 10, 100, 0, 0, 0, 1000, 0, 0, 1, 10, 100};
  std::array<float, 6> y{};
  ThreadPool threads(1);
  Executable(graph, cpu_target())
      .run({std::array<void*, 2>{x.data(), w.data()}, std::array<void*, 1>{y.data()}}, threads);
  EXPECT_THAT(y, testing::ElementsAre(123, 345, 567, 3898, 5876, 7654));
}

TEST(GraphText, MigratesTheProductsOfVersion1AndNoOtherSum) {
  const std::string text = R"(spotweld graph 1
    arguments 2
    @0 = "matmul"
    %a = f32[13, 9] input<0, strides=[9, 1], offset=0>()
    %b = f32[9, 21] input<1, strides=[21, 1], offset=0>()
    %rows = f32[13, 9, 21] view<starts=[0, 0], steps=[[1, 0, 0], [0, 1, 0]]>(%a) from @0
    %columns = f32[13, 9, 21] view<starts=[0, 0], steps=[[0, 1, 0], [0, 0, 1]]>(%b) from @0
    %terms = f32[13, 9, 21] mul(%rows, %columns) from @0
    %sums = f32[13, 1, 21] reduce<add, dims=[1]>(%terms) from @0
    output<strides=[21, 21, 1]>(%sums)
    end)";
  const auto result_of = [](const Graph& graph) {
    std::vector<float> x(9 * 21);
    std::iota(x.begin(), x.end(), -50.0F);
    std::vector<float> y(13 * 21);
    interpret(graph, {std::array<void*, 2>{x.data(), x.data()}, std::array<void*, 1>{y.data()}});
    return y;
  };
  const Graph as_written = parse_graph(replaced(text, "graph 1", "graph 2"));
  EXPECT_THAT(to_text(as_written), testing::Not(HasSubstr("contract<")));
  for (const char* op : {"matmul", "linear", "conv2d", "linear_backward_backward"}) {
    const Graph migrated = parse_graph(replaced(text, "matmul", op));
    EXPECT_THAT(to_text(migrated), testing::StartsWith("spotweld graph 2"));
    EXPECT_EQ(schedules(migrated), Names{"tiles"}) << op;
    EXPECT_EQ(result_of(migrated), result_of(as_written));
    EXPECT_TRUE(matches_interpreter(migrated));
  }
  for (const std::string& other :
       {replaced(text, "matmul", "sum"), replaced(text, " from @0", ""),
        replaced(text, "reduce<add", "reduce<max"), replaced(text, " mul(", " sub("),
        replaced(text, "mul(%rows, %columns)", "neg(%rows)")}) {
    EXPECT_EQ(to_text(parse_graph(other)),
              to_text(parse_graph(replaced(other, "graph 1", "graph 2"))));
  }
}

// `make replay GRAPH=file` runs an internal error's reproducer here.
TEST(GraphText, Replays) {
  const char* file = std::getenv("SPOTWELD_GRAPH");
  EXPECT_TRUE(matches_interpreter(parse_graph(file != nullptr ? read(file) : version1())));
}

TEST(GraphText, KeepsEveryBitOfANumber) {
  const auto expect_kept = [](DType dtype, auto bits) {
    const Scalar value = Scalar::load(dtype, &bits);
    const std::string literal = to_literal(value);
    text::Lexer in(literal);
    EXPECT_EQ(read_literal(in, dtype), value) << name_of(dtype) << " " << literal;
  };
  for (uint32_t bits = 0; bits < 0x10000; ++bits) {
    for (const DType dtype : {DType::F16, DType::BF16, DType::I16})
      expect_kept(dtype, static_cast<uint16_t>(bits));
  }
  std::mt19937_64 random(1);
  for (int round = 0; round < 5000; ++round) {
    const uint64_t bits = random() >> (round % 64);
    for (const uint64_t top : {0U, 0x80000000U, 0x7f800000U, 0xfff00000U}) {
      expect_kept(DType::F32, static_cast<uint32_t>(bits | top));
      expect_kept(DType::F64, bits | top << 32);
      expect_kept(DType::I64, bits | top << 32);
    }
  }
  expect_kept(DType::F32, 7.038531e-26F);  // By way of a double, it would come back one off.
}

TEST(GraphText, SpellsEveryFunctionAndString) {
  std::string bytes;
  for (int c = 0; c < 256; ++c) bytes += {static_cast<char>(c), '7'};
  Graph g;
  g.begin_origin(bytes);
  for (int code = 0; code <= static_cast<int>(Fn::Hypot); ++code) {
    const FnInfo& fn = info(static_cast<Fn>(code));
    const NodeId before = g.size();
    for (const DType dtype : {kF32, DType::I32, DType::I64, DType::Bool}) {
      for (const DType result : {dtype, DType::Bool, DType::I32}) {
        const NodeIds operands(static_cast<size_t>(fn.arity), g.input(dtype, {}).id());
        try {
          g.add({prim::Map{fn.fn}, result, {}, operands});
        } catch (const Error&) {  // Not this function's dtypes.
        }
      }
    }
    EXPECT_GT(g.size(), before + 12) << fn.name;
  }
  for (int kind = 0; kind <= static_cast<int>(ErrorKind::Internal); ++kind)
    check(g.iota(2), g.constant(true), static_cast<ErrorKind>(kind), bytes, "# end");
  g.declare_arguments(5000);
  EXPECT_TRUE(round_trips(g));
  EXPECT_TRUE(round_trips(Graph()));
}

TEST(GraphText, LeavesOutMarkers) {
  const auto text_of = [](bool keeps_markers) {
    Graph g;
    g.keep_markers(keeps_markers);
    g.output(distinct(exp(detach(g.input(kF32, {3})))));
    return to_text(g);
  };
  EXPECT_EQ(text_of(true), text_of(false));
}

TEST(GraphText, IgnoresLayoutAndComments) {
  const std::string plain = version1();
  for (const std::string& text :
       {replaced(plain, "\n", "\r\n"), replaced(plain, "\n", "\r"), "\xEF\xBB\xBF" + plain,
        replaced(plain, ", ", "\t,\t"), replaced(plain, "\n", "\n\n  \n"),
        replaced(plain, "\n", " # end \"%1\n"), plain.substr(0, plain.size() - 1)}) {
    EXPECT_EQ(to_text(parse_graph(text)), to_text(parse_graph(plain)));
  }
}

TEST(GraphText, SaysWhereAndWhatTheMistakeIs) {
  const std::string many = replaced(std::string(64, '1'), "1", "1, ");
  const std::vector<std::array<std::string, 3>> mistakes{
      {"spotweld graph", "graph", "line 2, column 1: expected \"spotweld graph\""},
      {"graph 1", "graph 3", "line 2, column 16: this is version 3"},
      {"arguments 4", "arguments 2", "line 7, column 23: an argument's number must be"},
      {"arguments 4", "arguments 4294967300", "line 3, column 11: the count of arguments"},
      {"@1 =", "@2 =", "line 5, column 2: expected \"1\""},
      {"from @1", "from @2", "line 14, column 66: an origin must be at least 0 and below 2"},
      {"%flat =", "%x =", "line 11, column 1: %x is defined twice"},
      {"reshape(%x)", "reshape(%flat)", "line 11, column 24: %flat is not defined"},
      {"f32[6]", "f32[7]", "line 11, column 16: invalid node f32[7] reshape(%0): the number of"},
      {"f32[6]", "f31[6]", "line 11, column 9: expected a dtype"},
      {"f32[6]", "f32[-6]", "line 11, column 12: a size is negative"},
      {"f32[6]", "f32[0, 4294967296, 4294967296]", "line 11, column 12: the product of these"},
      {"f32[6]", "f32[9223372036854775808]", "does not fit in 64 bits"},
      {"f32[6]", "f32[" + many + "6]", "more dimensions than the limit of 64"},
      {"f32[6]", "f32" + std::string(1'000'000, '['), "line 11, column 13: expected an integer"},
      {" lt(", " less(", "line 9, column 15: expected a primitive or a function"},
      {"offset=1", "offset=-1", "line 7, column 23: an element lies before the start"},
      {"strides=[3],", "strides=[-3],", "line 24, column 1: an element lies before the start"},
      {"[[-1]]", "[[-9223372036854775808]]", "an offset exceeds the limit of 2^48"},
      {"dims=[1]", "dims=[64]", "a dimension must be at least 0 and below 64"},
      {"reduce<add", "reduce<sub", "cannot combine by sub"},
      {"i64[3] constant<3>", "u8[3] constant<256>", "line 8, column 25: u8 cannot hold 256"},
      {"<0.1>", "<1e39>", "expected a number that f32 can hold"},
      {"<0.1>", "<0,1>", "line 21, column 27: expected \">\""},
      {"0xffc00001", "0x3f800000", "expected the bits of a quiet f32 NaN"},
      {"\nend\n", "\n", "line 25, column 1: expected \"output\", \"write\" or \"end\""},
      {"\nend\n", "\nend end", "line 25, column 5: expected the end of the text"},
  };
  for (const auto& [old, fresh, message] : mistakes) {
    EXPECT_THAT([text = replaced(version1(), old, fresh)] { parse_graph(text); },
                ThrowsMessage<Error>(HasSubstr(message)));
  }
}

TEST(GraphText, SaysWhatIsWrongWithAContraction) {
  const std::vector<std::array<std::string, 3>> mistakes{
      {"summed=[2, 3], ", "", "column 25: expected \"summed\""},
      {"summed=[2, 3]", "summed=[2, -3]", "column 32: a size is negative"},
      {"summed=[2, 3]", "summed=[2, 4]", "it reaches outside the operand"},
      {"summed=[2, 3]", "summed=[2]", "it needs a step for each of its dimensions"},
      {"left=", "right=", "column 40: expected \"left\""},
      {"left=<starts=[0, 0]", "left=<starts=[0]", "more lists of steps than starts"},
      {", [0, 2, 0, 1]]", "]", "a start and steps for each dimension of the operand"},
      {"[0, 0, 2]", "[0, 0, 1]", "it reaches outside the operand"},
      {"[0, 2, 0, 1]", "[0, 9223372036854775807, 0, 1]", "an offset exceeds the limit of 2^48"},
      {">>(", ">(", "expected \">\""},
      {"(%x, %w)", "(%x)", "it has the wrong number of operands"},
      {"%w = f32", "%w = f64", "f64"},
      {"%y = f32", "%y = f64", "dtype"},
      {"contract<", "attention<", "column 16: expected a primitive or a function"},
  };
  for (const auto& [old, fresh, message] : mistakes) {
    EXPECT_THAT(
        [text = replaced(version2(), old, fresh)] { parse_graph(text); },
        ThrowsMessage<Error>(testing::AllOf(testing::StartsWith("line 7, "), HasSubstr(message))));
  }
}

void expect_mutants_refused_or_planned(const std::string& whole) {
  std::vector<std::string> texts;
  for (size_t at = 0; at + 1 < whole.size(); ++at) {
    EXPECT_THROW(parse_graph(whole.substr(0, at)), Error);
    texts.push_back(std::string(whole).erase(at, 1));
    if (std::isdigit(static_cast<unsigned char>(whole[at])) == 0) continue;
    for (const char* number : {"0", "-1", "63", "2147483648", "70368744177664",
                               "9223372036854775807", "-9223372036854775808"}) {
      texts.push_back(std::string(whole).replace(at, 1, number));
    }
  }
  for (const char* size : {"0", "1", "40000000000000"})
    texts.push_back(replaced(whole, "[3]", fmt::format("[{}]", size)));
  for (const std::string& text : texts) {
    try {
      plan_kernels(parse_graph(text), cpu_target().limits(), {});
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), testing::StartsWith("line ")) << text;
    }
  }
}

TEST(GraphText, RefusesOrPlansWhateverItIsGiven) {
  expect_mutants_refused_or_planned(version1());
  expect_mutants_refused_or_planned(version2());
}

/// Has a fault that only kernels with two axes reach.
template <typename Fault>
struct FaultyTarget final : Target {
  explicit FaultyTarget(Fault fault) : fault(std::move(fault)) {}

  Limits limits() const override { return cpu_target().limits(); }
  std::unique_ptr<ScheduledKernel> schedule(Kernel kernel) const override {
    if (kernel.axis_count() == 2) throw fault;
    return cpu_target().schedule(std::move(kernel));
  }

  Fault fault;
};

std::string internal_error_of(const Graph& graph, Target& target) {
  try {
    const Executable executable(graph, target);
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), ErrorKind::Internal);
    return error.what();
  }
  return "";
}

TEST(GraphText, ReproducesAnInternalError) {
  Graph g;
  g.begin_origin("softmax");
  g.output(softmax(g.input(kF32, {5, 40}) * 0.1, dim_set(1)));
  const auto expect_reproduced = [&](auto target) {
    const std::string message = internal_error_of(g, target);
    ASSERT_THAT(message, testing::StartsWith("a fault"));
    const Graph attached = parse_graph(message.substr(message.find("spotweld graph")));
    EXPECT_EQ(to_text(attached), to_text(g));
    EXPECT_EQ(internal_error_of(attached, target), message);
  };
  expect_reproduced(FaultyTarget(Error(ErrorKind::Internal, "a fault")));
  expect_reproduced(FaultyTarget(Error(ErrorKind::Value, "a fault that the verifier found")));
  expect_reproduced(FaultyTarget(std::out_of_range("a fault that the library found")));
}

}  // namespace
}  // namespace spotweld::test
