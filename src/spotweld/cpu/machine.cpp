#include "spotweld/cpu/machine.h"

#include "spotweld/support/hash.h"

namespace spotweld::cpu {

Machine::Machine(std::string name, std::string features, std::string triple)
    : name(std::move(name)), features(std::move(features)), triple(std::move(triple)) {
  digest = Hasher().add(this->name, this->features, this->triple).value();
  has_masks = has_avx512 = has("avx512bw") && has("avx512dq") && has("avx512vl");
  is_x86 = has("sse2");
  has_fma = !lacks("fma");
  pairs_bfloats = has_avx512 && has("avx512bf16") && has("sse4a");  // Only AMD's have the last.
  multiplies_bytes = has(has_avx512 ? "avx512vnni" : "avxvnni");
  vector_bytes = has_masks ? 64 : has("avx2") ? 32 : 16;
  vector_registers = has_masks || has("neon") ? 32 : 16;
}

bool Machine::has(const std::string& feature) const {
  return (features + ",").find("+" + feature + ",") != std::string::npos;
}

Machine Machine::widened(int bytes) const {
  Machine wide = *this;
  wide.digest = Hasher().add(digest, bytes).value();
  wide.vector_bytes = bytes;
  wide.has_masks = bytes == 64;
  wide.multiplies_bytes &= bytes == vector_bytes;
  wide.pairs_bfloats &= bytes == 64;
  if (wide.has_masks) wide.vector_registers = 32;
  return wide;
}

}  // namespace spotweld::cpu
