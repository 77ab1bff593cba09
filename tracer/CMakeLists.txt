# What the preload and the viewer share. It throws nothing, since it also runs inside the traced program.
file(GLOB shared_sources CONFIGURE_DEPENDS api/*.cpp format/*.cpp)
add_library(rdmatrace_api STATIC ${shared_sources})
target_include_directories(rdmatrace_api PUBLIC ${PROJECT_SOURCE_DIR})
target_include_directories(rdmatrace_api SYSTEM PUBLIC ${VERBS_INCLUDE_DIR})
target_compile_options(rdmatrace_api PRIVATE -ffunction-sections -fdata-sections)
set_target_properties(rdmatrace_api PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
