target_sources(mezzo_runtime_objects PRIVATE
  collectives.cpp
  exchange.cpp
  job.cpp
  ranks.cpp
  request.cpp
  wire.cpp)
