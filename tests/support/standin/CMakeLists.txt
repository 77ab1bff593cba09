# A library that passes for rdma-core's lib<NAME>.so.1, with the symbol versions of <NAME>.map.
function(add_standin name)
  set(map ${CMAKE_CURRENT_SOURCE_DIR}/${name}.map)
  add_library(standin_${name} SHARED ${ARGN})
  set_target_properties(standin_${name} PROPERTIES OUTPUT_NAME ${name} SOVERSION 1 LINK_DEPENDS ${map}
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/lib)
  target_compile_definitions(standin_${name} PRIVATE _GNU_SOURCE)
  # The signatures are rdma-core's. Calls between exports go through the PLT, as they do in Debian's build.
  target_compile_options(standin_${name} PRIVATE -Wno-unused-parameter -fsemantic-interposition)
  target_link_options(standin_${name} PRIVATE LINKER:--version-script=${map},--no-undefined,-Bno-symbolic)
endfunction()

add_standin(ibverbs cq.c device.c extended_cq.c extended_qp.c memory.c post.c qp.c settings.c wire.c)
target_link_libraries(standin_ibverbs PRIVATE Threads::Threads)

foreach(name rdmacm efa)
  add_standin(${name} ${name}.c)
  target_link_libraries(standin_${name} PRIVATE standin_ibverbs)
endforeach()

add_library(standin_hostname MODULE hostname.c)
