#include "audit/sites.h"

#include <algorithm>

#include "audit/context.h"
#include "autocast/region.h"

namespace mezzo::detail::audit {
namespace {

/// Later ops share a site. Otherwise a loop with no layer in it would add a site per iteration.
constexpr int kHighestOrdinal = 16;

}  // namespace

std::string layer_among(Context& context, const std::vector<at::Tensor>& inputs) {
  for (const at::Tensor& input : inputs) {
    if (!input.defined()) continue;
    const std::string name =
        context.params.name_of(input.is_view() ? at::Tensor(input._base()) : input);
    if (!name.empty()) return name.substr(0, name.rfind('.'));
  }
  return "";
}

record::Site SiteNamer::name(Context& context, const std::string& op,
                             const std::vector<at::Tensor>& inputs,
                             const std::optional<std::string>& layer) {
  record::Site site;
  if (std::string used = layer_among(context, inputs); !used.empty()) {
    restart();
    layer_ = std::move(used);
    site.uses_layer = true;
  }
  if (const SourceLine region = autocast::current_region_line(); region.file != nullptr) {
    site.file = region.file;
    site.line = region.line;
  }
  site.op = op;
  site.layer = site.uses_layer ? layer_ : layer.value_or(layer_);
  site.ordinal = std::min(++calls_since_layer_[{site.layer, op}], kHighestOrdinal);
  return site;
}

void SiteNamer::restart() {
  layer_.clear();
  calls_since_layer_.clear();
}

int SiteTable::number_of(Context& context, const record::Site& site) {
  const std::lock_guard lock(mutex_);
  const auto [found, is_new] = numbers_.emplace(
      std::tie(site.file, site.line, site.op, site.layer, site.uses_layer, site.ordinal),
      static_cast<int>(numbers_.size()));
  if (is_new) context.channel.send(site);
  return found->second;
}

void SiteTable::claim_nodes(int site, const compat::Subgraph& graph) {
  const std::lock_guard lock(mutex_);
  for (const compat::Node* node : graph.nodes())
    node_sites_[node] = {compat::serial_number_of(*node), site};
}

int SiteTable::site_of_current_node() {
  const compat::Node* node = compat::current_node();
  const std::lock_guard lock(mutex_);
  const auto found = node_sites_.find(node);
  const bool is_known = found != node_sites_.end() &&
                        found->second.sequence_number == compat::serial_number_of(*node);
  return is_known ? found->second.site : record::kNoSite;
}

void SiteTable::add(Context& context, const record::Values& values) {
  const std::lock_guard lock(mutex_);
  // Report it at once, since the program may stop before its step.
  if (values.overflowed > 0 && !std::exchange(step_has_overflowed_, true)) {
    context.channel.send(
        record::Overflow{step_, values.site, values.origin, values.backward, values.largest});
  }
  values_[{values.site, values.backward}].add(values);
}

void SiteTable::add_reach(int site, double error) {
  const std::lock_guard lock(mutex_);
  const auto found = values_.find({site, false});
  if (found != values_.end()) found->second.reach = std::max(found->second.reach, error);
}

std::vector<record::Values> SiteTable::finish_step() {
  const std::lock_guard lock(mutex_);
  std::vector<record::Values> all;
  for (auto& [key, values] : std::exchange(values_, {})) all.push_back(std::move(values));
  ++step_;
  step_has_overflowed_ = false;
  return all;
}

}  // namespace mezzo::detail::audit
