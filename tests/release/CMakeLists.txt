add_executable(newer_calls newer_calls.cpp)
target_include_directories(newer_calls PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(newer_calls PRIVATE host_scenario ibverbs ${CMAKE_DL_LIBS})
