#include "spotweld/compiler/disk_cache.h"

#include <algorithm>
#include <charconv>
#include <functional>

#include "spotweld/platform/build_id.h"
#include "spotweld/platform/private_directory.h"
#include "spotweld/support/error.h"
#include "spotweld/support/layout.h"

namespace spotweld {
namespace {

constexpr int64_t kDefaultMegabytes = 128;
constexpr int64_t kFolders = 32;
constexpr int64_t kDiskBlock = 4096;
constexpr size_t kDigestLength = 16;

std::string digest_of(std::string_view bytes) {
  return fmt::format("{:016x}", Hasher().add(bytes).value());
}

/// Seven bits to a byte: most of a key's numbers are small.
void append_number(std::string& bytes, uint64_t number) {
  for (; number >= 0x80; number >>= 7) bytes += static_cast<char>(number | 0x80);
  bytes += static_cast<char>(number);
}

std::optional<PrivateDirectory> folder_for(const std::string& path, std::string_view header) {
  const auto root = PrivateDirectory::open(path, "kernels");
  if (!root) return std::nullopt;
  return root->child(fmt::format("{:02}", Hasher().add(header).value() % kFolders));
}

/// Drafts that a killed writer left behind go the same way as entries.
void keep_most_recent(const PrivateDirectory& folder, int64_t bytes) {
  std::vector<PrivateDirectory::File> files = folder.files();
  std::ranges::sort(files, std::greater(), &PrivateDirectory::File::last_used);
  for (const PrivateDirectory::File& file : files) {
    bytes -= round_up(std::max<int64_t>(file.bytes, 1), kDiskBlock);
    if (bytes < 0) folder.remove(file.name);
  }
}

int64_t megabytes_allowed() {
  const std::string text = environment_variable("SPOTWELD_CACHE_MB");
  if (text.empty()) return kDefaultMegabytes;
  uint32_t megabytes = 0;
  const auto [end, fault] = std::from_chars(text.data(), text.data() + text.size(), megabytes);
  if (fault != std::errc() || end != text.data() + text.size()) {
    fail(ErrorKind::Runtime,
         "SPOTWELD_CACHE_MB is '{}'. Give the disk cache's size as a whole number of megabytes, or "
         "0 to turn it off.",
         text);
  }
  return megabytes;
}

}  // namespace

DiskCache::DiskCache(std::string path, int64_t most_bytes, std::string build)
    : path_(std::move(path)), folder_bytes_(most_bytes / kFolders), build_(std::move(build)) {}

std::optional<DiskCache> DiskCache::from_environment() {
  const int64_t megabytes = megabytes_allowed();
  std::string path = environment_variable("SPOTWELD_CACHE_DIR");
  if (path.empty() && !user_cache_path().empty()) path = user_cache_path() + "/spotweld";
  if (megabytes == 0 || path.empty() || build_id().empty()) return std::nullopt;
  return DiskCache(std::move(path), megabytes << 20, build_id());
}

std::string DiskCache::header_of(const CacheKey& key) const {
  std::string header;
  append_number(header, build_.size());
  header += build_;
  append_number(header, key.size());
  // Plus one, because -1 is common.
  for (const int64_t number : key) append_number(header, static_cast<uint64_t>(number) + 1);
  return header;
}

std::optional<std::string> DiskCache::find(const CacheKey& key) const {
  const std::string header = header_of(key);
  const auto folder = folder_for(path_, header);
  const auto entry = folder ? folder->read(digest_of(header), folder_bytes_) : std::nullopt;
  if (!entry || entry->size() < header.size() + kDigestLength) return std::nullopt;
  const std::string_view content(entry->data(), entry->size() - kDigestLength);
  if (!content.starts_with(header) || !entry->ends_with(digest_of(content))) return std::nullopt;
  return std::string(content.substr(header.size()));
}

void DiskCache::insert(const CacheKey& key, std::string_view code) const {
  const std::string header = header_of(key);
  std::string entry = header;
  entry += code;
  entry += digest_of(entry);
  if (round_up(std::ssize(entry), kDiskBlock) > folder_bytes_) return;
  const auto folder = folder_for(path_, header);
  if (folder && folder->write(digest_of(header), entry)) keep_most_recent(*folder, folder_bytes_);
}

}  // namespace spotweld
