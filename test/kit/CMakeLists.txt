find_package(Python3 REQUIRED COMPONENTS Interpreter)

mezzo_add_pytest(runner FILES test_runner.py)
mezzo_add_pytest(contents FILES test_contents.py PROPERTIES LABELS full)
