# The inference core: the calls that load and run a model, in a library that needs only libc and
# libm. It is made of the full library's objects. See docs/embedding.md.
set(THINNET_CORE AUTO CACHE STRING
    "Build the inference core: ON, OFF, or AUTO for where its static libraries are found")
if(NOT THINNET_CORE)
  return()
endif()

# The reader's libraries go inside.
set(core_archives)
foreach(name PROTOBUF_C JANSSON ZLIB)
  get_filename_component(folder ${${name}_LIBRARY} DIRECTORY)
  get_filename_component(stem ${${name}_LIBRARY} NAME_WE)
  find_library(${name}_ARCHIVE ${stem}.a HINTS ${folder})
  if(NOT ${name}_ARCHIVE AND NOT THINNET_CORE STREQUAL "AUTO")
    message(FATAL_ERROR "THINNET_CORE needs ${stem}.a. Set ${name}_ARCHIVE to its path.")
  elseif(NOT ${name}_ARCHIVE)
    message(STATUS "There is no ${stem}.a, so the inference core is left out")
    return()
  endif()
  list(APPEND core_archives ${${name}_ARCHIVE})
endforeach()

# Its calls are those of model.h and the headers below it, but for saving and what reads data.
set(core_calls)
foreach(name status context tensor batch model)
  set(header ${PROJECT_SOURCE_DIR}/include/thinnet/${name}.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
  file(READ ${header} text)
  string(REGEX MATCHALL "\nTN_API [^(]*" declarations "${text}")
  list(TRANSFORM declarations REPLACE "^.*[ *]" "")
  list(APPEND core_calls ${declarations})
endforeach()
list(REMOVE_ITEM core_calls tn_save_options_init tn_model_save tn_model_sample_shape)
list(TRANSFORM core_calls PREPEND --undefined= OUTPUT_VARIABLE roots)
list(TRANSFORM core_calls PREPEND --keep-global-symbol= OUTPUT_VARIABLE exports)

# The linker keeps only what those calls reach. All other names become local, so that a program may
# bring its own zlib, and stripping removes those that only the dropped code asked for.
# Jansson's archive takes the address of `stdin` in a way that no shared object may. The function
# that does so is never called here, so any local address serves in its place.
set(core_objects ${engine_objects} ${stand_in_objects} ${loading_objects})
set(merged ${PROJECT_BINARY_DIR}/thinnet_core.o)
add_custom_command(
  OUTPUT ${merged}
  COMMAND ${CMAKE_LINKER} -r --gc-sections ${roots} --defsym=stdin=json_loads -o ${merged}
          ${core_objects} ${core_archives}
  COMMAND ${CMAKE_OBJCOPY} ${exports} --strip-unneeded ${merged}
  DEPENDS ${core_objects} ${core_archives}
  COMMAND_EXPAND_LISTS)

add_library(thinnet_core_static STATIC ${merged})
add_library(thinnet_core SHARED ${merged})
foreach(objects IN LISTS core_objects)
  string(REGEX REPLACE ".*:(.*)>" "\\1" part ${objects})
  add_dependencies(thinnet_core_static ${part})
endforeach()
add_dependencies(thinnet_core thinnet_core_static) # So that only one of them merges the objects.
set_target_properties(thinnet_core_static PROPERTIES EXPORT_NAME core_static)
set_target_properties(thinnet_core PROPERTIES
  EXPORT_NAME core VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
target_link_options(thinnet_core PRIVATE LINKER:-z,defs LINKER:-z,nodelete)

# Before glibc 2.34, threads and dlopen() were in parts of libc that had to be named.
set(libc_and_libm -pthread ${CMAKE_DL_LIBS} m)
target_link_libraries(thinnet_core PRIVATE ${libc_and_libm})
target_link_libraries(thinnet_core_static INTERFACE ${libc_and_libm})
foreach(target thinnet_core thinnet_core_static)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME thinnet_core LINKER_LANGUAGE C)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
endforeach()
