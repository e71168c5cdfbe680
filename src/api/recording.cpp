#include "api/recording.h"

#include "spotweld/ops/edges.h"
#include "spotweld/ops/split.h"
#include "spotweld/ops/standalone.h"

namespace spotweld::api {

std::vector<cxx::Type> Recorded::input_types() const {
  std::vector<cxx::Type> types;
  for (const Input& input : inputs) types.push_back(input.type);
  return types;
}

Program Recorded::program(bool takes_destinations) const {
  const auto first_destination = static_cast<int>(inputs.size());
  const int count = first_destination + (takes_destinations ? static_cast<int>(outputs.size()) : 0);
  Program program{
      .argument_count = count, .calls = calls, .results = outputs, .is_standalone = true};
  int input = 0;
  int output = 0;
  for (Call& call : program.calls) {
    for_each_ref(call.operands, [&](Ref& ref) { ref.id += count; });
    if (call.op == ops::kInputOp) call.operands = {{Ref{input++}}};
    if (call.op != ops::kOutputOp) continue;
    call.operands.resize(3);
    if (takes_destinations) call.operands[1].value = Ref{first_destination + output};
    call.operands[2].value = Scalar(output++);
  }
  for (Ref& result : program.results) result.id += count;
  for (int i = 0; i < first_destination; ++i) {
    program.calls.push_back({std::string(ops::kWriteBackOp),
                             {{Ref{i}}, {Ref{input_values[i].id + count}}, {Scalar(i)}},
                             0});
  }
  return program;
}

struct Recording::Draft {
  Graph graph;
  Options options;
  ops::Frame frame{.graph = graph,
                   .options = options,
                   .default_dtype = DType::F32,
                   .seed_argument = 0,
                   .is_standalone = true};
  int inputs = 0;

  Draft() { graph.keep_markers(true); }

  void add(const Call& call, const Recorded& recorded) {
    if (call.op != ops::kInputOp) {
      decompose_call(frame, call);
      return;
    }
    const cxx::Type& type = recorded.inputs[inputs].type;
    const Layout layout = Layout::contiguous(to_core(type.sizes));
    graph.resume_origin(-1);
    ops::push(frame, ops::Tensor::fresh(graph.input(inputs++, to_core(type.dtype), layout),
                                        to_core(type.dtype), layout.strides));
  }
};

Recording::Recording() : draft_(std::make_unique<Draft>()) {}
Recording::~Recording() = default;

std::vector<Ref> Recording::add(Call call) {
  const auto first = static_cast<int>(draft_->frame.values.size());
  try {
    draft_->add(call, recorded_);
  } catch (...) {
    // It may have written to a tensor first.
    draft_ = std::make_unique<Draft>();
    for (const Call& earlier : recorded_.calls) draft_->add(earlier, recorded_);
    recorded_.inputs.resize(recorded_.input_values.size());
    throw;
  }
  std::vector<Ref> results;
  for (int id = first; id < std::ssize(draft_->frame.values); ++id) results.push_back({id});
  call.result_count = static_cast<int>(results.size());
  recorded_.calls.push_back(std::move(call));
  return results;
}

Ref Recording::add_input(Input input) {
  const std::scoped_lock lock(mutex_);
  recorded_.inputs.push_back(std::move(input));
  const Ref value = add({std::string(ops::kInputOp), {}})[0];
  return recorded_.input_values.emplace_back(value);
}

std::vector<Ref> Recording::add_call(Call call) {
  const std::scoped_lock lock(mutex_);
  return add(std::move(call));
}

void Recording::add_output(Ref value) {
  const std::scoped_lock lock(mutex_);
  recorded_.outputs.push_back(add({std::string(ops::kOutputOp), {{value}}})[0]);
}

cxx::Type Recording::type_of(Ref ref) const {
  const std::scoped_lock lock(mutex_);
  const auto& tensor = std::get<ops::Tensor>(draft_->frame.values.at(ref.id));
  return to_public(tensor.dtype(), tensor.sizes());
}

Recorded Recording::recorded() const {
  const std::scoped_lock lock(mutex_);
  return recorded_;
}

std::vector<ArgumentSpec> specs_of(const std::vector<cxx::Type>& types) {
  std::vector<ArgumentSpec> specs;
  for (const cxx::Type& type : types) {
    specs.emplace_back(TensorSpec{to_core(type.dtype), Layout::contiguous(to_core(type.sizes)),
                                  static_cast<int>(specs.size())});
  }
  return specs;
}

}  // namespace spotweld::api
