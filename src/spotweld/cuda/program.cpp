#include "spotweld/cuda/program.h"

#include "spotweld/compiler/kernel_cache.h"
#include "spotweld/cuda/code.h"
#include "spotweld/runtime/stats.h"

namespace spotweld::cuda {
namespace {

class Source final : public Compilable {
 public:
  Source(std::string_view text, Toolchain toolchain) : text_(text), toolchain_(toolchain) {
    CacheKey own;
    append_text("written by hand", own);
    append_text(text, own);
    key_ = toolchain.key_for(own);
  }

  const CacheKey& key() const override { return key_; }
  std::string source() const override { return std::string(text_); }
  std::string compile() const override { return toolchain_.compile(text_); }
  std::shared_ptr<const Code> load(std::string binary) const override {
    return std::make_shared<GpuCode>(binary);
  }

 private:
  std::string_view text_;
  Toolchain toolchain_;
  CacheKey key_;
};

}  // namespace

const GpuCode& Program::code_on(const Device& device) const {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<const GpuCode>& code = code_[&device];
  if (code == nullptr) {
    const Source source(source_, {device.compiler(), device.properties().architecture});
    code = std::static_pointer_cast<const GpuCode>(code_for(source));
  }
  return *code;
}

void Program::launch(const StreamQueue& queue, std::string_view entry, LaunchShape shape,
                     std::span<const std::byte> argument) const {
  code_on(queue.device()).function(queue.device(), entry).launch(shape, argument, queue.stream());
  stats().launched.fetch_add(1, std::memory_order_relaxed);
}

}  // namespace spotweld::cuda
