// Rank 0's sampler decides, since no seed could make every kind of sampler agree. The other ranks'
// samplers run too, so that a program's own generators that were in step stay so.
// See also Note [Resuming a pass] and Note [Each rank's noise].
#include "data/dealer.h"

#include <c10/core/GradMode.h>

#include <deque>
#include <exception>
#include <thread>
#include <utility>

#include "data/global_batches.h"
#include "mezzo/error.h"

namespace mezzo::detail::data {
namespace {

using Lists = std::vector<Indices>;

class Dealer final : public BatchDealer {
 public:
  Dealer(Context& context, size_t examples, GlobalBatches batches, Seat seat)
      : context_(env::share(context)),
        loaders_(context.loaders),
        examples_(examples),
        source_(std::move(batches)),
        seat_(std::move(seat)),
        device_(seat_.count > 1 ? context.job.device() : c10::kCPU) {}

  std::function<void()> begin_pass() override;
  std::optional<Indices> next_request() override;
  bool before_batch() override;
  void after_batch(bool has_one) override;

 private:
  Lists from_first_rank(Lists lists) const;
  std::optional<Position> choose_record(Habits& habits);
  Position start_afresh(const Habits& habits, bool is_resumed);
  std::optional<Position> replay(const Position& saved);
  void agree_on_start(Position& position, const GeneratorStates& before);
  void agree_on_batches();
  void rewind();
  void seed_own_noise();
  std::function<void()> when_left();
  void end_own_noise(bool is_left);

  std::shared_ptr<Context> context_;
  Loaders& loaders_;
  size_t examples_;
  GlobalBatches source_;
  Seat seat_;
  c10::Device device_;
  std::shared_ptr<LoaderRecord> own_record_;
  /// That one, or in an evaluation a record that nothing saves.
  std::shared_ptr<LoaderRecord> record_;
  bool is_evaluation_ = false;
  bool has_ended_ = false;
  /// Set while the ranks draw their own noise for this pass.
  std::shared_ptr<Dealer*> noisy_pass_;

  /// Global batches that the ranks have agreed on, and then those that are being fetched.
  std::deque<Indices> agreed_, requested_;
  /// A short global batch is padded from this one.
  Indices first_batch_;

