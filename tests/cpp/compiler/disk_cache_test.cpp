#include "spotweld/compiler/disk_cache.h"

#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "harness/environment.h"
#include "spotweld/platform/build_id.h"
#include "spotweld/support/error.h"

#ifndef _WIN32
#include <sys/stat.h>

#include "harness/child.h"
#endif

namespace spotweld::test {
namespace {

namespace fs = std::filesystem;

// No test reads or fills the user's cache.
[[maybe_unused]] const int kTurnedOff = set_variable("SPOTWELD_CACHE_MB", "0");

const CacheKey kKey{7, -1, int64_t{1} << 62};
const std::string kCode("some\0code", 9);

class Disk : public testing::Test {
 protected:
  ~Disk() override { fs::remove_all(root); }

  std::vector<fs::path> files() const {
    std::vector<fs::path> found;
    for (const auto& entry : fs::recursive_directory_iterator(root)) {
      if (!entry.is_directory()) found.push_back(entry.path());
    }
    return found;
  }

  fs::path stored_entry() const {
    cache.insert(kKey, kCode);
    EXPECT_EQ(cache.find(kKey), kCode);
    EXPECT_EQ(files().size(), 1);
    return files().at(0);
  }

  const fs::path root = make_temporary_directory();
  const fs::path path = root / "not" / "yet";
  const DiskCache cache{utf8(path), 1 << 20, "build"};
};

std::string read(const fs::path& file) {
  std::ifstream stream(file, std::ios::binary);
  return {std::istreambuf_iterator<char>(stream), {}};
}

void write(const fs::path& file, const std::string& bytes) {
  std::ofstream(file, std::ios::binary) << bytes;
}

TEST_F(Disk, FindsOnlyTheSameKeyOfTheSameBuild) {
  const fs::path entry = stored_entry();
  EXPECT_EQ(DiskCache(utf8(path), 1 << 20, "build").find(kKey), kCode);
  EXPECT_EQ(cache.find({7, -1}), std::nullopt);

  // Not even if the names collide.
  const std::string older = read(entry);
  fs::remove(entry);
  const DiskCache rebuilt(utf8(path), 1 << 20, "guild");
  rebuilt.insert(kKey, "new code");
  write(files().at(0), older);
  EXPECT_EQ(rebuilt.find(kKey), std::nullopt);
  EXPECT_GE(build_id().size(), 8);
}

TEST_F(Disk, MissesADamagedEntryAndHealsIt) {
  const fs::path entry = stored_entry();
  const std::string whole = read(entry);
  for (size_t at = 0; at < whole.size(); ++at) {
    std::string flipped = whole;
    flipped[at] ^= 1;
    for (const std::string& damaged : {flipped, whole.substr(0, at), whole + whole.substr(at)}) {
      write(entry, damaged);
      EXPECT_EQ(cache.find(kKey), std::nullopt) << at;
    }
  }
  fs::resize_file(entry, uintmax_t{1} << 36);
  EXPECT_EQ(cache.find(kKey), std::nullopt);
  EXPECT_EQ(stored_entry(), entry);
}

TEST_F(Disk, DoesNothingWhereItCannotWrite) {
  write(root / "not", "a file");
  cache.insert(kKey, kCode);
  EXPECT_EQ(cache.find(kKey), std::nullopt);
  EXPECT_EQ(read(root / "not"), "a file");
}

TEST_F(Disk, StaysUnderItsCapAndKeepsWhatIsUsed) {
  const fs::path favourite = stored_entry();
  const fs::path draft = fs::path(favourite) += ".1.2.tmp";
  write(draft, "left by a killed writer");
  write(path / "notes.txt", "the user's");
  // The file system's clock is coarse.
  const auto age_everything = [&] {
    for (const fs::path& file : files())
      fs::last_write_time(file, fs::last_write_time(file) - std::chrono::seconds(1));
  };
  for (int64_t i = 0; i < 600; ++i) {
    if (i % 20 == 0) age_everything();
    ASSERT_EQ(cache.find(kKey), kCode);
    cache.insert({i}, std::string(5000, 'x'));
  }
  cache.insert({-5}, std::string(2 << 20, 'x'));
  uintmax_t bytes = 0;
  for (const fs::path& file : files()) bytes += fs::file_size(file);
  EXPECT_LE(bytes, 1 << 20);
  EXPECT_GE(bytes, 1 << 19);
  EXPECT_TRUE(cache.find({599}));
  EXPECT_FALSE(cache.find({0}));
  EXPECT_FALSE(fs::exists(draft));
  EXPECT_TRUE(fs::exists(path / "notes.txt"));
}

TEST_F(Disk, ReadersNeverSeeAPartOfAWrite) {
  const std::string code(20'000, 'x');
  const DiskCache roomy(utf8(path), 1 << 30, "build");
  roomy.insert(kKey, code);
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < 4; ++thread) {
    threads.emplace_back([&] {
      for (int round = 0; round < 50; ++round) {
        roomy.insert(kKey, code);
        EXPECT_EQ(roomy.find(kKey), code);
      }
    });
  }
  threads.clear();
  EXPECT_EQ(files().size(), 1);
}

#ifndef _WIN32
TEST_F(Disk, MissesWhatIsNotAPlainFile) {
  const fs::path entry = stored_entry();
  fs::rename(entry, root / "moved");
  fs::create_symlink(root / "moved", entry);
  EXPECT_EQ(cache.find(kKey), std::nullopt);
  cache.insert(kKey, "other");
  EXPECT_THAT(read(root / "moved"), testing::HasSubstr(kCode));
  fs::remove(root / "moved");

  fs::remove(entry);
  ASSERT_EQ(mkfifo(entry.c_str(), 0600), 0);
  EXPECT_EQ(cache.find(kKey), std::nullopt);

  fs::remove(entry);
  fs::create_directory(entry);
  cache.insert(kKey, kCode);
  EXPECT_EQ(cache.find(kKey), std::nullopt);
  EXPECT_THAT(files(), testing::IsEmpty());
}

TEST_F(Disk, IsPrivateWhateverTheUmask) {
  const mode_t before = umask(0);
  const fs::path entry = stored_entry();
  umask(before);
  for (fs::path at = entry; at != root; at = at.parent_path()) {
    EXPECT_EQ(fs::status(at).permissions() & ~fs::perms::owner_all, fs::perms::none) << at;
  }
}

TEST_F(Disk, RefusesWhatOthersCouldHaveWritten) {
  for (fs::path at = stored_entry(); at != path; at = at.parent_path()) {
    for (const fs::perms open : {fs::perms::group_write, fs::perms::others_write}) {
      fs::permissions(at, open, fs::perm_options::add);
      EXPECT_EQ(cache.find(kKey), std::nullopt) << at;
      fs::permissions(at, open, fs::perm_options::remove);
    }
    if (geteuid() == 0 && chown(at.c_str(), 1234, 0) == 0) {
      EXPECT_EQ(cache.find(kKey), std::nullopt) << at;
      ASSERT_EQ(chown(at.c_str(), 0, 0), 0);
    }
  }
  fs::permissions(path, fs::perms::all);
  EXPECT_EQ(cache.find(kKey), std::nullopt);
  fs::permissions(path, fs::perms::all | fs::perms::sticky_bit);
  EXPECT_EQ(cache.find(kKey), kCode);
}

TEST_F(Disk, SurvivesAWriterThatIsKilled) {
  const DiskCache roomy(utf8(path), 1 << 30, "build");
  const std::array codes{std::string(200'000, 'a'), std::string(300'000, 'b')};
  roomy.insert(kKey, codes[0]);
  // Until some kills have come between a draft's opening and its renaming.
  for (int round = 0; files().size() < 4; ++round) {
    ASSERT_LT(round, 2000);
    const Child writer([&] {
      for (size_t i = 0;; ++i) roomy.insert(kKey, codes.at(i % 2));
    });
    std::this_thread::sleep_for(std::chrono::microseconds(2000 + 137 * (round % 100)));
    writer.kill();
    ASSERT_EQ(writer.wait(), -SIGKILL);
    EXPECT_TRUE(std::ranges::count(codes, roomy.find(kKey)) == 1);
  }
  roomy.insert(kKey, kCode);
  EXPECT_EQ(roomy.find(kKey), kCode);
}

// A limit on the size of files gives what a full disk does: a short write, and then an error.
TEST_F(Disk, KeepsWhatItHasWhenTheDiskIsFull) {
  const fs::path entry = stored_entry();
  const std::string code(5000, 'x');
  const Child child([&] {
    std::signal(SIGXFSZ, SIG_IGN);
    for (const rlim_t room : {0, 100, 5000}) {
      set_limit(RLIMIT_FSIZE, room);
      cache.insert(kKey, code);
      cache.insert({1}, code);
    }
    set_limit(RLIMIT_FSIZE, RLIM_INFINITY);
  });
  EXPECT_EQ(child.wait(), 0);
  EXPECT_THAT(files(), testing::ElementsAre(entry));
  EXPECT_EQ(cache.find(kKey), kCode);
  cache.insert({1}, code);
  EXPECT_EQ(cache.find({1}), code);
}
#endif

TEST(DiskSettings, ComeFromTheEnvironment) {
  EXPECT_FALSE(DiskCache::from_environment());
  for (const char* bad : {"1G", "-1", "1.5", "99999999999999999999"}) {
    set_variable("SPOTWELD_CACHE_MB", bad);
    EXPECT_THAT(DiskCache::from_environment,
                testing::ThrowsMessage<Error>(testing::HasSubstr("whole number of megabytes")));
  }
  set_variable("SPOTWELD_CACHE_MB", "0");
}

}  // namespace
}  // namespace spotweld::test
