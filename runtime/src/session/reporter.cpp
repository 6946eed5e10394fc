#include "session/reporter.h"

#include <cstdio>
#include <locale>
#include <sstream>
#include <string>
#include <utility>

#include "session/context.h"

namespace mezzo::detail::session {

Reporter::Reporter(Context& context, const config::Logging& logging,
                   std::shared_ptr<env::Stopwatch> stopwatch)
    : context_(context),
      steps_per_print_(logging.steps_per_print),
      stopwatch_(std::move(stopwatch)),
      monitor_(context.job.is_main_rank() && !context.channel.is_on() ? logging
                                                                      : config::Logging()) {}

void Reporter::add_loss(const at::Tensor& loss) {
  if (!monitor_.is_on()) return;
  loss_ = loss_.defined() ? loss_ + loss.detach() : loss.detach().clone();
}

void Reporter::report(const UpdateReport& update) {
  const bool is_first = update.optimizer_number == 1;
  const std::string number = std::to_string(update.optimizer_number);
  const auto record = [&](const std::string& series, double value) {
    monitor_.record("Train/Samples/" + series + (is_first ? "" : "_" + number), value,
                    update.samples.value_or(update.step));
  };
  std::ostringstream line;
  line.imbue(std::locale::classic());
  line << "mezzo: " << (is_first ? "" : "optimizer " + number + ", ") << "step " << update.step
       << ": skipped " << update.skipped_steps << ", lr " << update.rate;
  record("lr", update.rate);
  if (update.loss_scale) {
    line << ", loss scale " << *update.loss_scale;
    record("loss_scale", *update.loss_scale);
  }
  if (update.gradient_norm) {
    line << ", gradient norm " << *update.gradient_norm;
    record("gradient_norm", *update.gradient_norm);
  }
  if (loss_.defined()) record("train_loss", std::exchange(loss_, at::Tensor()).item<double>());
  if (stopwatch_) {
    line.precision(2);
    for (const auto& [phase, name] : {std::pair(env::Phase::forward, "forward"),
                                      {env::Phase::backward, "backward"},
                                      {env::Phase::step, "step"}}) {
      const double milliseconds = stopwatch_->take_milliseconds(phase);
      line << ", " << name << ' ' << std::fixed << milliseconds << " ms";
      record(std::string("elapsed_time_ms_") + name, milliseconds);
    }
  }
  monitor_.flush();
  if (!context_.job.is_main_rank()) return;
  if (prints(update.step) || (stopwatch_ && steps_per_print_ == 0)) {
    std::fprintf(stderr, "%s\n", line.str().c_str());
  }
}

}  // namespace mezzo::detail::session
