set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The rdmatrace authors")
string(JOIN "\n" CPACK_PACKAGE_DESCRIPTION
  "A preloaded library records a program's calls to libibverbs and librdmacm,"
  "with no need to rebuild it. The rdmatrace command shows those calls and"
  "diagnoses the ones that failed.")
# This keeps the unwind tables, through which a program's exceptions pass, and the build id.
set(CPACK_STRIP_FILES ON)
set(CPACK_PRE_BUILD_SCRIPTS ${PROJECT_SOURCE_DIR}/packaging/compress_man_pages.cmake)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_COMPRESSION_TYPE xz)
set(CPACK_DEBIAN_PACKAGE_SECTION devel)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# The preload opens it at run time, where dpkg-shlibdeps cannot see.
set(CPACK_DEBIAN_PACKAGE_DEPENDS libunwind8)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS bash-completion)

include(CPack)
