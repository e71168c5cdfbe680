#include "spotweld/pt2/load.h"

#include "spotweld/ops/standalone.h"
#include "spotweld/pt2/size_checks.h"
#include "spotweld/pt2/weights.h"

namespace spotweld::pt2 {
namespace {

/// A later minor version only adds to it, and what we do not know of is refused where it is used.
constexpr int64_t kSchemaVersion = 8;
constexpr int64_t kMostMarkerBytes = 64;

void require_format(Archive& archive) {
  const auto marker = [&](const char* name) {
    return archive.has(name) ? std::string(archive.read(name, kMostMarkerBytes).text()) : "";
  };
  if (archive.has("constants.pkl"))
    fail(ErrorKind::Value, "it is TorchScript. Export the model with torch.export");
  if (archive.has("data.pkl"))
    fail(ErrorKind::Value, "it comes from torch.save. Export the model with torch.export");
  if (archive.has("serialized_exported_program.json") || archive.has("data/weights/model.pt"))
    fail(ErrorKind::Unsupported, "its weights are pickled. Save it with PyTorch 2.10 or later");
  if (marker("archive_format") != "pt2")
    fail(ErrorKind::Value, "it is a zip archive, but not one that torch.export.save wrote");
  if (const std::string version = marker("archive_version"); version != "0") {
    fail(ErrorKind::Unsupported, "its archive has the version {}, which is newer than Spotweld's 0",
         version);
  }
  if (marker("byteorder") == "big") fail(ErrorKind::Unsupported, "its weights are big-endian");
  if (!archive.has("models/model.json"))
    fail(ErrorKind::Value, "it holds no exported program. Write it with torch.export.save");
}

void require_schema_version(const Json& program) {
  const Json& version = program.at("schema_version");
  const int64_t major = integer_of(version.at("major"));
  if (major == kSchemaVersion) return;
  fail(ErrorKind::Unsupported, "it has version {}.{} of the export schema, which is {} than {}",
       major, integer_of(version.at("minor")), major > kSchemaVersion ? "newer" : "older",
       fmt::format("the version {} that Spotweld reads", kSchemaVersion));
}

class ProgramReader {
 public:
  ProgramReader(const Json& program, const StoredWeights& weights, const Options& options,
                DType default_dtype)
      : program_(program),
        module_(program.at("graph_module")),
        graph_(module_.at("graph")),
        weights_(weights),
        names_(name_leaves(module_)),
        recording_(std::make_shared<Recording>(options, default_dtype)) {}

  std::shared_ptr<Recording> run() {
    const Json& signature = module_.at("signature");
    for (const Json& spec : items_of(signature.at("input_specs"))) add_input(choice_of(spec));
    if (leaves_.size() != names_.inputs.size())
      fail(ErrorKind::Value, "it has {} inputs, but names {}", leaves_.size(),
           names_.inputs.size());
    record_size_checks(program_, names_, leaves_, *recording_, lacks_);
    record_nodes(graph_, scope_, *recording_, lacks_);
    lacks_.raise();
    add_outputs(items_of(signature.at("output_specs")));
    require_separate_state();
    return recording_;
  }

 private:
  void add_input(Choice spec) {
    if (spec.kind == "parameter" || spec.kind == "buffer" || spec.kind == "tensor_constant") {
      return add_weight(text_of(spec.value.at("arg").at("name")),
                        text_of(spec.value.at(spec.kind + "_name")));
    }
    if (spec.kind == "constant_input")
      return leaves_.push_back({operand_of(spec.value.at("value"), {})});
    if (spec.kind != "user_input") {
      scope_[text_of(spec.value.at("arg").at("name"))] = {};
      return lacks_.add(fmt::format("an input of the kind {}", spec.kind));
    }
    const std::string& name = names_.inputs.at(leaves_.size());
    const auto [kind, argument] = choice_of(spec.value.at("arg"));
    if (kind == "as_tensor") return add_tensor(name, text_of(argument.at("name")));
    if (!argument.is_object() || !argument.contains("as_name"))
      return leaves_.push_back({operand_of(spec.value.at("arg"), {})});
    fail(ErrorKind::Unsupported, "the input {} is a number that varies. Pass a tensor instead",
         name);
  }

  /// A gradient is by what the model was given, even if it then overwrites that.
  Ref anchored(Ref argument) {
    recording_->add_call({std::string(ops::kAnchorOp), {{argument}}, 0});
    return argument;
  }

  void add_tensor(const std::string& name, const std::string& value) {
    const Json& meta = graph_.at("tensor_values").at(value);
    const auto [dtype, layout, is_written] = tensor_of(meta);
    ModelInput input{name, {dtype, Layout::contiguous(layout.sizes)}, {}};
    for (const Json& size : meta.at("sizes")) input.varies.push_back(size.contains("as_expr"));
    const Dims like = layout.has_strides(input.type.layout.strides) ? Dims() : layout.strides;
    scope_[value] = {anchored(recording_->add_input(std::move(input), like))};
    leaves_.push_back({scope_[value], &meta.at("sizes")});
  }

