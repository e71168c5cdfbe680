#pragma once
#include <functional>
#include <map>
#include <string>

namespace spotweld {

/// The switches that change what the core generates.
struct Options {
  /// Keep float32 between ops on 16-bit floats, where eager rounds after each.
  bool keep_float32 = false;
  /// Let results that read the same tensor share a kernel.
  bool fuse_siblings = true;
  /// Run the reference interpreter in place of generated code: slow, for finding faults.
  bool interpret = false;
  /// Overrides the target's choice for these ops, named without their overload: true to decompose
  /// one, false to keep it whole. The host runs a whole op that the target has no kernel for.
  std::map<std::string, bool, std::less<>> decompose = {};
  /// Wait for an accelerator's kernels, so that the call that fails a check is the one that raises.
  bool synchronize = false;
  /// Have the host draw random numbers, as it does without us. That is many times slower.
  bool eager_random = false;
  /// Throw rather than leave a supported op to the host.
  bool strict = false;
  /// The program's constant arguments will not change, so what depends on them alone is kept.
  bool freeze = false;
  /// Allow Winograd convolutions, which round differently and spread a NaN over their tile.
  bool winograd = false;
  /// 8 or 4, to round frozen weights of products to so many bits. Otherwise 0.
  int quantized_bits = 0;

  bool operator==(const Options&) const = default;
};

}  // namespace spotweld
