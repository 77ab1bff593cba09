find_package(GTest REQUIRED)

add_executable(unit_tests round_trip_test.cpp schema_test.cpp wire_test.cpp)
target_link_libraries(unit_tests PRIVATE rdmatrace_viewer rdmatrace_record GTest::gtest_main)
target_compile_options(unit_tests PRIVATE -O0)
# The recorder turns exceptions off for whatever links to it.
set_source_files_properties(round_trip_test.cpp PROPERTIES COMPILE_OPTIONS -fexceptions)
add_test(NAME unit COMMAND unit_tests)
