# Parsing headers takes most of a small file's compile time, so the files of a folder are compiled as one unit. Names
# in anonymous namespaces must therefore differ within a folder. A file with options of its own is compiled alone.
option(RDMATRACE_UNITY "Compile each folder as one unit" ON)

function(compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${RDMATRACE_UNITY} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()
