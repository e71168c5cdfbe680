#include "runner/command_line.h"

#include <CLI/CLI.hpp>

#include "runner/array.h"

namespace spotweld::runner {
namespace {

constexpr const char* kFooter = R"(Inputs, in the model's order or as NAME=INPUT:
  x.npy              a NumPy array
  all.safetensors    each tensor goes to the input of its name
  all.safetensors:x  one tensor of the file

Exit status: 0 done; 1 the run failed; 2 a bad command line or file)";

}  // namespace

std::optional<Request> parse_command_line(int count, char** words) {
  Request request;
  CLI::App app("Runs a model that torch.export.save wrote, with no Python or PyTorch.",
               "spotweld-run");
  app.footer(kFooter);
  app.set_version_flag("--version", "spotweld-run " SPOTWELD_VERSION);
  app.add_option("MODEL", request.model, "a .pt2 file")->required()->type_name("");
  app.add_option("INPUT", request.inputs, "see below")->type_name("");
  app.add_option("-o,--output", request.output, "save the results, as .npy or .safetensors")
      ->type_name("FILE");
  app.add_option("--threads", request.threads, "default: one for each core")
      ->check(CLI::Range(1, 4096).description(""))
      ->type_name("N");
  CLI::Option* grad =
      app.add_option("--grad", request.gradients, "add the gradient by this input or weight")
          ->allow_extra_args(false)
          ->type_name("NAME");
  app.add_option("--of", request.differentiated,
                 "the output whose sum --grad takes; default: the first")
      ->needs(grad)
      ->type_name("NAME");
  app.add_option("--weights", request.weights, "replace weights by those of a .safetensors file")
      ->type_name("FILE");
  app.add_flag("--winograd", request.options.winograd, "allow Winograd convolutions");
  app.add_option("--quantize", request.options.quantize, "round the weights of products")
      ->type_name("int8|int4");
  app.add_option("--seed", request.seed, "of random ops; default: a new one")->type_name("N");
  app.add_flag("--describe", request.describes, "list the inputs, outputs and weights, and stop");
  app.add_flag("--explain", request.explains, "list the kernels, and stop");
  CLI::Option* time = app.add_flag("--time", request.times, "time the start, and repeated runs");
  app.add_option("--seconds", request.seconds, "how long --time measures; default: 2")
      ->check(CLI::Range(0.0, 86400.0).description(""))
      ->needs(time)
      ->type_name("S");
  try {
    app.parse(count, words);
  } catch (const CLI::Success& done) {
    app.exit(done);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    throw UsageError(std::string(error.what()) + ". See spotweld-run --help");
  }
  return request;
}

}  // namespace spotweld::runner
