find_package(fmt REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(DW REQUIRED IMPORTED_TARGET libdw libelf)
pkg_check_modules(ZSTD REQUIRED IMPORTED_TARGET libzstd)
find_path(CLI11_INCLUDE_DIR NAMES CLI/App.hpp REQUIRED)
find_path(RAPIDJSON_INCLUDE_DIR NAMES rapidjson/writer.h REQUIRED)

# All of the viewer but its command line, so that tests and the fuzzer can link to it.
file(GLOB viewer_sources CONFIGURE_DEPENDS
     glossary/*.cpp read/*.cpp symbols/*.cpp model/*.cpp rules/*.cpp render/*.cpp pack/*.cpp export/*.cpp)
add_library(rdmatrace_viewer STATIC ${viewer_sources})
target_include_directories(rdmatrace_viewer SYSTEM PRIVATE ${RAPIDJSON_INCLUDE_DIR})
target_link_libraries(rdmatrace_viewer PUBLIC rdmatrace_api fmt::fmt PRIVATE PkgConfig::DW PkgConfig::ZSTD)

file(GLOB command_sources CONFIGURE_DEPENDS commands/*.cpp)
add_executable(rdmatrace ${command_sources})
target_include_directories(rdmatrace SYSTEM PRIVATE ${CLI11_INCLUDE_DIR})
target_link_libraries(rdmatrace PRIVATE rdmatrace_viewer)
# The parser runs once, and optimising it would take longer than any other file.
set_source_files_properties(commands/main.cpp PROPERTIES
                            COMPILE_OPTIONS -O0 COMPILE_DEFINITIONS RDMATRACE_VERSION="${PROJECT_VERSION}")
