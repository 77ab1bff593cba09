add_compile_definitions(_GNU_SOURCE)
# Call sites are checked by file and line. Signal handlers have a fixed signature.
add_compile_options(-g -Wno-unused-parameter)

# These load NCCL when they run, so building them needs none of it.
foreach(name nccl_ring nccl_ring_v8)
  add_executable(${name} nccl_net.c nccl_rank.c nccl_ring.c)
  target_link_libraries(${name} PRIVATE ${CMAKE_DL_LIBS})
endforeach()
target_compile_definitions(nccl_ring_v8 PRIVATE NCCL_NET_V8)

find_package(PkgConfig REQUIRED)
pkg_check_modules(OPEN_MPI IMPORTED_TARGET ompi-c)
if(OPEN_MPI_FOUND)
  add_executable(allreduce allreduce.c)
  target_link_libraries(allreduce PRIVATE PkgConfig::OPEN_MPI)
endif()
