#include "spotweld/pt2/archive.h"

#include <zip.h>

#include "spotweld/platform/memory.h"
#include "spotweld/support/error.h"

namespace spotweld::pt2 {
namespace {

// docs/deployment.md states these.
constexpr int64_t kMostExpansion = 16;
constexpr int64_t kLeastAllowance = int64_t{256} << 20;

struct ZipError : zip_error_t {
  ZipError() : zip_error_t() { zip_error_init(this); }
  ~ZipError() { zip_error_fini(this); }
  ZipError(const ZipError&) = delete;
  ZipError& operator=(const ZipError&) = delete;
};

std::shared_ptr<zip> open(zip_source_t* source, ZipError& error) {
  zip* opened = source != nullptr ? zip_open_from_source(source, ZIP_RDONLY, &error) : nullptr;
  if (opened != nullptr) return {opened, zip_discard};
  zip_source_free(source);
  if (zip_error_code_zip(&error) == ZIP_ER_NOZIP)
    fail(ErrorKind::Value, "it is not a zip archive, or it is truncated");
  fail(ErrorKind::Value, "{}", zip_error_strerror(&error));
}

}  // namespace

Archive::Archive(const std::filesystem::path& path) {
  std::error_code fault;
  const auto bytes = static_cast<int64_t>(std::filesystem::file_size(path, fault));
  if (fault) fail(ErrorKind::Value, "{}", fault.message());
  ZipError error;
  const std::u8string name = path.u8string();
  zip_ = open(zip_source_file_create(reinterpret_cast<const char*>(name.c_str()), 0, 0, &error),
              error);
  list_entries(bytes);
}

Archive::Archive(std::string_view bytes) {
  ZipError error;
  zip_ = open(zip_source_buffer_create(bytes.data(), bytes.size(), 0, &error), error);
  list_entries(std::ssize(bytes));
}

void Archive::list_entries(int64_t archive_bytes) {
  allowance_ = kLeastAllowance + kMostExpansion * archive_bytes;
  const auto count = static_cast<uint64_t>(zip_get_num_entries(zip_.get(), 0));
  for (uint64_t i = 0; i < count; ++i) {
    const char* found = zip_get_name(zip_.get(), i, ZIP_FL_ENC_RAW);
    const std::string name = found != nullptr ? found : "";
    entries_.emplace(name.substr(name.find('/') + 1), i);
  }
}

void Archive::charge(int64_t bytes, const std::string& name) {
  if (bytes < 0 || bytes > allowance_) {
    fail(ErrorKind::Value,
         "{} needs {} bytes, which passes the limit of 256 MiB plus {} times the file's size", name,
         static_cast<uint64_t>(bytes), kMostExpansion);
  }
  allowance_ -= bytes;
}

Archive::File Archive::read(const std::string& name, int64_t most_bytes) {
  const auto entry = entries_.find(name);
  if (entry == entries_.end()) fail(ErrorKind::Value, "the archive has no {}", name);
  zip_stat_t facts;
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> stream(
      zip_fopen_index(zip_.get(), entry->second, 0), zip_fclose);
  if (!stream || zip_stat_index(zip_.get(), entry->second, 0, &facts) != 0)
    fail(ErrorKind::Value, "{}: {}", name, zip_strerror(zip_.get()));
  const auto bytes = static_cast<int64_t>(facts.size);
  if (bytes > most_bytes)
    fail(ErrorKind::Value, "{} has {} bytes; the limit is {}", name, bytes, most_bytes);
  charge(bytes, name);
  File file{allocate_aligned(bytes), bytes};
  // The checksum is compared on a read at the end.
  char past = 0;
  if (zip_fread(stream.get(), file.data.get(), facts.size) != bytes ||
      zip_fread(stream.get(), &past, 1) != 0)
    fail(ErrorKind::Value, "{} is damaged: {}", name, zip_file_strerror(stream.get()));
  return file;
}

}  // namespace spotweld::pt2
