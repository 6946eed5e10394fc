#include "autocast/precision/blame.h"

#include <algorithm>
#include <cmath>

namespace mezzo::detail::autocast {

void Blame::add(Site& site, double weight) {
  if (!(weight > 0) || !std::isfinite(weight)) return;
  weights_[&site] += weight;
  total_ += weight;
}

void Blame::add(const Blame& other, double weight) {
  for (const auto& [site, part] : other.weights_) add(*site, weight * part / other.total_);
}

double Blame::largest_share() const {
  double largest = 0;
  for (const auto& [site, weight] : weights_) largest = std::max(largest, weight / total_);
  return largest;
}

std::vector<Site*> Blame::sites_to_move(double error, double target) const {
  std::vector<std::pair<Site*, double>> ranked;
  double left = 0;
  for (const auto& [site, weight] : weights_) {
    if (site->is_in_fp32()) continue;
    ranked.emplace_back(site, weight);
    left += weight;
  }
  std::stable_sort(ranked.begin(), ranked.end(),
                   [](auto& a, auto& b) { return a.second > b.second; });
  std::vector<Site*> sites;
  for (const auto& [site, weight] : ranked) {
    if (error * error * left <= target * target * total_) break;
    sites.push_back(site);
    left -= weight;
  }
  return sites;
}

double rounding_variance(c10::ScalarType type) { return type == c10::kHalf ? 0x1p-24 : 0x1p-18; }

Blame blame_for_sum(const std::vector<Operand>& terms, bool is_concatenation) {
  double elements = 0;
  for (const Operand& term : terms) elements += term.elements;
  Blame blame;
  for (const Operand& term : terms) {
    if (term.error == nullptr) continue;
    const double share = is_concatenation ? term.elements / elements : 1;
    blame.add(term.error->blame, share * term.error->deviation.error_square);
  }
  return blame;
}

Blame blame_for_function(const std::vector<Operand>& inputs, double square) {
  // A sample may miss an input's error altogether, so every input gets some weight.
  constexpr double kLeast = 1e-30;
  Blame blame;
  for (const Operand& input : inputs) {
    if (input.error == nullptr) continue;
    const double relative = input.error->deviation.relative();
    blame.add(input.error->blame, std::max(relative * relative * square, kLeast));
  }
  return blame;
}

Blame blame_for_product(const Operand& a, const Operand& b, double inputs) {
  Blame blame;
  if (a.error) blame.add(a.error->blame, inputs * a.error->deviation.error_square * b.square);
  if (b.error) blame.add(b.error->blame, inputs * b.error->deviation.error_square * a.square);
  return blame;
}

}  // namespace mezzo::detail::autocast
