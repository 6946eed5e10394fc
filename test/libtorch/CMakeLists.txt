find_package(Python3 REQUIRED COMPONENTS Interpreter)

foreach(version 2.3 2.6 2.10 2.16)
  mezzo_add_pytest(${version} FILES test_versions.py OPTIONS -k v${version}-
    PROPERTIES LABELS full COST 750 PROCESSORS 2 TIMEOUT 7200)
endforeach()
