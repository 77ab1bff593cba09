option(RDMATRACE_FUZZ "Build fuzz_viewer with libFuzzer, ASan and UBSan; needs clang" OFF)

if(RDMATRACE_FUZZ)
  # Its own copy of what it tests, so that only that is instrumented.
  file(GLOB fuzzed CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/viewer/read/*.cpp ${PROJECT_SOURCE_DIR}/viewer/model/*.cpp
       ${PROJECT_SOURCE_DIR}/viewer/rules/*.cpp)
  file(GLOB plain CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/viewer/glossary/*.cpp ${PROJECT_SOURCE_DIR}/viewer/symbols/*.cpp)
  add_executable(fuzz_viewer fuzz_viewer.cpp ${fuzzed} ${plain})
  set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
  target_compile_options(fuzz_viewer PRIVATE -O0 -gline-tables-only -D_GLIBCXX_ASSERTIONS ${sanitizers})
  target_link_options(fuzz_viewer PRIVATE ${sanitizers})
  target_link_libraries(fuzz_viewer PRIVATE rdmatrace_api fmt dw elf zstd)
endif()

add_executable(fuzz_replay fuzz_viewer.cpp replay.cpp)
target_link_libraries(fuzz_replay PRIVATE rdmatrace_viewer)
target_compile_options(fuzz_replay PRIVATE -O0)
