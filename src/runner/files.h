#pragma once
#include <filesystem>
#include <string>
#include <vector>

#include "runner/array.h"

namespace spotweld::runner {

/// The tensors that the command line gives, in the order of the model's inputs. `files` gets the
/// paths that were read.
std::vector<Array> read_inputs(const std::vector<std::string>& given,
                               const std::vector<std::string>& names,
                               std::vector<std::filesystem::path>& files);

NamedArrays read_safetensors(const std::filesystem::path& path);

/// Finds a mistake before the work, and not after it.
void require_destination(const std::filesystem::path& path, const std::vector<Type>& outputs,
                         const std::vector<std::filesystem::path>& sources);
/// Writes the file whole, or leaves it as it was.
void write_outputs(const std::filesystem::path& path, const NamedArrays& outputs);

}  // namespace spotweld::runner
