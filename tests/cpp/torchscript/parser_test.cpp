#include "spotweld/torchscript/text/parser.h"

#include <gmock/gmock.h>

#include <cmath>

#include "spotweld/torchscript/text/schema.h"

namespace spotweld::torchscript {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr std::string_view kSample = R"(graph(%self : __torch__.a.___torch_mangle_3.Net,
      %x.1 : Float(2, *, strides=[3, 1], requires_grad=0, device=cuda:0),
      %k : Dict(str, (int, Tensor?)[])):
  %on : bool = prim::GetAttr[name="a \"#,b"](%self), scope: __module.it's "/x # C:\my (1)\a:b.py:7:3
  %n : int = prim::Constant[value=3]() # see: here
  %y : Tensor, %m : int = prim::If(%on)
    block0():
      %z : Tensor = prim::Loop(%n, %on, %x.1) # /a/m.py:9:0
        block0(%i : int, %s : Tensor):
           = prim::Print(%i)
          -> (%on, %s)
      -> (%z, %n)
    block1():
      -> (%x.1, %n)
  return (%y, %m)
)";

std::string outline(const Block& block) {
  std::string text = fmt::format("{}{{", block.parameters.size());
  for (const Node& node : block.nodes) {
    text += node.kind + "@" + node.location;
    for (const int input : node.inputs) text += fmt::format(" {}", input);
    for (const Block& inner : node.blocks) text += " " + outline(inner);
    text += ";";
  }
  for (const int result : block.results) text += fmt::format(" {}", result);
  return text + "}";
}

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size()) {
    text.replace(at, from.size(), to);
  }
  return text;
}

TEST(ScriptParser, ReadsBlocksTypesAndLocations) {
  const Graph graph = parse_graph(kSample);
  EXPECT_EQ(outline(graph.body),
            "3{prim::GetAttr@a:b.py:7 0;prim::Constant@;prim::If@ 3 "
            "0{prim::Loop@m.py:9 4 3 1 2{prim::Print@ 5; 3 6}; 7 4} 0{ 1 4}; 8 9}");
  EXPECT_EQ(to_string(graph.variables[1].type), "Tensor");
  EXPECT_EQ(to_string(graph.variables[2].type), "Dict[str, List[Tuple[int, Optional[Tensor]]]]");
  EXPECT_EQ(**graph.body.nodes[0].attributes.at("name")->as<String>(), "a \"#,b");
}

TEST(ScriptParser, LayoutChangesNothing) {
  const std::string sample(kSample);
  for (const std::string& variant :
       {"\xEF\xBB\xBF" + sample, replaced(sample, "\n", "\r\n"), replaced(sample, "\n", "\r"),
        replaced(sample, "  ", "\t"), replaced(sample, "\n", " \n\n# -> (%x)\n"),
        sample.substr(0, sample.size() - 1),
        sample + "with prim::Group_0 = graph(%x.1 : int):\n  return (%x.1)"}) {
    EXPECT_EQ(outline(parse_graph(variant).body), outline(parse_graph(kSample).body)) << variant;
  }
}

std::optional<Value> constant(std::string_view type, std::string_view text) {
  const std::string graph =
      fmt::format("graph(): %c : {} = prim::Constant[value={}]() return (%c)", type, text);
  return parse_graph(graph).body.nodes[0].attributes.at("value");
}

TEST(ScriptParser, ConstantsTakeTheirDeclaredType) {
  EXPECT_EQ(*constant("bool", "1")->as<bool>(), true);
  EXPECT_EQ(*constant("float", "2")->as<double>(), 2);
  EXPECT_EQ(*constant("float", "-inf")->as<double>(), -INFINITY);
  EXPECT_EQ(*constant("Device", "\"cpu\"")->as<Device>()->name, "cpu");
  EXPECT_EQ(**constant("str", R"("\0)+\/.)\303\251")")->as<String>(), "\xC3\xA9\xC3\xA9");
  EXPECT_EQ(*constant("Double(device=cpu)", "{0.25}")->as<double>(), 0.25);
  EXPECT_TRUE(constant("int[]", "annotate(List[int], [])")->container()->items.empty());
  EXPECT_EQ(*constant("(int, float[])", "(1, [2, 3.])")
                 ->container()
                 ->items[1]
                 .container()
                 ->items[0]
                 .as<double>(),
            2);
  const Value dict = *constant("Dict(str, bool)", R"({"a": True})");
  EXPECT_EQ(*dict.container()->find(make_string("a"))->as<bool>(), true);
}

