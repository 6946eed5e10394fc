// Programs that capture a CUDA graph.
#pragma once

#include <utility>

#include "mezzo/export.h"

namespace mezzo {
namespace detail {

MEZZO_API void prepare_capture();

}  // namespace detail

/// Returns `graph`, and turns the rest of the run to fp32: a replay would bypass the checks that
/// make 16 bits safe. Throws mezzo::Error with a config, several ranks or 16-bit weights.
template <class Graph>
Graph&& prepare_capture(Graph&& graph) {
  detail::prepare_capture();
  return std::forward<Graph>(graph);
}

}  // namespace mezzo
