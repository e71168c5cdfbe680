#include "spotweld/platform/cores.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <random>
#include <thread>

#ifdef __linux__
#include <sched.h>
#endif

namespace spotweld {
namespace {

namespace fs = std::filesystem;

class Quota : public testing::Test {
 protected:
  ~Quota() override { fs::remove_all(root_); }

  void write(const std::string& file, const std::string& text) const {
    fs::create_directories((root_ / file).parent_path());
    std::ofstream(root_ / file, std::ios::binary) << text << "\n";
  }

  std::optional<int> cores() const { return cores_in_quota(root_.string()); }

 private:
  fs::path root_ =
      fs::path(testing::TempDir()) / ("spotweld-quota-" + std::to_string(std::random_device()()));
};

TEST_F(Quota, IsTheLeastOnTheWayToTheTopInVersion2) {
  write("proc/self/mountinfo",
        "22 1 8:1 / / rw - ext4 /dev/sda rw\n"
        "30 22 0:26 / /sys/fs/cgroup rw shared:4 master:1 - cgroup2 cgroup2 rw,nsdelegate");
  write("proc/self/cgroup", "0::/pods/a:b");
  write("sys/fs/cgroup/pods/a:b/cpu.max", "max 100000");
  write("sys/fs/cgroup/pods/other/cpu.max", "100000 100000");
  EXPECT_EQ(cores(), std::nullopt);
  write("sys/fs/cgroup/pods/a:b/cpu.max", "400000 100000");
  EXPECT_EQ(cores(), 4);
  write("sys/fs/cgroup/pods/cpu.max", "125000 50000");
  EXPECT_EQ(cores(), 3);
  write("sys/fs/cgroup/cpu.max", "1000 100000");
  EXPECT_EQ(cores(), 1);
}

TEST_F(Quota, IsFoundWhereAContainerMountsItsOwnGroupOfVersion1) {
  write("proc/self/mountinfo",
        "31 22 0:27 /docker/a /groups/cpuset ro - cgroup cgroup rw,cpuset\n"
        "32 22 0:28 /docker/a /groups/cpu\\040time ro - cgroup cgroup rw,cpu,cpuacct\n"
        "33 22 0:29 / /groups/unified ro - cgroup2 cgroup2 rw");
  write("proc/self/cgroup", "5:cpuset:/docker/a/b\n4:cpu,cpuacct:/docker/a\n0::/");
  write("groups/cpu time/cpu.cfs_period_us", "100000");
  write("groups/cpu time/cpu.cfs_quota_us", "-1");
  EXPECT_EQ(cores(), std::nullopt);
  write("groups/cpu time/cpu.cfs_quota_us", "200000");
  EXPECT_EQ(cores(), 2);
  write("proc/self/cgroup", "4:cpu,cpuacct:/docker/another");
  EXPECT_EQ(cores(), std::nullopt);
}

TEST_F(Quota, IsAbsentIfTheFilesAreMissingOrMakeNoSense) {
  EXPECT_EQ(cores(), std::nullopt);
  write("proc/self/mountinfo", "a b\n30 22 0:26 / /groups rw - cgroup2 cgroup2 rw");
  write("proc/self/cgroup", "0::/");
  for (const char* text : {"", "100000", "100000 0", "some words"}) {
    write("groups/cpu.max", text);
    EXPECT_EQ(cores(), std::nullopt) << text;
  }
  write("groups/cpu.max", "100000 100000");
  EXPECT_EQ(cores(), 1);
  for (const char* line : {"0::/../outside", "0::relative", "nonsense"}) {
    write("proc/self/cgroup", line);
    EXPECT_EQ(cores(), std::nullopt) << line;
  }
}

#ifdef __linux__
TEST(UsableCores, FollowTheAffinityMask) {
  const std::jthread pinned([] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
    EXPECT_EQ(usable_cores(), 1);
  });
}
#endif

}  // namespace
}  // namespace spotweld
