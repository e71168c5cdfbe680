#include "spotweld/pt2/names.h"

#include <set>

namespace spotweld::pt2 {
namespace {

class Trees {
 public:
  explicit Trees(const Json& graph_module)
      : tuples_(graph_module.value("treespec_namedtuple_fields", Json::object())) {}

  /// A dictionary's keys, a named tuple's or a dataclass's fields, and otherwise numbers.
  std::vector<std::string> keys_of(const Json& tree) const {
    const size_t count = items_of(tree.at("children_spec")).size();
    const Json& context = tree.at("context");
    Json keys;
    if (context.is_string() && tuples_.contains(text_of(context))) {
      keys = tuples_.at(text_of(context)).at("field_names");
    } else if (context.is_string() && text_of(context).starts_with('[')) {
      keys = parse(text_of(context));
      if (!keys.empty() && keys[0].is_array()) keys = Json(keys[0]);
    } else if (context.is_object()) {
      keys = context.value("dict_context", Json());
    }
    std::vector<std::string> names;
    for (size_t i = 0; i < count; ++i) {
      const Json key = keys.is_array() && keys.size() == count ? keys[i] : Json(i);
      names.push_back(key.is_string() ? text_of(key) : key.dump());
    }
    return names;
  }

  /// Appends the path of each leaf.
  void walk(const Json& tree, const std::string& path, std::vector<std::string>& leaves) const {
    if (path.size() > kLongestName)
      fail(ErrorKind::Value, "a name is longer than the limit of {} bytes", kLongestName);
    if (tree.at("type").is_null()) return leaves.push_back(path);
    size_t at = 0;
    for (const std::string& key : keys_of(tree))
      walk(tree.at("children_spec")[at++], path + "." + key, leaves);
  }

 private:
  static constexpr size_t kLongestName = 1024;

  Json tuples_;
};

/// The key "a.b" may be beside the key "b" inside "a".
void make_distinct(std::vector<std::string>& names) {
  std::set<std::string> taken;
  for (size_t i = 0; i < names.size(); ++i) {
    while (!taken.insert(names[i]).second) names[i] += fmt::format("_{}", i);
  }
}

}  // namespace

LeafNames name_leaves(const Json& graph_module) {
  const Trees trees(graph_module);
  const Json& signature = graph_module.at("module_call_graph").at(0).at("signature");
  const Json inputs = parse(text_of(signature.at("in_spec")));
  const Json parameters = signature.value("forward_arg_names", Json());
  LeafNames names;
  const auto add = [&](const Json& tree, const std::string& name, const std::string& place) {
    std::vector<std::string> leaves;
    trees.walk(tree, "", leaves);
    // The items of `*inputs` are called inputs_0 and so on.
    std::string item = name;
    if (const size_t last = item.rfind('_'); last != std::string::npos) item[last] = '.';
    for (const std::string& leaf : leaves) {
      const size_t number = names.inputs.size();
      names.inputs.push_back(name + leaf);
      names.paths[name + leaf] = number;
      for (const std::string& path :
           {place + leaf, item + leaf, fmt::format("flat_args.{}", number)})
        names.paths.emplace(path, number);
    }
  };
  const Json& groups = inputs.at(1).at("children_spec");
  size_t at = 0;
  for (const Json& tree : items_of(groups.at(0).at("children_spec"))) {
    add(tree, at < parameters.size() ? text_of(parameters.at(at)) : fmt::format("args_{}", at),
        fmt::format("args.{}", at));
    ++at;
  }
  at = 0;
  for (const std::string& key : trees.keys_of(groups.at(1)))
    add(groups.at(1).at("children_spec")[at++], key, "kwargs." + key);
  trees.walk(parse(text_of(signature.at("out_spec"))).at(1), "output", names.outputs);
  make_distinct(names.inputs);
  make_distinct(names.outputs);
  return names;
}

}  // namespace spotweld::pt2
