#include "autocast/precision/sites.h"

#include <c10/core/GradMode.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <filesystem>

#include "autocast/context.h"
#include "torch_compat/views.h"

namespace mezzo::detail::autocast {
namespace {

/// Later products share a site, or a long loop with no layer would make one for each iteration.
constexpr int kMostPlacesAfterLayer = 256;
constexpr std::string_view kInferenceSuffix = " with gradients off";

bool is_of_inference(const std::string& key) {
  return key.find(kInferenceSuffix) != std::string::npos;
}

std::string line_text(SourceLine line) {
  if (line.file == nullptr) return "a region";
  return c10::str(std::filesystem::path(line.file).filename().string(), ':', line.line);
}

/// The last argument that is a trainable or registered matrix. In a list, the first such is taken.
at::Tensor weight_among(Context& context, const OpArguments& arguments) {
  for (size_t i = arguments.size(); i-- > 0;) {
    at::Tensor found;
    arguments.for_each_tensor(i, [&](const at::Tensor& tensor) {
      if (found.defined() || tensor.dim() < 2) return;
      at::Tensor base = compat::base_of(tensor);
      if (compat::is_weight(base) || !context.params.name_of(base).empty()) found = std::move(base);
    });
    if (found.defined()) return found;
  }
  return {};
}

std::string layer_name_of(const std::string& parameter) {
  const size_t dot = parameter.rfind('.');
  const bool is_layers_own =
      dot != std::string::npos && parameter.find("weight", dot) != std::string::npos;
  return "layer '" + (is_layers_own ? parameter.substr(0, dot) : parameter) + "'";
}

void print_decision(const Decision& decision) {
  std::fprintf(stderr, "mezzo: %s runs in fp32 from now on: %s%s\n", decision.name.c_str(),
               decision.reason.c_str(),
               is_of_inference(decision.key) ? " (only with gradients off)" : "");
}

}  // namespace

SiteCursor& thread_site_cursor() {
  thread_local SiteCursor cursor;
  return cursor;
}

SiteRegistry::SiteRegistry(Context& root, size_t number, SiteRegistry* outside)
    : context_(root), number_(number), outside_(outside) {
  if (outside == nullptr) return;
  // The program may have loaded its optimizer before it made the engine.
  const std::lock_guard lock(outside->mutex_);
  awaited_ = outside->awaited_;
}

void SiteRegistry::count_backward_pass() {
  ++passes_;
  if (outside_ != nullptr) outside_->count_backward_pass();
}

Site& SiteRegistry::add(std::string key, std::string name) {
  Site& site = sites_.emplace_back();
  if (const auto found = awaited_.find(key); found != awaited_.end()) site.state = found->second;
  site.registry = this;
  site.number = ++context_.all_sites.sites_made;
  site.key = std::move(key);
  site.name = std::move(name);
  return site;
}

// Some programs make new leaves at every step, so a freed weight's site passes to the next one.
Site& SiteRegistry::of_unnamed_weight(const at::Tensor& weight, const SiteCursor& cursor) {
  const std::string place = c10::str(weight.sizes(), " in ", line_text(cursor.region));
  for (int rival = 0;; ++rival) {
    const std::string key = c10::str(place, ' ', cursor.layers, ' ', rival);
    Site*& site = by_unnamed_place_[key];
    if (site == nullptr)
      return *(site = &add(key, c10::str("layer #", cursor.layers + 1, " with weights ", place)));
    if (!site->weight.expired() && rival < kMostPlacesAfterLayer) continue;
    // A weight that was used for long belonged to another model, so check the new one at once.
    if (site->state.calls - std::exchange(site->calls_before_weight, site->state.calls) > 8) {
      site->state.next_check = site->state.calls + 1;
    }
    return *site;
  }
}

Site& SiteRegistry::of_new_weight(const at::Tensor& weight, const SiteCursor& cursor) {
  const std::string name = context_.params.name_of(weight);
  Site& site = name.empty() ? of_unnamed_weight(weight, cursor)
                            : add(c10::str(name, ' ', weight.sizes()), layer_name_of(name));
  site.layer = &site;
  site.weight = compat::WeakTensor(weight);
  return site;
}

Site& SiteRegistry::of_place(const std::string& op, const SiteCursor& cursor) {
  const Site* layer = cursor.layer;
  const int ordinal = std::min(cursor.products_since_layer, kMostPlacesAfterLayer);
  Site*& site = layer != nullptr ? by_place_[{layer, 0, op, ordinal}]
                                 : by_place_[{cursor.region.file, cursor.region.line, op, ordinal}];
  if (site != nullptr) return *site;
  const std::string call =
      op.substr(op.rfind(':') + 1) + "()" + (ordinal > 1 ? c10::str(" #", ordinal) : std::string());
  const std::string in_region = call + " in " + line_text(cursor.region);
  site = layer != nullptr ? &add(call + " after " + layer->key, call + " after " + layer->name)
                          : &add(in_region, in_region);
  site->layer = layer;
  return *site;
}

Site& site_of(Context& context, const std::string& op, const OpArguments& arguments) {
  const at::Tensor weight = weight_among(context, arguments);
  if (!weight.defined()) {
    const Site* layer = thread_site_cursor().layer;
    return (layer != nullptr ? *layer->registry : context.sites).site_of(op, weight, nullptr);
  }
  const std::shared_ptr<Context> engine = params::engine_of(context, weight);
  Context& owner = engine ? *engine : context;
  return owner.sites.site_of(op, weight, &owner.training(weight).site);
}

Site& SiteRegistry::site_of(const std::string& op, const at::Tensor& weight, Site** known) {
  SiteCursor& cursor = thread_site_cursor();
  const std::lock_guard lock(mutex_);
  if (weight.defined()) {
    if (*known == nullptr) {
      *known = &of_new_weight(weight, cursor);
      // Harm that was found under another context is still harm.
      (*known)->state.stays_in_fp32 |= context_.params.of(weight).was_moved_to_fp32;
    }
    cursor = {cursor.region, *known, cursor.layers + 1, 0};
  } else {
    ++cursor.products_since_layer;
  }
  Site& site = weight.defined() ? *cursor.layer : of_place(op, cursor);
  if (c10::GradMode::is_enabled()) return site;
  if (site.in_inference == nullptr) {
    site.in_inference = &add(site.key + std::string(kInferenceSuffix), site.name);
    site.in_inference->layer = site.layer;
    site.in_inference->in_training = &site;
  }
  return *site.in_inference;
}

bool SiteRegistry::stays_in_fp32(const Site& site) {
  return site.state.stays_in_fp32 ||
         (site.in_training != nullptr && site.in_training->state.stays_in_fp32);
}

bool Site::is_in_fp32() const {
  const std::lock_guard lock(registry->mutex_);
  return SiteRegistry::stays_in_fp32(*this);
}

Site::Call Site::begin_call(bool counts) {
  const std::lock_guard lock(registry->mutex_);
  if (SiteRegistry::stays_in_fp32(*this)) return Call::in_fp32;
  if (!counts) return Call::lowered;
  // A check of training should see its whole forward pass, if a backward pass ever ends one.
  constexpr int64_t kLongestWait = 256;
  const bool begins_pass =
      std::exchange(last_pass, registry->passes_) != registry->passes_ || registry->passes_ == 0;
  const int64_t wait = begins_pass || in_training != nullptr ? 0 : kLongestWait;
  return ++state.calls >= state.next_check + wait ? Call::due_for_check : Call::lowered;
}

void Site::note_input(double mean_square) {
  constexpr double kLargeChange = 9;
  if (!(mean_square > 0) || !std::isfinite(mean_square)) return;
  const std::lock_guard lock(registry->mutex_);
  if (mean_square < kLargeChange * state.largest_input &&
      kLargeChange * mean_square > state.least_input)
    return;
  if (state.largest_input > 0) state.next_check = std::min(state.next_check, state.calls + 1);
  state.least_input =
      state.largest_input > 0 ? std::min(state.least_input, mean_square) : mean_square;
  state.largest_input = std::max(state.largest_input, mean_square);
}

void Site::move_to_fp32(const std::string& reason) {
  const Decision decision{key, name, reason, registry->number_};
  {
    const std::lock_guard lock(registry->mutex_);
    if (SiteRegistry::stays_in_fp32(*this)) return;
    state.stays_in_fp32 = true;
    if (const at::Tensor own = weight.lock(); own.defined()) {
      registry->context_.params.of(own).was_moved_to_fp32 = true;
    }
    ++registry->context_.all_sites.decisions_made;
  }
  if (registry->context_.job.is_distributed()) {
    SiteRegistries& all = registry->context_.all_sites;
    const std::lock_guard lock(all.mutex);
    all.unshared.push_back(decision);
    all.has_unshared = true;
  }
  // Rank 0 hears of the others' at the next backward pass, which inference may never reach.
  if (registry->context_.job.is_main_rank() || in_training != nullptr) print_decision(decision);
  if (const auto& listener = registry->context_.all_sites.listener) listener(decision);
}

// With one call a step, the checks come at steps 1, 2, 17, 137, 1097, 2195, 4391 and so on. The
// first may only warm the model up, or have weights that start at zero.
bool Site::schedule(int64_t calls_checked, bool is_near_harm) {
  const std::lock_guard lock(registry->mutex_);
  const int64_t steps = state.calls / calls_checked;
  const int64_t growth = state.next_check == 1 ? 1 : steps < 512 && !is_near_harm ? 8 : 2;
  state.next_check = state.calls * growth + 1;
  return growth == 1;
}

void SiteRegistry::check_all_again(bool at_once) {
  if (outside_ != nullptr) outside_->check_all_again(at_once);
  const std::lock_guard lock(mutex_);
  for (Site& site : sites_) {
    SiteState& state = site.state;
    state.next_check =
        std::min(state.next_check, state.calls + 1 + (at_once ? 0 : state.calls / 16));
  }
}

void SiteRegistry::take_in(const Decision& of_another_rank) {
  bool is_news = false;
  {
    const std::lock_guard lock(mutex_);
    is_news = !std::exchange(awaited_[of_another_rank.key].stays_in_fp32, true);
    for (Site& site : sites_) {
      if (site.key != of_another_rank.key) continue;
      if (std::exchange(site.state.stays_in_fp32, true)) is_news = false;
    }
  }
  if (!is_news) return;
  ++context_.all_sites.decisions_made;
  if (context_.job.is_main_rank() && !is_of_inference(of_another_rank.key))
    print_decision(of_another_rank);
  if (const auto& listener = context_.all_sites.listener) listener(of_another_rank);
}

std::map<std::string, SiteState> SiteRegistry::states() {
  const std::lock_guard lock(mutex_);
  std::map<std::string, SiteState> states = awaited_;
  std::map<std::string, SiteState> live;
  for (const Site& site : sites_) {
    if (site.layer != nullptr && site.layer->weight.expired()) continue;
    // Two models may have a layer of one name and shape.
    const auto [entry, is_new] = live.emplace(site.key, site.state);
    entry->second.stays_in_fp32 |= site.state.stays_in_fp32;
  }
  live.merge(states);
  return live;
}

void SiteRegistry::restore(const std::map<std::string, SiteState>& states) {
  const std::lock_guard lock(mutex_);
  for (const auto& [key, state] : states) awaited_[key] = state;
  for (Site& site : sites_) {
    if (const auto found = states.find(site.key); found != states.end()) site.state = found->second;
  }
}

}  // namespace mezzo::detail::autocast
