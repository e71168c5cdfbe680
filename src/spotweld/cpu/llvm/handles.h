// Ownership and errors for LLVM's C API.
#pragma once
#include <llvm-c/Core.h>
#include <llvm-c/Error.h>

#include <memory>
#include <string>
#include <type_traits>

#include "spotweld/support/error.h"

namespace spotweld::cpu {

template <typename Ref>
using Owned = std::unique_ptr<std::remove_pointer_t<Ref>, void (*)(Ref)>;

inline std::string take_message(char* message) {
  const Owned<char*> owned(message, LLVMDisposeMessage);
  return message != nullptr ? message : "";
}

inline void expect_success(LLVMErrorRef error, const char* doing) {
  if (error == nullptr) return;
  const Owned<char*> message(LLVMGetErrorMessage(error), LLVMDisposeErrorMessage);
  fail(ErrorKind::Internal, "LLVM failed while {}: {}", doing, message.get());
}

}  // namespace spotweld::cpu
