#pragma once
#include <string>
#include <string_view>

#include "spotweld/export/image.h"

namespace spotweld::aot {

/// Any text, as a name that C and C++ take.
std::string identifier_for(std::string_view text);

std::string write_header(const Model& model, const Image& image, const std::string& name);

}  // namespace spotweld::aot
