// Reads what torch.export.save writes. Nothing in the file is unpickled or executed.
#pragma once
#include <filesystem>
#include <memory>
#include <string_view>

#include "spotweld/model/recording.h"

namespace spotweld::pt2 {

/// Throws a Value error for a bad file. Throws Unsupported, with all of them in one message, if the
/// model has ops that we lack.
std::shared_ptr<Recording> load(const std::filesystem::path& path, const Options& options);
std::shared_ptr<Recording> load_bytes(std::string_view bytes, const Options& options);

}  // namespace spotweld::pt2
