// Charts as inline SVG. The page's style sheet gives their classes colours.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace mezzo::audit {

struct ChartPoint {
  size_t Step;
  double Value;
  /// Drawn as a cross.
  bool IsSkipped = false;
};

struct Series {
  std::string Name;
  std::string Class;
  std::vector<ChartPoint> Points;
};

enum class Axis { Linear, PowersOfTen, PowersOfTwo };

/// Points that the axis cannot show are left out.
std::string lineChart(const std::string &Title,
                      const std::vector<Series> &Lines, Axis Kind);

/// \p Exponents are as in audit_record::Values. Both show fp16's range.
std::string histogram(const std::string &Title, const std::string &Class,
                      const std::map<int, double> &Exponents);
std::string smallHistogram(const std::string &Class,
                           const std::map<int, double> &Exponents);

} // namespace mezzo::audit
