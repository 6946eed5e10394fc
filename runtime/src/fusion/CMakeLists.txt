target_sources(mezzo_runtime_objects PRIVATE
  consumers.cpp
  cross_entropy.cpp
  deferral.cpp
  deferred.cpp
  embedding.cpp
  fused_backward.cpp
  fused_forms.cpp
  fusions.cpp
  linear.cpp
  log_softmax.cpp
  loss_gradient.cpp
  norm.cpp
  product.cpp
  recipe.cpp
  region_deferrals.cpp
  type_changes.cpp)
