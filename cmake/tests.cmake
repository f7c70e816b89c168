find_package(PkgConfig REQUIRED)
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# The tests reach inner functions, which both real libraries hide.
file(GLOB support CONFIGURE_DEPENDS tests/c/support/*.c)
add_library(thinnet_testable STATIC ${objects} ${support})
target_include_directories(thinnet_testable PUBLIC tests/c)
target_link_libraries(thinnet_testable PUBLIC thinnet_internals PkgConfig::CMOCKA)

file(GLOB tests CONFIGURE_DEPENDS tests/c/test_*.c)
if(THINNET_PHOTOS AND THINNET_CSV)
  file(GLOB jobs CONFIGURE_DEPENDS tests/c/jobs/*.c)
  target_sources(thinnet_testable PRIVATE ${jobs})
else()
  list(FILTER tests EXCLUDE REGEX "/test_(data|allocation|threads|writing)\\.c$")
endif()
foreach(source IN LISTS tests)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE thinnet_testable)
  add_test(NAME ${name} COMMAND ${name})
endforeach()

foreach(allocator malloc calloc realloc aligned_alloc posix_memalign)
  target_link_options(test_train_memory PRIVATE LINKER:--wrap=${allocator})
endforeach()

if(TARGET test_allocation)
  foreach(function malloc calloc realloc aligned_alloc free fsync
                   region_alloc region_copy region_copy_text region_format)
    target_link_options(test_allocation PRIVATE LINKER:--wrap=${function})
  endforeach()
endif()

# This fails to link if the engine needs the reader, or any library but libc and libm.
if(TARGET thinnet_core)
  add_library(test_engine_alone MODULE ${engine_objects} ${stand_in_objects})
  target_link_libraries(test_engine_alone PRIVATE ${libc_and_libm})
  target_link_options(test_engine_alone PRIVATE LINKER:-z,defs)
endif()

# ThreadSanitizer needs a build of its own. This one is quick: it is not optimized, and of the
# kernels it compiles only the portable ones, which scripts/check-threads then selects.
if(TARGET test_threads AND NOT THINNET_SANITIZE)
  set(sanitized ${parts} thinnet_portable)
  set(other_kernels ${objects})
  list(JOIN sanitized "|" pattern)
  list(FILTER other_kernels EXCLUDE REGEX ":(${pattern})>")
  list(TRANSFORM sanitized REPLACE ".+" "$<TARGET_PROPERTY:\\0,SOURCES>")
  add_executable(test_threads_sanitized EXCLUDE_FROM_ALL tests/c/test_threads.c
    tests/c/support/sample_model.c ${jobs}
    ${sanitized} ${other_kernels})
  # Keeps the linters, which read compile_commands.json, from doing each file twice.
  set_target_properties(test_threads_sanitized PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  add_dependencies(test_threads_sanitized thinnet_onnx)
  target_include_directories(test_threads_sanitized PRIVATE tests/c)
  target_compile_definitions(test_threads_sanitized PRIVATE ISA=portable)
  target_compile_options(test_threads_sanitized PRIVATE -fsanitize=thread -O0 -w)
  target_link_options(test_threads_sanitized PRIVATE -fsanitize=thread)
  target_link_libraries(test_threads_sanitized PRIVATE thinnet_internals PkgConfig::CMOCKA)
endif()