  void add_weight(const std::string& value, const std::string& name) {
    const auto found = weights_.by_name.find(name);
    if (found == weights_.by_name.end()) fail(ErrorKind::Value, "the weight {} is missing", name);
    const StoredWeights::Stored& stored = weights_.all[found->second];
    const TensorType& type = stored.weight.type;
    const TensorType wanted = tensor_of(graph_.at("tensor_values").at(value));
    if (wanted.dtype != type.dtype || wanted.layout.sizes != type.layout.sizes) {
      fail(ErrorKind::Value, "the weight {} is {}{}, but the graph takes {}{}", name,
           name_of(type.dtype), to_string(type.layout.sizes), name_of(wanted.dtype),
           to_string(wanted.layout.sizes));
    }
    if (!added_.contains(found->second)) {
      added_[found->second] = anchored(recording_->add_weight(stored.weight, stored.strides));
      files_.push_back(stored.file);
    }
    scope_[value] = {added_.at(found->second)};
  }

  /// A graph that was made functional returns the new contents of what the model mutates.
  void add_outputs(const Json::array_t& specs) {
    std::vector<std::pair<Operand, Operand>> mutations;
    size_t leaf = 0;
    for (size_t i = 0; i < specs.size(); ++i) {
      const auto [kind, spec] = choice_of(specs[i]);
      const Operand value = operand_of(graph_.at("outputs").at(i), scope_);
      if (kind == "user_output" || kind == "loss_output") {
        add_output(value, names_.outputs.at(leaf++));
      } else if (kind.starts_with("gradient_to_")) {
        add_output(value, "grad." + text_of(spec.at(kind.substr(12) + "_name")));
      } else if (kind.ends_with("_mutation")) {
        const std::string& name = text_of(spec.at(kind.substr(0, kind.size() - 9) + "_name"));
        const Operand target = kind == "user_input_mutation"
                                   ? scope_.at(name)
                                   : Operand{added_.at(weights_.by_name.at(name))};
        mutations.emplace_back(target, Operand{recording_->add("clone", {value, {}})});
      } else {
        fail(ErrorKind::Unsupported, "it has an output of the unknown kind {}", kind);
      }
    }
    if (leaf != names_.outputs.size() || specs.size() != graph_.at("outputs").size())
      fail(ErrorKind::Value, "its lists of outputs differ in length");
    for (const auto& [target, value] : mutations)
      recording_->add("copy_", {target, value, {Scalar(false)}});
  }

  /// A number becomes a tensor with no dimensions. None and strings are left out.
  void add_output(const Operand& value, const std::string& name) {
    const auto* ref = std::get_if<Ref>(&value.value);
    const auto* constant = std::get_if<Scalar>(&value.value);
    if (ref == nullptr && constant == nullptr) return;
    const auto described = ref != nullptr ? recording_->describe(*ref) : *constant;
    const auto* number = std::get_if<Scalar>(&described);
    recording_->add_output(
        number == nullptr
            ? *ref
            : recording_->add("scalar_tensor", {value, {number->dtype()}, {}, {}, {}}),
        name);
  }

  void require_separate_state() const {
    recording_->with_model([&](const Model& model) {
      for (size_t i = 0; i < files_.size(); ++i) {
        const Weight& weight = model.weights[i];
        if (weight.type.is_written && weight.bytes() > 0 &&
            std::ranges::count(files_, files_[i]) > 1) {
          fail(ErrorKind::Unsupported,
               "the model writes to {}, which shares its memory with another weight. Clone it",
               weight.names[0]);
        }
      }
    });
  }

  const Json& program_;
  const Json& module_;
  const Json& graph_;
  const StoredWeights& weights_;
  LeafNames names_;
  std::shared_ptr<Recording> recording_;
  Scope scope_;
  Lacks lacks_;
  std::vector<InputLeaf> leaves_;
  std::map<size_t, Ref> added_;     // By the number of the stored weight.
  std::vector<std::string> files_;  // By the number of the model's weight.
};

std::shared_ptr<Recording> read(Archive archive, const Options& options) {
  require_format(archive);
  const Json program = read_json(archive, "models/model.json");
  require_schema_version(program);
  const StoredWeights weights = read_weights(archive);
  try {
    return ProgramReader(program, weights, options, DType::F32).run();
  } catch (const NeedsDoubles&) {
    return ProgramReader(program, weights, options, DType::F64).run();
  }
}

template <typename Source>
std::shared_ptr<Recording> load_from(const Source& source, const std::string& name,
                                     const Options& options) {
  const auto malformed = [&](const std::exception& cause) {
    return Error(ErrorKind::Value,
                 fmt::format("cannot load {}: it does not follow the export schema: {:.300}", name,
                             cause.what()));
  };
  try {
    return read(Archive(source), options);
  } catch (const Error& error) {
    fail(error.kind(), "cannot load {}: {}", name, error.what());
  } catch (const Json::exception& error) {
    throw malformed(error);
  } catch (const std::out_of_range& error) {
    throw malformed(error);
  }
}

}  // namespace

std::shared_ptr<Recording> load(const std::filesystem::path& path, const Options& options) {
  return load_from(path, path.string(), options);
}

std::shared_ptr<Recording> load_bytes(std::string_view bytes, const Options& options) {
  return load_from(bytes, "the model", options);
}

}  // namespace spotweld::pt2
