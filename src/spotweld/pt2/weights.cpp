#include "spotweld/pt2/weights.h"

#include "spotweld/pt2/schema.h"

namespace spotweld::pt2 {
namespace {

class Reader {
 public:
  explicit Reader(Archive& archive) : archive_(archive) {}

  StoredWeights run() && {
    for (const char* kind : {"weights", "constants"}) {
      const std::string folder = fmt::format("data/{}/", kind);
      const Json config = read_json(archive_, fmt::format("{}model_{}_config.json", folder, kind));
      for (const auto& [name, payload] : config.at("config").get_ref<const Json::object_t&>()) {
        try {
          add(name, folder + text_of(payload.at("path_name")), payload);
        } catch (const Error& error) {
          fail(error.kind(), "the weight {}: {}", name, error.what());
        }
      }
    }
    return std::move(weights_);
  }

 private:
  void add(const std::string& name, const std::string& path, const Json& payload) {
    if (payload.at("use_pickle").get<bool>()) {
      fail(ErrorKind::Unsupported,
           "it is pickled, as a tensor subclass or a custom object is, and nothing is unpickled");
    }
    const Json& meta = payload.at("tensor_meta");
    const auto [dtype, layout, is_written] = tensor_of(meta);
    const std::string identity =
        fmt::format("{} {} {} {} {}", path, name_of(dtype), to_string(layout.sizes),
                    to_string(layout.strides), layout.offset);
    const auto [known, is_new] = by_identity_.emplace(identity, weights_.all.size());
    weights_.by_name[name] = known->second;
    if (!is_new) return weights_.all[known->second].weight.names.push_back(name);

    Archive::File& file = files_[path];
    if (!file.data) file = archive_.read(path);
    const int64_t needed = (layout.offset + layout.span()) * byte_size(dtype);
    if (layout.span() > 0 && needed > file.bytes) {
      fail(ErrorKind::Value, "{}{} needs {} bytes, but {} has {}", name_of(dtype),
           to_string(layout.sizes), needed, path, file.bytes);
    }
    Weight weight{{name}, {dtype, Layout::contiguous(layout.sizes)}, {}};
    const bool is_contiguous = layout.has_strides(weight.type.layout.strides);
    if (is_contiguous && layout.span() > 0) {
      weight.memory = {file.data, file.data.get() + layout.offset * byte_size(dtype)};
    } else {
      archive_.charge(weight.bytes(), "its copy");
      weight.memory = copy_elements(file.data.get(), dtype, layout);
    }
    weights_.all.push_back({std::move(weight), is_contiguous ? Dims() : layout.strides, path});
  }

  Archive& archive_;
  StoredWeights weights_;
  std::map<std::string, Archive::File> files_;
  std::map<std::string, size_t> by_identity_;
};

}  // namespace

StoredWeights read_weights(Archive& archive) { return Reader(archive).run(); }

}  // namespace spotweld::pt2
