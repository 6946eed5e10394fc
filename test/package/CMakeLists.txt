find_package(Python3 REQUIRED COMPONENTS Interpreter)

mezzo_add_pytest(configure FILES test_configure.py)
mezzo_add_pytest(runtime_cache FILES test_runtime_cache.py PROPERTIES LABELS full)
foreach(name conda examples fetch_content portable)
  mezzo_add_pytest(${name} FILES test_${name}.py PROPERTIES LABELS full COST 700)
endforeach()
