cmake_minimum_required(VERSION 3.20)
project(rdmatrace VERSION 0.1.0 LANGUAGES C CXX ASM
        DESCRIPTION "Traces RDMA programs and names the true cause of their failures")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

option(BUILD_TESTING "Build the tests" ON)
option(RDMATRACE_WERROR "Treat warnings as errors" ON)
add_compile_options(-Wall -Wextra -Wshadow $<$<BOOL:${RDMATRACE_WERROR}>:-Werror>)

include(GNUInstallDirs)
include(cmake/unity.cmake)

# Only the headers: neither the preload nor the viewer links to rdma-core.
find_path(VERBS_INCLUDE_DIR NAMES infiniband/verbs.h REQUIRED)

add_subdirectory(tracer)
add_subdirectory(preload)
add_subdirectory(viewer)

if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
endif()

include(cmake/install.cmake)
include(cmake/package.cmake)
