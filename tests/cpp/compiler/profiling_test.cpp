#include "spotweld/compiler/profiling.h"

#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>

#include "harness/environment.h"
#include "harness/harness.h"
#include "spotweld/ir/arithmetic.h"
#include "spotweld/runtime/stats.h"

#ifdef __linux__
#include <sys/stat.h>

#include "harness/child.h"
#include "spotweld/cpu/target.h"
#endif

namespace spotweld::test {
namespace {

TEST(KernelName, ListsEachOpOnceAndStaysShort) {
  EXPECT_EQ(kernel_name("inner reduction", Names{"mul", "add", "mul", "sum"}),
            "spotweld::inner_reduction[mul,add,sum]");
  EXPECT_EQ(kernel_name("pointwise", Names{"a", "b", "c", "d", "e", "f", "g", "h", "i", "j"}),
            "spotweld::pointwise[a,b,c,d,e,f,g,h,...]");
}

TEST(KernelName, IsPlainText) {
  EXPECT_EQ(kernel_name("pointwise", Names{"a\n0 1 \"b\"\xff"}), "spotweld::pointwise[a_0_1__b__]");
}

#ifdef __linux__
namespace fs = std::filesystem;
using testing::ElementsAre;

/// No other test has a kernel of this structure.
Graph chain(const std::string& op, int length = 23) {
  Graph graph;
  Value x = graph.input(kF32, {37});
  graph.begin_origin(op);
  for (int i = 0; i < length; ++i) x = x * x - x;
  graph.output(x);
  return graph;
}

fs::path map_path() { return fmt::format("/tmp/perf-{}.map", getpid()); }

Names take_names_from_map() {
  Names names;
  std::ifstream file(map_path());
  uintptr_t address = 0;
  uint64_t bytes = 0;
  for (std::string name; file >> std::hex >> address >> bytes >> name;) {
    EXPECT_GT(address, 0);
    EXPECT_GT(bytes, 40 * 3);  // At least that many instructions, of that many bytes.
    names.push_back(name);
  }
  fs::remove(map_path());
  return names;
}

/// Runs in a process of its own, with a disk cache of the test's own.
class PerfMap : public testing::Test {
 protected:
  ~PerfMap() override { fs::remove_all(directory_); }

  template <typename Work>
  void in_process(const char* setting, Work work) const {
    const Child child([&] {
      set_variable("SPOTWELD_CACHE_DIR", utf8(directory_).c_str());
      set_variable("SPOTWELD_CACHE_MB", "16");
      set_variable("SPOTWELD_PERF_MAP", setting);
      fs::remove(map_path());
      work();
    });
    EXPECT_EQ(child.wait(), 0);
  }

  const fs::path directory_ = make_temporary_directory();
};

TEST_F(PerfMap, NamesCodeFromTheDiskCacheWhoseKeyHasNoName) {
  in_process("0", [] {
    const Executable compiled(chain("first"), cpu_target());
    EXPECT_FALSE(fs::exists(map_path()));
  });
  in_process("1", [] {
    const int64_t loaded = stats().loaded;
    const Executable from_disk(chain("second"), cpu_target());
    EXPECT_EQ(stats().loaded, loaded + 1);
    const Executable from_memory(chain("third"), cpu_target());
    EXPECT_THAT(take_names_from_map(), ElementsAre("spotweld::pointwise[second]"));
  });
}

TEST_F(PerfMap, OfAForkHasTheParentsKernelsToo) {
  in_process("1", [&] {
    const Executable inherited(chain("parent"), cpu_target());
    in_process("1", [] {
      const Executable own(chain("child", 24), cpu_target());
      EXPECT_THAT(take_names_from_map(),
                  ElementsAre("spotweld::pointwise[parent]", "spotweld::pointwise[child]"));
    });
    EXPECT_THAT(take_names_from_map(), ElementsAre("spotweld::pointwise[parent]"));
  });
}

TEST_F(PerfMap, IsNotWrittenThroughALinkOrIntoAPipe) {
  in_process("1", [&] {
    const fs::path other = directory_ / "other";
    std::ofstream(other).close();
    fs::create_symlink(other, map_path());
    const Executable beside_link(chain("first"), cpu_target());
    EXPECT_EQ(fs::file_size(other), 0);

    fs::remove(map_path());
    ASSERT_EQ(mkfifo(map_path().c_str(), S_IRUSR | S_IWUSR), 0);
    const Executable beside_pipe(chain("first"), cpu_target());

    fs::remove(map_path());
    const Executable at_last(chain("first"), cpu_target());
    EXPECT_THAT(take_names_from_map(), ElementsAre("spotweld::pointwise[first]"));
  });
}
#endif

}  // namespace
}  // namespace spotweld::test
