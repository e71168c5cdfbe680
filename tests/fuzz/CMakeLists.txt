# libFuzzer's programs, which only Clang builds. `make fuzz-parsers` runs them.

# Spelled out, since -fsanitize=fuzzer-no-link would need a precompiled header of its own.
foreach(folder text ir passes kernel torchscript)
  target_compile_options(spotweld_${folder} PRIVATE -fsanitize-coverage=inline-8bit-counters,pc-table)
endforeach()
foreach(folder text torchscript)
  target_compile_options(spotweld_${folder} PRIVATE -fsanitize-coverage=trace-cmp)
endforeach()

foreach(name graph_text torchscript_text)
  add_executable(fuzz_${name} EXCLUDE_FROM_ALL ${name}.cpp)
  target_link_libraries(fuzz_${name} PRIVATE spotweld)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endforeach()
