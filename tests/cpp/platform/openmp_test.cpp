#include "spotweld/platform/openmp.h"

#include <gmock/gmock.h>

#include <vector>

namespace spotweld {
namespace {

// The Python tests cover the threads that PyTorch lends.
TEST(OpenMpThreads, RunsSeriallyWithoutTheLibrary) {
  OpenMpThreads threads("libnot_loaded.so");
  std::vector<int> done;
  const auto record = [](void* list, int task) {
    static_cast<std::vector<int>*>(list)->push_back(task);
  };
  threads.run(3, record, &done);

  EXPECT_EQ(threads.count(), 1);
  EXPECT_THAT(done, testing::ElementsAre(0, 1, 2));
}

}  // namespace
}  // namespace spotweld
