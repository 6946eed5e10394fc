// The positions of the process's shared loaders, on their way to and from a file.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "data/position.h"
#include "data/rank_noise.h"

namespace mezzo::detail::data {

/// A loader is known by its dataset's size, and by its number among the live loaders of that size.
/// So the program may make it after the load, or anew for each pass.
using LoaderKey = std::pair<uint64_t, uint64_t>;

struct LoaderRecord {
  PassTracker pass;
  /// The loaded position. Every pass starts from it, until one has trained.
  std::optional<Position> resumed;
  /// Whether no pass has begun since that load.
  bool is_just_loaded = false;
};

/// What a file says of the loaders.
struct SavedLoaders {
  /// Throws unless `text` is empty or from Loaders::saved(). `model_device` is the model's.
  SavedLoaders(const std::string& text, c10::Device model_device);

  c10::Device device;
  std::map<LoaderKey, Position> positions;
  GeneratorStates generators;
  /// Those that the saving run is known to have used.
  std::set<uint64_t> seeds;
};

class Loaders {
 public:
  /// Who resumes. An engine goes back to a checkpoint whenever it is told to, and has restored the
  /// generators itself. A converted program that reloads its files expects new batches.
  enum class Resumer { engine, converted_program };

  /// Call it at each backward pass.
  void count_training_call();
  int64_t training_calls() const { return training_calls_; }

  /// Empty if no loader has fed any training. `device` is the model's.
  std::string saved(c10::Device device);
  /// Each loader takes its position when it next begins a pass.
  void restore(SavedLoaders saved, Resumer resumer);

  /// Guards the records and the members below. A program may read a loader on another thread.
  std::recursive_mutex mutex;
  RankNoise noise;
  /// Called once, if the program trains before it takes another batch from any loader.
  std::function<void()> on_training;

  /// The loader holds it for as long as it lives.
  std::shared_ptr<LoaderRecord> take_record(uint64_t examples);
  /// Sets the generators as they were at the save, and returns whether it did. It does not if the
  /// program has trained since the load or chosen another seed, or if another loader has done it.
  bool restore_generators(const LoaderRecord& record, bool is_inside_pass);
  /// The GPU whose generator that sets, or the CPU.
  c10::Device resumed_device() const { return resumed_ ? resumed_->device : c10::kCPU; }

 private:
  bool awaits_generators() const { return resumed_ && training_calls_ == calls_at_load_; }

  std::atomic<int64_t> training_calls_{0};
  std::map<LoaderKey, std::shared_ptr<LoaderRecord>> records_;
  /// The seed at the first pass.
  std::optional<uint64_t> first_seed_;
  std::optional<SavedLoaders> resumed_;
  Resumer resumer_ = Resumer::engine;
  int64_t calls_at_load_ = 0;
  const LoaderRecord* restorer_ = nullptr;
};

}  // namespace mezzo::detail::data
