find_package(fmt REQUIRED)

# All of the viewer but its command line, so that tests and the fuzzer can link to it.
file(GLOB viewer_sources CONFIGURE_DEPENDS glossary/*.cpp read/*.cpp model/*.cpp rules/*.cpp render/*.cpp)
add_library(rdmatrace_viewer STATIC ${viewer_sources})
target_link_libraries(rdmatrace_viewer PUBLIC rdmatrace_api fmt::fmt)
