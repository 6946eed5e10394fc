find_package(Python3 REQUIRED COMPONENTS Interpreter)

mezzo_add_pytest(configure FILES test_configure.py)
foreach(name archive conda examples fetch_content)
  mezzo_add_pytest(${name} FILES test_${name}.py PROPERTIES LABELS full COST 700)
endforeach()
