#pragma once
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>

struct zip;

namespace spotweld::pt2 {

/// The files of a zip archive, by their paths below its top folder.
class Archive {
 public:
  struct File {
    std::shared_ptr<std::byte> data;  ///< Aligned for any dtype.
    int64_t bytes = 0;

    std::string_view text() const {
      return {reinterpret_cast<const char*>(data.get()), static_cast<size_t>(bytes)};
    }
  };

  explicit Archive(const std::filesystem::path& path);
  /// The bytes must outlive it.
  explicit Archive(std::string_view bytes);

  bool has(const std::string& name) const { return entries_.contains(name); }
  /// Verifies its checksum. Refuses one of more than `most_bytes`.
  File read(const std::string& name, int64_t most_bytes = INT64_MAX);

  /// Counts memory that the archive's contents make us allocate, and throws if all of it is out of
  /// proportion to the archive's size.
  void charge(int64_t bytes, const std::string& name);

 private:
  void list_entries(int64_t archive_bytes);

  std::shared_ptr<zip> zip_;
  std::map<std::string, uint64_t> entries_;
  int64_t allowance_ = 0;
};

}  // namespace spotweld::pt2
