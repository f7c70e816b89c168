cmake_minimum_required(VERSION 3.18)
project(thinnet VERSION 0.1.0 LANGUAGES C)

option(THINNET_PHOTOS "Read JPEG and PNG" ON)
option(THINNET_CSV "Read CSV tables" ON)
option(THINNET_EXAMPLES "Build the examples and benchmarks" ON)
option(THINNET_TESTS "Build the C tests" OFF)
option(THINNET_FUZZ "Link the fuzz targets with libFuzzer, which needs Clang" OFF)
option(THINNET_WERROR "Treat warnings as errors" OFF)
set(THINNET_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_C_FLAGS_RELEASE "-O2 -g1")

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-fopenmp-simd)
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla -Wformat=2
                    -Wno-format-truncation -Wno-missing-field-initializers
                    $<$<C_COMPILER_ID:Clang>:-Wno-unknown-warning-option>
                    # `omp simd` is a hint, and Clang warns where it does not take it.
                    $<$<C_COMPILER_ID:Clang>:-Wno-pass-failed>
                    $<$<BOOL:${THINNET_WERROR}>:-Werror>)
if(THINNET_SANITIZE)
  # With more optimization or debugging data, the unrolled kernels take minutes to compile.
  add_compile_options(-fsanitize=${THINNET_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer -O1 -g1)
  add_link_options(-fsanitize=${THINNET_SANITIZE})
endif()

include(GNUInstallDirs)
include(cmake/dependencies.cmake)
include(cmake/library.cmake)
if(NOT SKBUILD AND NOT THINNET_SANITIZE)
  include(cmake/core.cmake)
endif()

file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS cli/*.c)
# The library hides its code for text, so the command line links that too.
add_executable(thinnet_cli ${cli_sources} $<TARGET_OBJECTS:thinnet_text>
               $<FILTER:$<TARGET_OBJECTS:thinnet_engine>,INCLUDE,/base/plain_text>)
set_target_properties(thinnet_cli PROPERTIES OUTPUT_NAME thinnet)
target_include_directories(thinnet_cli PRIVATE cli src)
target_link_libraries(thinnet_cli PRIVATE thinnet_static)

if(THINNET_EXAMPLES)
  # Each file in these folders is a program on the public API alone.
  file(GLOB programs CONFIGURE_DEPENDS examples/*.c bench/*.c)
  foreach(source IN LISTS programs)
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE thinnet_shared m)
  endforeach()
  if(TARGET thinnet_core)
    add_executable(run_model examples/core/run_model.c)
    target_link_libraries(run_model PRIVATE thinnet_core_static)
  endif()
endif()

if(SKBUILD)
  include(cmake/wheel.cmake)
else()
  include(cmake/install.cmake)
endif()

if(THINNET_TESTS)
  enable_testing()
  include(cmake/tests.cmake)
endif()
if(THINNET_TESTS OR THINNET_FUZZ)
  include(cmake/fuzz.cmake)
endif()
