# Headers, libraries, the program, a pkg-config file, a CMake package and a man page.
include(CMakePackageConfigHelpers)

set(private_libraries ${dependency_libraries} ${OpenMP_C_LIBRARIES} -lm)
target_link_libraries(thinnet_static INTERFACE "$<INSTALL_INTERFACE:${private_libraries}>")
set_target_properties(thinnet_shared PROPERTIES EXPORT_NAME thinnet)
set_target_properties(thinnet_static PROPERTIES EXPORT_NAME static)
set_target_properties(thinnet_shared thinnet_cli PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

install(DIRECTORY include/thinnet TYPE INCLUDE)
install(TARGETS thinnet_shared thinnet_static EXPORT thinnet
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS thinnet_cli)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/thinnet)
install(EXPORT thinnet NAMESPACE thinnet:: FILE thinnetConfig.cmake DESTINATION ${package})
write_basic_package_version_file(thinnetConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/thinnetConfigVersion.cmake DESTINATION ${package})

# Relative to the file itself, as `cmake --install --prefix` may choose another prefix.
file(RELATIVE_PATH to_headers ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN private_libraries " " private_flags)
configure_file(cmake/thinnet.pc.in thinnet.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/thinnet.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(TARGET thinnet_core)
  install(TARGETS thinnet_core thinnet_core_static EXPORT thinnet
          INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  configure_file(cmake/thinnet-core.pc.in thinnet-core.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/thinnet-core.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endif()

if(NOT CMAKE_CROSSCOMPILING AND NOT THINNET_SANITIZE)
  add_custom_command(
    OUTPUT thinnet.1
    COMMAND ${CMAKE_COMMAND} -DPROGRAM=$<TARGET_FILE:thinnet_cli> -DVERSION=${PROJECT_VERSION}
            -P ${PROJECT_SOURCE_DIR}/cmake/man_page.cmake
    DEPENDS thinnet_cli cmake/man_page.cmake cmake/thinnet.1.in)
  add_custom_target(man_page ALL DEPENDS thinnet.1)
  install(FILES ${PROJECT_BINARY_DIR}/thinnet.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endif()
