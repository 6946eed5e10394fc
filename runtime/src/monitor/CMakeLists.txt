target_sources(mezzo_runtime_objects PRIVATE
  csv_writer.cpp
  event_encoding.cpp
  log_file.cpp
  monitor.cpp
  tensorboard_writer.cpp)
