set(generated ${PROJECT_BINARY_DIR}/generated)
set(schema ${PROJECT_SOURCE_DIR}/src/onnx/schema.proto)
add_custom_command(
  OUTPUT ${generated}/schema.pb-c.c ${generated}/schema.pb-c.h
  COMMAND ${CMAKE_COMMAND} -E make_directory ${generated}
  COMMAND ${PROTOC_C} --c_out=${generated} -I${PROJECT_SOURCE_DIR}/src/onnx ${schema}
  DEPENDS ${schema})

add_library(thinnet_internals INTERFACE)
target_include_directories(thinnet_internals INTERFACE include src)
target_include_directories(thinnet_internals SYSTEM INTERFACE ${generated})
target_compile_definitions(thinnet_internals INTERFACE THINNET_VERSION="${PROJECT_VERSION}")
target_link_libraries(thinnet_internals INTERFACE thinnet_dependencies)

file(GLOB_RECURSE sources RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS src/*.c)
# An optional part is a folder, whose absent.c refuses what the rest would do.
macro(choose_part folder wanted)
  set(stand_in src/${folder}/absent.c)
  if(${wanted})
    list(REMOVE_ITEM sources ${stand_in})
  else()
    list(FILTER sources EXCLUDE REGEX "^src/${folder}/[^/]+$")
    list(APPEND sources ${stand_in})
  endif()
endmacro()
choose_part(data/photo THINNET_PHOTOS)
choose_part(data/table THINNET_CSV)

set(isa_sources ${sources})
list(FILTER sources EXCLUDE REGEX "\\.isa\\.c$")
list(FILTER isa_sources INCLUDE REGEX "\\.isa\\.c$")

# Each source is compiled once, in the first part whose pattern matches its path under src/.
# `group` names the list that gains the part's objects.
macro(add_part name group pattern)
  set(own ${sources})
  list(FILTER own INCLUDE REGEX "^src/(${pattern})")
  list(REMOVE_ITEM sources ${own})
  add_library(thinnet_${name} OBJECT ${own} ${ARGN})
  target_link_libraries(thinnet_${name} PRIVATE thinnet_internals)
  list(APPEND ${group} $<TARGET_OBJECTS:thinnet_${name}>)
  list(APPEND parts thinnet_${name})
endmacro()

# The engine runs a graph. With the stand-in for oneDNN it needs nothing but libc and libm.
add_part(no_onednn stand_in_objects "cpu/dnnl/absent")
add_part(onednn other_objects "cpu/dnnl/")
add_part(system loading_objects "base/(context|group|launcher|shared_file|atomic_file|file_lock)")
add_part(engine engine_objects "(base|graph|ir|ops|backend|cpu|constrain|query|plan)/")
# With these, it loads a model from a file.
add_part(text loading_objects "text/")
add_part(onnx loading_objects "onnx/" ${generated}/schema.pb-c.c)
add_part(model loading_objects "model/")
add_part(workflows other_objects ".")
list(REMOVE_ITEM parts thinnet_no_onednn)

# The inference core takes only some of the functions in these.
foreach(part system text onnx model)
  target_compile_options(thinnet_${part} PRIVATE -ffunction-sections -fdata-sections)
endforeach()

# See src/cpu/isa.h. `kinds` matches the end of the files' names, before .isa.c.
function(add_instruction_set name kinds)
  list(FILTER isa_sources INCLUDE REGEX "${kinds}\\.isa\\.c$")
  if(NOT isa_sources)
    return()
  endif()
  add_library(thinnet_${name} OBJECT ${isa_sources})
  target_link_libraries(thinnet_${name} PRIVATE thinnet_internals)
  target_compile_definitions(thinnet_${name} PRIVATE ISA=${name})
  target_compile_options(thinnet_${name} PRIVATE
    -ffp-contract=fast -fno-math-errno -Wno-psabi ${ARGN})
  set(engine_objects ${engine_objects} $<TARGET_OBJECTS:thinnet_${name}> PARENT_SCOPE)
endfunction()

add_instruction_set(portable "")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma)
  add_instruction_set(avx2 "" -mavx2 -mfma)
  add_instruction_set(avx_vnni "\\.dot" -mavx2 -mfma -mavxvnni)
  add_instruction_set(avx512 "\\.(wide|dot)" ${avx512})
  add_instruction_set(avx512_vnni "\\.dot" ${avx512} -mavx512vnni)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_instruction_set(neon_dot "\\.dot" -march=armv8.2-a+dotprod)
endif()

# These must round alike on every processor, so their products and sums stay apart.
list(FILTER isa_sources INCLUDE REGEX "/cpu/integer/")
set_source_files_properties(${isa_sources} PROPERTIES COMPILE_OPTIONS -ffp-contract=off)

set(objects ${engine_objects} ${loading_objects} ${other_objects})
add_library(thinnet_shared SHARED ${objects})
set_target_properties(thinnet_shared PROPERTIES
  OUTPUT_NAME thinnet VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
target_include_directories(thinnet_shared PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(thinnet_shared PRIVATE thinnet_dependencies)
# The pool's threads never end, so their code must outlast dlclose().
target_link_options(thinnet_shared PRIVATE LINKER:-z,nodelete)

# An archive ignores visibility, so the objects are merged and their inner names made local first.
# Otherwise graph_new or store_add could collide with the user's own.
set(merged ${PROJECT_BINARY_DIR}/thinnet.o)
add_custom_command(
  OUTPUT ${merged}
  COMMAND ${CMAKE_LINKER} -r -o ${merged} ${objects}
  COMMAND ${CMAKE_OBJCOPY} --localize-hidden ${merged}
  DEPENDS ${objects}
  COMMAND_EXPAND_LISTS)
add_library(thinnet_static STATIC ${merged})
set_target_properties(thinnet_static PROPERTIES OUTPUT_NAME thinnet LINKER_LANGUAGE C)
add_dependencies(thinnet_static thinnet_shared)
target_include_directories(thinnet_static PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(thinnet_static INTERFACE $<BUILD_INTERFACE:thinnet_dependencies>)

include(cmake/mpi.cmake)
