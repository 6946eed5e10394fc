#include "data/loaders.h"

#include <nlohmann/json.hpp>
#include <stdexcept>

namespace mezzo::detail::data {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Habits, stride, lead, reads_ahead, left_at, remakes_loader,
                                   trains_after_pass)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Position, start, seed, noise_seed, first_indices, examples,
                                   is_over, habits)

SavedLoaders::SavedLoaders(const std::string& text, c10::Device model_device)
    : device(model_device) {
  if (text.empty()) return;
  try {
    const nlohmann::json json = nlohmann::json::parse(text);
    json.at("positions").get_to(positions);
    json.at("generators").get_to(generators);
    json.at("seeds").get_to(seeds);
  } catch (const nlohmann::json::exception& error) {
    throw std::runtime_error(std::string("its loaders' positions are corrupt: ") + error.what());
  }
  bool are_valid = are_generator_states(device, generators);
  for (const auto& each : positions) are_valid &= are_generator_states(device, {each.second.start});
  if (!are_valid) throw std::runtime_error("its loaders' random states are not this LibTorch's.");
}

void Loaders::count_training_call() {
  ++training_calls_;
  const std::lock_guard lock(mutex);
  if (on_training) std::exchange(on_training, nullptr)();
  stop_watching_seeds();
}

std::string Loaders::saved(c10::Device device) {
  const std::lock_guard lock(mutex);
  std::map<LoaderKey, Position> positions;
  std::set<uint64_t> seeds{current_seed(), first_seed_.value_or(current_seed())};
  for (const auto& [key, record] : records_) {
    Position position = record->pass.position(training_calls_);
    if (record->resumed && (record->is_just_loaded || !record->pass.has_trained())) {
      position = *record->resumed;
    } else if (!record->pass.has_ever_trained()) {
      continue;
    }
    seeds.insert(position.seed);
    positions.emplace(key, std::move(position));
  }
  if (positions.empty()) return "";
  const bool is_unchanged = awaits_generators() && resumer_ == Resumer::converted_program;
  return nlohmann::json{
      {"positions", positions},
      {"generators", is_unchanged ? resumed_->generators : generator_states(device)},
      {"seeds", is_unchanged ? resumed_->seeds : seeds}}
      .dump();
}

void Loaders::restore(SavedLoaders saved, Resumer resumer) {
  const std::lock_guard lock(mutex);
  if (resumer == Resumer::engine) {
    for (const auto& each : records_) each.second->resumed.reset();
  }
  for (auto& [key, position] : saved.positions) {
    std::shared_ptr<LoaderRecord>& record = records_[key];
    if (!record) record = std::make_shared<LoaderRecord>();
    record->pass.catch_up(training_calls_);
    if (resumer == Resumer::converted_program && record->pass.has_ever_trained()) continue;
    record->resumed = std::move(position);
    record->is_just_loaded = true;
  }
  resumed_ = std::move(saved);
  resumer_ = resumer;
  calls_at_load_ = training_calls_;
  restorer_ = nullptr;
}

std::shared_ptr<LoaderRecord> Loaders::take_record(uint64_t examples) {
  // A program whose dataset grows would otherwise leave a record for every size.
  constexpr size_t kMostRecords = 16;
  if (!first_seed_) first_seed_ = current_seed();
  LoaderKey key{examples, 0};
  while (records_[key].use_count() > 1) ++key.second;
  if (!records_[key]) records_[key] = std::make_shared<LoaderRecord>();
  std::shared_ptr<LoaderRecord> taken = records_[key];
  for (auto each = records_.begin(); each != records_.end() && records_.size() > kMostRecords;)
    each = each->second.use_count() == 1 ? records_.erase(each) : std::next(each);
  return taken;
}

bool Loaders::restore_generators(const LoaderRecord& record, bool is_inside_pass) {
  if (!awaits_generators() || resumed_->generators.empty()) return false;
  if (restorer_ != nullptr && restorer_ != &record) return false;
  if (restorer_ == nullptr && resumed_->seeds.count(current_seed()) == 0) return false;
  // A program that seeds each epoch has just made the state that the unbroken run has here.
  if (!is_inside_pass && (resumer_ == Resumer::engine || is_just_seeded())) return false;
  set_generator_states(resumed_->device, resumed_->generators);
  restorer_ = &record;
  return true;
}

}  // namespace mezzo::detail::data
