# Finds the libraries, and names all the missing ones at once by their Debian packages.
find_package(OpenMP REQUIRED COMPONENTS C) # Only to keep oneDNN on one thread.
find_package(Threads REQUIRED)

set(missing_packages)
set(dependency_libraries)
set(dependency_includes)

# Debian's own CMake package for oneDNN would also demand OpenCL, and libcsv has none.
macro(require_library name library header package)
  find_path(${name}_INCLUDE_DIR ${header})
  find_library(${name}_LIBRARY ${library})
  if(${name}_INCLUDE_DIR AND ${name}_LIBRARY)
    list(APPEND dependency_libraries ${${name}_LIBRARY})
    list(APPEND dependency_includes ${${name}_INCLUDE_DIR})
  else()
    list(APPEND missing_packages ${package})
  endif()
endmacro()

require_library(DNNL dnnl oneapi/dnnl/dnnl.h libdnnl-dev)
require_library(PROTOBUF_C protobuf-c protobuf-c/protobuf-c.h libprotobuf-c-dev)
require_library(JANSSON jansson jansson.h libjansson-dev)
require_library(ZIP zip zip.h libzip-dev)
require_library(ZLIB z zlib.h zlib1g-dev)
if(THINNET_PHOTOS)
  require_library(JPEG jpeg jpeglib.h libjpeg-dev)
  require_library(PNG png png.h libpng-dev)
  require_library(EXIF exif libexif/exif-data.h libexif-dev)
endif()
if(THINNET_CSV)
  require_library(CSV csv csv.h libcsv-dev)
  require_library(UTF8PROC utf8proc utf8proc.h libutf8proc-dev)
endif()
find_program(PROTOC_C protoc-c)
if(NOT PROTOC_C)
  list(APPEND missing_packages protobuf-c-compiler)
endif()

if(missing_packages)
  list(JOIN missing_packages " " missing_packages)
  message(FATAL_ERROR "System packages are missing. On Debian and Ubuntu:\n"
                      "  sudo apt-get install ${missing_packages}\n")
endif()

add_library(thinnet_dependencies INTERFACE)
target_include_directories(thinnet_dependencies SYSTEM INTERFACE ${dependency_includes})
target_link_libraries(thinnet_dependencies INTERFACE
  ${dependency_libraries} ${OpenMP_C_LIBRARIES} Threads::Threads m)
