# Programs that fail in one real way each, or nearly do. They run in the lab, for the tests in tests/rules.
add_library(case_fixture STATIC end.cpp host.cpp)
# Findings name source lines, and a crash must happen where the source says.
target_compile_options(case_fixture PUBLIC -g -O0)
target_link_libraries(case_fixture PUBLIC ibverbs)

add_executable(cases
  main.cpp pair.cpp
  attributes.cpp buffers.cpp cm.cpp crashes.cpp datagrams.cpp devices.cpp events.cpp peers.cpp queues.cpp
  registration.cpp)
target_link_libraries(cases PRIVATE case_fixture rdmacm)

# Faults as users meet them. Each has a control: --fixed takes its one cause away.
add_executable(field_cases main.cpp pair.cpp field_lifetimes.cpp field_network.cpp field_reports.cpp field_traffic.cpp)
target_link_libraries(field_cases PRIVATE case_fixture rdmacm pthread)

add_executable(ring ring.cpp)
target_link_libraries(ring PRIVATE case_fixture)

add_executable(cq_by_dlvsym cq_by_dlvsym.cpp)
target_compile_options(cq_by_dlvsym PRIVATE -g)
target_link_libraries(cq_by_dlvsym PRIVATE ${CMAKE_DL_LIBS})

configure_file(with-wire ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/with-wire COPYONLY)
configure_file(with-router ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/with-router COPYONLY)
