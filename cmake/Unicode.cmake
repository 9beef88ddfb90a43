# utf8proc, uchardet and iconv, as the target tallygrad_unicode. Debian 12 has no CMake package for the first two.
find_path(TALLY_UTF8PROC_INCLUDE_DIR utf8proc.h)
find_library(TALLY_UTF8PROC_LIBRARY utf8proc)
tally_require(libutf8proc-dev TALLY_UTF8PROC_INCLUDE_DIR TALLY_UTF8PROC_LIBRARY)
find_path(TALLY_UCHARDET_INCLUDE_DIR uchardet/uchardet.h)
find_library(TALLY_UCHARDET_LIBRARY uchardet)
tally_require(libuchardet-dev TALLY_UCHARDET_INCLUDE_DIR TALLY_UCHARDET_LIBRARY)
add_library(tallygrad_unicode INTERFACE)
target_include_directories(tallygrad_unicode SYSTEM INTERFACE ${TALLY_UTF8PROC_INCLUDE_DIR} ${TALLY_UCHARDET_INCLUDE_DIR})
target_link_libraries(tallygrad_unicode INTERFACE ${TALLY_UTF8PROC_LIBRARY} ${TALLY_UCHARDET_LIBRARY})

# glibc has iconv built in, but a prefix such as conda's may hide its header behind GNU libiconv's.
find_library(TALLY_ICONV_LIBRARY iconv)
if(TALLY_ICONV_LIBRARY)
  target_link_libraries(tallygrad_unicode INTERFACE ${TALLY_ICONV_LIBRARY})
endif()
