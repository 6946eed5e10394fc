// Note [Contexts]
// A context owns the runtime's state, and is passed to whatever needs it. There is one type, which
// api/context.h completes. Each folder derives a `Context` from that of the folder below and adds
// its own members, so code can reach its own layer's state and no higher.
//
// Converted code uses the default context, which is the *root*. Each engine has a context of its
// own, so engines share no settings, loss scale, schedule or decision. A few *shared parts*
// describe what exists once in a process: its place in the job, its connection to the other ranks,
// and where each parameter's values live. An engine's context refers to the root's.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <typeindex>

#include "config/config.h"
#include "env/job.h"
#include "env/once.h"
#include "env/settings.h"

namespace mezzo::detail::env {

class Context : public std::enable_shared_from_this<Context> {
 public:
  /// The shared parts, by type.
  using Parts = std::map<std::type_index, std::shared_ptr<void>>;

  /// What a context starts from. An empty Origin makes a root that reads the environment.
  struct Origin {
    std::shared_ptr<Context> root;
    Parts parts;
    std::optional<config::Config> config;
    /// If absent, the settings are chosen at first use, and MEZZO_CONFIG replaces `config`.
    std::optional<Settings> settings;
  };

  explicit Context(Origin origin);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  virtual ~Context() = default;

  /// The context that made the shared parts. It may be this one.
  Context& root() { return root_ ? *root_ : *this; }

  /// Unless the settings were given, the first call chooses them and prints the choice.
  Settings& settings() {
    if (!is_announced_.load(std::memory_order_acquire)) choose_and_announce();
    return *settings_;
  }
  /// The config given with the settings, or else the one that MEZZO_CONFIG names. May be null.
  const config::Config* config();

  /// Whether every call can go straight to LibTorch: in fp32, with no config, on one rank.
  bool is_plain() {
    return settings().is_fp32() && !settings().has_config && !job.is_distributed();
  }

  /// Prints the precision and the reason for it.
  void announce();

  /// Takes an engine's settings, unless this context has chosen its own. Regions outside the
  /// engine's calls, and on other threads, then agree with its loss scale.
  void offer_settings(const Settings& of_engine);

  /// Under `auto`, makes the 16-bit type that the program names final. Returns whether that changed
  /// the precision.
  bool fix_precision_as(c10::ScalarType programs_own);
  /// Makes the type that `auto` has chosen final.
  void fix_precision(bool has_weights_on_cpu);

 protected:
  /// Initializes a member with the shared part of that type. A root creates the part here.
  template <class Part, class... Arguments>
  Part& shared(Arguments&&... arguments) {
    std::shared_ptr<void>& part = parts_[typeid(Part)];
    if (!part) part = std::make_shared<Part>(std::forward<Arguments>(arguments)...);
    return *static_cast<Part*>(part.get());
  }

  const Parts& parts() const { return parts_; }

 private:
  Settings& chosen_settings();
  void choose_and_announce();

  std::shared_ptr<Context> root_;
  Parts parts_;
  Once<std::optional<config::Config>> config_;
  std::mutex mutex_;
  std::optional<Settings> settings_;
  std::atomic<bool> is_announced_;

 public:
  Job& job = shared<Job>();
};

/// A pointer that keeps `context` alive.
template <class Layer>
std::shared_ptr<Layer> share(Layer& context) {
  return {context.shared_from_this(), &context};
}

}  // namespace mezzo::detail::env
