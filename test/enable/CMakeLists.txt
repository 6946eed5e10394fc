find_package(Python3 REQUIRED COMPONENTS Interpreter)

set(files test_lines.py test_make.py test_pre_commit.py test_rebuilds.py test_source_targets.py
  test_targets.py)
mezzo_add_pytest(builds FILES ${files} MARKED "not full")
mezzo_add_pytest(more_builds FILES ${files} test_training.py MARKED full PROPERTIES LABELS full)
mezzo_add_pytest(cuda FILES test_cuda.py PROPERTIES LABELS full)
