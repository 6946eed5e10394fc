#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "audit/channel.h"
#include "torch_compat/subgraph.h"

namespace mezzo::detail::audit {

class Context;

/// The layer of the first input that is a named parameter, or a view of one. Empty if none is.
std::string layer_among(Context& context, const std::vector<at::Tensor>& inputs);

/// Follows one thread through its model, to tell its ops apart by the layers that they come after.
class SiteNamer {
 public:
  /// `layer` is that of the op's input. If it is not known, the last layer that was used counts.
  record::Site name(Context& context, const std::string& op, const std::vector<at::Tensor>& inputs,
                    const std::optional<std::string>& layer);
  void restart();

 private:
  std::string layer_;
  std::map<std::pair<std::string, std::string>, int> calls_since_layer_;
};

/// The process's sites, and what each has made during this step.
class SiteTable {
 public:
  int number_of(Context& context, const record::Site& site);

  void claim_nodes(int site, const compat::Subgraph& graph);
  /// The site whose backward this thread is running, or kNoSite.
  int site_of_current_node();

  void add(Context& context, const record::Values& values);
  void add_reach(int site, double error);
  std::vector<record::Values> finish_step();

 private:
  struct NodeSite {
    /// Distinguishes the node from a later one at the same address.
    uint64_t sequence_number;
    int site;
  };

  std::mutex mutex_;
  std::map<std::tuple<std::string, int, std::string, std::string, bool, int>, int> numbers_;
  std::unordered_map<const void*, NodeSite> node_sites_;
  std::map<std::pair<int, bool>, record::Values> values_;
  int step_ = 0;
  bool step_has_overflowed_ = false;
};

}  // namespace mezzo::detail::audit