  // These last from a resume until the program trains.
  uint64_t resumed_at_ = 0;
  bool may_rewind_ = false;
  /// The batches before the position, on rank 0, and those that the program has taken since.
  Lists skipped_, taken_;
};

Lists Dealer::from_first_rank(Lists lists) const {
  if (seat_.count == 1) return lists;
  Indices message;  // Each list's size, then its numbers.
  for (const Indices& list : std::exchange(lists, {})) {
    message.push_back(list.size());
    message.insert(message.end(), list.begin(), list.end());
  }
  message = seat_.from_first_rank(message);
  for (const size_t* at = message.data(); at != message.data() + message.size(); at += 1 + *at)
    lists.emplace_back(at + 1, at + 1 + *at);
  return lists;
}

std::function<void()> Dealer::begin_pass() {
  noisy_pass_.reset();
  stop_watching_seeds();
  const GeneratorStates before = seat_.count > 1 ? generator_states(device_) : GeneratorStates();
  agreed_.clear();
  requested_.clear();
  first_batch_.clear();
  skipped_.clear();
  taken_.clear();
  has_ended_ = may_rewind_ = false;

  Habits habits;
  std::optional<Position> saved = choose_record(habits);
  if (seat_.rank != 0) saved.reset();
  std::optional<Position> position = saved && !saved->is_over ? replay(*saved) : std::nullopt;
  if (!position) position = start_afresh(habits, saved.has_value());
  if (seat_.count > 1) agree_on_start(*position, before);
  resumed_at_ = position->examples;

  const std::lock_guard lock(loaders_.mutex);
  record_->pass.begin(std::move(*position), loaders_.training_calls());
  // Workers begin at once, and may draw to augment their examples.
  seed_own_noise();
  return seat_.count > 1 ? when_left() : nullptr;
}

std::function<void()> Dealer::when_left() {
  // An iterator may be dropped on another thread, or after main() and the job have ended.
  thread_local const auto thread_lives =
      std::make_shared<std::thread::id>(std::this_thread::get_id());
  noisy_pass_ = std::make_shared<Dealer*>(this);
  return [pass = std::weak_ptr(noisy_pass_), thread = std::weak_ptr(thread_lives),
          exceptions = std::uncaught_exceptions()] {
    const std::shared_ptr<Dealer*> dealer = pass.lock();
    const std::shared_ptr<std::thread::id> id = thread.lock();
    // An exception may be this rank's alone.
    if (!dealer || !id || *id != std::this_thread::get_id() ||
        std::uncaught_exceptions() > exceptions)
      return;
    try {
      (*dealer)->end_own_noise(/*is_left=*/true);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): every later request throws it too.
    }
  };
}

/// Returns the loaded position that the pass is to start from, if there is one.
std::optional<Position> Dealer::choose_record(Habits& habits) {
  const std::lock_guard lock(loaders_.mutex);
  is_evaluation_ = !c10::GradMode::is_enabled();
  if (is_evaluation_) {
    record_ = std::make_shared<LoaderRecord>();
    return std::nullopt;
  }
  const bool is_first_pass = !own_record_;
  if (is_first_pass) own_record_ = loaders_.take_record(examples_);
  record_ = own_record_;
  habits = record_->pass.habits_so_far(loaders_.training_calls());
  habits.remakes_loader = is_first_pass && record_->pass.has_begun();
  if (!std::exchange(record_->is_just_loaded, false) && record_->pass.has_trained())
    record_->resumed.reset();
  if (record_->resumed) habits = record_->resumed->habits;
  return record_->resumed;
}

Position Dealer::start_afresh(const Habits& habits, bool is_resumed) {
  if (is_resumed) {
    const std::lock_guard lock(loaders_.mutex);
    const bool is_restored = loaders_.restore_generators(*record_, /*is_inside_pass=*/false);
    // The unbroken run makes a sampler here, and LibTorch's shuffles as it is made.
    if (is_restored && habits.remakes_loader && source_.is_stock()) source_.reset();
  }
  const GeneratorStates states = generator_states(device_);
  Position position;
  position.start = states.front();
  position.seed = current_seed();
  position.noise_seed = digest_of_states(states);
  position.habits = habits;
  source_.reset();
  return position;
}

/// Empty if nothing is left of that pass.
std::optional<Position> Dealer::replay(const Position& saved) {
  // A program cannot skip more than this by reading it, and keeping it would take much memory.
  constexpr uint64_t kMostSkipped = uint64_t{1} << 26;
  const c10::Device device = loaders_.resumed_device();
  const GeneratorStates before = generator_states(device);
  Position position = saved;
  set_generator_states(device, {saved.start});
  source_.reset();
  if (!source_.starts_like(saved)) {
    position.examples = 0;
    position.first_indices.clear();
  }
  may_rewind_ = position.examples > 0 && position.examples <= kMostSkipped;
  source_.skip(position.examples, [&](Indices global) {
    if (first_batch_.empty()) first_batch_ = global;
    if (may_rewind_) skipped_.push_back(std::move(global));
  });
  set_generator_states(device, before);
  {
    const std::lock_guard lock(loaders_.mutex);
    loaders_.restore_generators(*record_, /*is_inside_pass=*/true);
  }
  if (position.examples == 0 || !source_.ends_pass(source_.peek())) return position;
  set_generator_states(device, before);
  first_batch_.clear();
  skipped_.clear();
  may_rewind_ = false;
  return std::nullopt;
}

/// `before` are this rank's generators as the program left them.
void Dealer::agree_on_start(Position& position, const GeneratorStates& before) {
  Habits& habits = position.habits;
  const Lists heard = from_first_rank(
      {{examples_, digest_of_states(before), position.seed, position.noise_seed, position.examples,
        may_rewind_, habits.stride, habits.lead, habits.reads_ahead, habits.trains_after_pass},
       position.start,
       position.first_indices,
       first_batch_});
  const size_t* number = heard[0].data();
  if (const size_t theirs = *number++; theirs != examples_) {
    throw Error(c10::str("rank ", seat_.rank, "'s dataset has ", examples_, " examples, but rank ",
                         "0's has ", theirs, ". mezzo::make_data_loader shares out one dataset; ",
                         "if each rank has its own, use torch::data::make_data_loader."));
  }
  if (seat_.rank == 0) return;
  const std::lock_guard lock(loaders_.mutex);
  loaders_.noise.begin_pass(before, position.seed, *number++);
  position.seed = *number++;
  position.noise_seed = *number++;
  position.examples = *number++;
  may_rewind_ = *number++ != 0;
  habits.stride = *number++;
  habits.lead = *number++;
  habits.reads_ahead = *number++ != 0;
  habits.trains_after_pass = *number != 0;
  position.start = heard[1];
  position.first_indices = heard[2];
  first_batch_ = heard[3];
}

void Dealer::agree_on_batches() {
  // Each agreement makes the ranks wait for one another. A program's own sampler may follow the
  // training or never end, so it is not read ahead.
  const size_t at_once = source_.is_stock() && seat_.count > 1 ? 16384 : 1;
  Lists drawn;
  for (size_t size = 0; size < at_once; size += 1 + drawn.back().size()) {
    if (source_.ends_pass(drawn.emplace_back(source_.next()))) break;
  }
  for (Indices& global : from_first_rank(std::move(drawn))) agreed_.push_back(std::move(global));
}

std::optional<Indices> Dealer::next_request() {
  if (agreed_.empty()) agree_on_batches();
  const Indices& global = agreed_.front();
  if (source_.ends_pass(global)) {
    if (first_batch_.empty() && global.size() >= source_.batch_size()) {
      throw Error(c10::str("with drop_last, ", global.size(), " examples do not make one batch of ",
                           source_.batch_size(), " for each of ", seat_.count,
                           " ranks. Use smaller batches or fewer ranks."));
    }
    // LibTorch's loader asks its sampler again.
    if (seat_.count == 1) agreed_.pop_front();
    return std::nullopt;
  }
  if (first_batch_.empty()) first_batch_ = global;
  Indices share((global.size() + seat_.count - 1) / seat_.count);
  for (size_t i = 0, at = seat_.rank * share.size(); i < share.size(); ++i, ++at) {
    share[i] =
        at < global.size() ? global[at] : first_batch_[(at - global.size()) % first_batch_.size()];
  }
  requested_.push_back(std::move(agreed_.front()));
  agreed_.pop_front();
  return share;
}

bool Dealer::before_batch() {
  const std::lock_guard lock(loaders_.mutex);
  // An engine has gone back to a checkpoint, and the program goes on with this pass all the same.
  if (std::exchange(record_->is_just_loaded, false)) record_->resumed.reset();
  PassTracker& pass = record_->pass;
  pass.catch_up(loaders_.training_calls());
  const bool rewinds =
      may_rewind_ && !pass.has_trained() && pass.untrained_batches() >= pass.habits().patience();
  if (rewinds) rewind();
  if (may_rewind_ && (rewinds || pass.has_trained())) {
    may_rewind_ = false;
    skipped_ = taken_ = {};
  }
  // Fetching the batches that the program skipped may have drawn numbers.
  if (pass.was_rewound() && pass.examples_taken() == resumed_at_ && seat_.rank == 0)
    loaders_.restore_generators(*record_, /*is_inside_pass=*/true);
  if (!has_ended_) seed_own_noise();
  return rewinds;
}

/// Goes on as if the batches that the program has taken had been the first of the pass.
void Dealer::rewind() {
  const Lists skipped = from_first_rank(std::move(skipped_));
  agreed_.insert(agreed_.begin(), requested_.begin(), requested_.end());
  agreed_.insert(agreed_.begin(), taken_.begin(), taken_.end());
  agreed_.insert(agreed_.begin(), skipped.begin(), skipped.end());
  requested_.clear();
  uint64_t examples = 0;
  for (size_t i = 0; i < taken_.size(); ++i, agreed_.pop_front())
    examples += agreed_.front().size();
  record_->pass.rewind(examples);
}

void Dealer::after_batch(bool has_one) {
  const std::lock_guard lock(loaders_.mutex);
  PassTracker& pass = record_->pass;
  if (has_one) {
    pass.count_batch(requested_.front());
    if (!is_evaluation_)
      context_->replicas.note_batch((requested_.front().size() + seat_.count - 1) / seat_.count);
    if (may_rewind_) taken_.push_back(std::move(requested_.front()));
    return requested_.pop_front();
  }
  pass.count_end();
  has_ended_ = true;
  stop_watching_seeds();
  if (noisy_pass_ && !pass.habits().reads_ahead) end_own_noise(/*is_left=*/false);
}

void Dealer::end_own_noise(bool is_left) {
  const std::lock_guard lock(loaders_.mutex);
  noisy_pass_.reset();
  PassTracker& pass = record_->pass;
  pass.catch_up(loaders_.training_calls());
  const bool may_yet_train = !is_evaluation_ && pass.untrained_batches() > 0 &&
                             (!pass.has_trained() || pass.habits().reads_ahead);
  if (may_yet_train && pass.habits().trains_after_pass) return;
  stop_watching_seeds();
  const GeneratorStates first_ranks = from_first_rank(generator_states(device_));
  // An iterator may be dropped long after its last use, when the program has seeded again.
  if (seat_.rank != 0 && (!is_left || draws_own_noise()))
    loaders_.noise.end_pass(device_, first_ranks);
  if (!may_yet_train) return;
  loaders_.on_training = [record = record_, device = device_, rank = seat_.rank] {
    record->pass.note_training_after_pass();
    if (rank != 0)
      seed_for_batch(device, rank, record->pass.noise_seed(), record->pass.examples_taken());
  };
}

void Dealer::seed_own_noise() {
  loaders_.on_training = nullptr;
  if (seat_.rank == 0) return;
  seed_for_batch(device_, seat_.rank, record_->pass.noise_seed(), record_->pass.examples_taken());
}

}  // namespace

std::unique_ptr<BatchDealer> make_dealer(Context& context, size_t examples, ErasedSampler sampler,
                                         const torch::data::DataLoaderOptions& options, Seat seat) {
  GlobalBatches batches(std::move(sampler), options, seat.count);
  return std::make_unique<Dealer>(context, examples, std::move(batches), std::move(seat));
}

}  // namespace mezzo::detail::data