TEST(ScriptParser, DoesNotGuessAtWhatTextLacks) {
  for (const char* text : {"<LazyTensor>", "-0.6267  0.7971 [ CPUFloatType{2} ]", "0.+1.j",
                           "[<LazyTensor>]", "(1,.,.) = 1e-05 * 1 2 [ CPUFloatType{1,1,2} ]"}) {
    EXPECT_FALSE(constant("Tensor", text).has_value()) << text;
  }
}

TEST(ScriptParser, ErrorsGiveLineAndColumn) {
  for (const auto& [from, to, message] : std::vector<std::array<std::string, 3>>{
           {"-> (%x.1, %n)", "-> (%z, %n)", "line 14, column 11: %z is not defined here"},
           {"%m : int", "%n : int", "line 6, column 16: %n is defined twice"},
           {"block1", "block2",
            R"(line 13, column 5: expected a node or "return", but found "block2")"},
           {"[value=3]", "[value=3", R"(line 6, column 3: expected "]", but found "%y")"},
           {"%n : int", "%n : ", R"(line 5, column 9: expected a type, but found "=")"}}) {
    const std::string text = replaced(std::string(kSample), from, to);
    EXPECT_THAT([&] { parse_graph(text); }, ThrowsMessage<Error>(message));
  }
}

TEST(ScriptParser, RefusesEveryCutOfAGraph) {
  for (size_t size = 0; size + 1 < kSample.size(); ++size) {
    EXPECT_THAT([&] { parse_graph(kSample.substr(0, size)); },
                ThrowsMessage<Error>(HasSubstr(", column ")));
  }
}

TEST(ScriptParser, RefusesDeepNestingOfEveryKind) {
  for (const auto& [start, level] :
       std::vector<std::array<std::string, 2>>{{"graph(%x : ", "("},
                                               {"graph(%x : int", "[]"},
                                               {"graph(%x : Float", "("},
                                               {"graph(): = a[b=", "["},
                                               {"graph(): = a[b=c", "{"},
                                               {"graph():", " = a() block0():"}}) {
    std::string text = start;
    for (int i = 0; i < 100'000; ++i) text += level;
    EXPECT_THAT([&] { parse_graph(text); }, ThrowsMessage<Error>(HasSubstr("limit of 200")));
  }
  std::string tuples_of_lists = "graph(%x : " + std::string(100, '(') + "int";
  for (int i = 0; i < 100; ++i) tuples_of_lists += "[]?[])";
  EXPECT_THAT([&] { parse_graph(tuples_of_lists + "): return ()"); },
              ThrowsMessage<Error>(HasSubstr("limit of 200")));
}

TEST(Schema, ReadsAliasesKeywordsAndResults) {
  const Schema schema = parse_schema(
      R"(aten::f.out(Tensor(a -> *) self, int[2] k=[1, 1], str s="),", *, Tensor(b!)[] out) -> )"
      "(Tensor(a)[] parts, int n)");
  EXPECT_EQ(schema.name + " " + schema.overload, "aten::f out");
  std::vector<std::string> parameters;
  for (const auto& [name, type, is_keyword_only] : schema.parameters) {
    parameters.push_back(fmt::format("{} {} {:d}{:d}{:d}", to_string(type), name, type.is_aliased,
                                     type.is_written, is_keyword_only));
  }
  EXPECT_THAT(parameters, ElementsAre("Tensor self 100", "List[int] k 000", "str s 000",
                                      "List[Tensor] out 111"));
  EXPECT_EQ(schema.results.size(), 2);
  EXPECT_TRUE(parse_schema("prim::Print(...) -> ()").is_variadic);
}

}  // namespace
}  // namespace spotweld::torchscript
