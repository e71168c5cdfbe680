#include <gmock/gmock.h>

#include <random>

#include "spotweld/explain/canvas.h"
#include "spotweld/explain/picture.h"
#include "spotweld/explain/rows.h"

namespace spotweld::explain {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;
using testing::Not;

/// Vertex n makes tensor n. Vertex 0 is the inputs.
class Chain {
 public:
  /// The new step reads the steps that lie so far back.
  void add(const std::string& op, const std::vector<int>& distances = {1}) {
    ++count_;
    HostTensors operands;
    for (const int distance : distances) operands.emplace_back(tensor(count_ - distance));
    flow_.add_host_op({op}, "", operands, {tensor(count_)});
  }

  const Flow& finish() {
    flow_.finish({tensor(count_)});
    return flow_;
  }

 private:
  static HostTensor tensor(int number) { return {number, "f32[2]"}; }

  Flow flow_{{tensor(0)}, false};
  int count_ = 0;
};

TEST(Folds, TakeWholeLayersBeforeTheRepeatsInsideThem) {
  Chain chain;
  chain.add("embed");
  for (int layer = 0; layer < 3; ++layer) {
    for (int i = 0; i < 5; ++i) chain.add("linear");
    chain.add("add", {1, 6});
  }
  chain.add("head");
  const Table<Vertex>& steps = chain.finish().steps();
  EXPECT_THAT(find_folds(steps), ElementsAre(FieldsAre(2, 6, 3)));

  const Table<Row> rows = arrange(steps);
  ASSERT_EQ(rows.count(), 10);
  EXPECT_THAT(rows[1].wires.at(0).readers, ElementsAre(2, 7));
  EXPECT_THAT(rows[7].wires.at(0).readers, ElementsAre(8));
}

TEST(Folds, LeaveALayerThatIsWiredDifferently) {
  Chain chain;
  for (const int skip : {2, 2, 3}) {
    for (const char* op : {"a", "b", "c"}) chain.add(op);
    chain.add("add", {1, skip});
  }
  EXPECT_THAT(find_folds(chain.finish().steps()), ElementsAre(FieldsAre(1, 4, 2)));
}

TEST(Folds, ShrinkALongLoopToOneRow) {
  Chain chain;
  for (int step = 0; step < 20000; ++step) chain.add("step");
  EXPECT_EQ(arrange(chain.finish().steps()).count(), 3);
}

TEST(Rows, HaveWiresThatGoDownAndShareNoLane) {
  std::mt19937 random(0);
  for (int trial = 0; trial < 200; ++trial) {
    Chain chain;
    for (int step = 1; step <= 40; ++step) {
      const auto far = static_cast<int>(random() % std::min(step, 2 + trial % 20)) + 1;
      chain.add(random() % 8 == 0 ? "a" : "b", {far});
    }
    const Flow& flow = chain.finish();
    const Table<Row> rows = arrange(flow.steps());
    std::map<int, int> busy_until;
    for (int row = 0; row < rows.count(); ++row) {
      for (const Wire& wire : rows[row].wires) {
        if (wire.readers.empty()) continue;
        ASSERT_GT(*wire.readers.begin(), row);
        ASSERT_EQ(wire.lane == Wire::kNoLane, *wire.readers.rbegin() == row + 1);
        if (wire.lane == Wire::kNoLane) continue;
        ASSERT_LE(busy_until[wire.lane], row);
        busy_until[wire.lane] = *wire.readers.rbegin();
      }
    }
    EXPECT_THAT(draw(flow), testing::EndsWith("</svg>\n"));
  }
}

TEST(Picture, KeepsAnyBytesAsText) {
  Chain chain;
  chain.add("<b>&\"\x01\xff\xc3\xa9\xed\xa0\x80\xe4");
  const std::string svg = draw(chain.finish());
  const std::string bad = "\xef\xbf\xbd";
  EXPECT_THAT(svg, HasSubstr(">&lt;b&gt;&amp;&quot; " + bad + "\xc3\xa9" + bad + bad + "<"));
  EXPECT_THAT(svg, Not(HasSubstr("<b>")));
}

TEST(Picture, CutsLongTextBetweenCharacters) {
  EXPECT_EQ(shortened("abcd", 4), "abcd");
  EXPECT_EQ(shortened("a\xe4\xb8\x96\xe4\xb8\x96", 4), "a\xe4\xb8\x96\xe2\x80\xa6");
}

}  // namespace
}  // namespace spotweld::explain
