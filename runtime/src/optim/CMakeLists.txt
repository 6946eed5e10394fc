target_sources(mezzo_runtime_objects PRIVATE
  adagrad_state.cpp
  from_config.cpp
  lamb.cpp
  lion.cpp
  uncorrected_adam.cpp)
