#include "Charts.h"

#include "Text.h"

#include <algorithm>
#include <cmath>

namespace mezzo::audit {
namespace {

/// Maps values to coordinates.
struct Scale {
  double operator()(double Value) const {
    return std::round(10 *
                      (From + (Value - Low) / (High - Low) * (To - From))) /
           10;
  }

  double Low, High, From, To;
};

constexpr double Left = 58, Right = 510, Top = 20, Bottom = 210;
constexpr int LowestExponent = -44, HighestExponent = 24;

} // namespace

static std::string figureOf(const std::string &Title, const std::string &Shapes,
                            const std::string &Legend = "") {
  return text("<figure><figcaption>", escaped(Title),
              "</figcaption><svg viewBox='0 0 520 245' role='img' aria-label='",
              escaped(Title), "'>", Shapes, "</svg>", Legend, "</figure>\n");
}

static std::string label(double X, double Y, const char *Anchor,
                         const std::string &Markup) {
  return text("<text x='", X, "' y='", Y, "' text-anchor='", Anchor, "'>",
              Markup, "</text>");
}

static std::string power(int Base, double Exponent) {
  return text(Base, "<tspan dy='-5' font-size='9'>", Exponent + 0.0,
              "</tspan>");
}

/// About five round numbers that span the range.
static std::vector<double> ticksFor(double Low, double High, bool AreWhole) {
  if (High - Low <= 1e-9 * std::abs(High)) {
    const double Room = AreWhole || High == 0 ? 1 : std::abs(High) / 10;
    Low -= Room;
    High += Room;
  }
  const double Rough = (High - Low) / 5;
  const double Decade = std::pow(10, std::floor(std::log10(Rough)));
  double Stride = Decade;
  for (const double Factor : {2, 5, 10})
    if (Stride < Rough)
      Stride = Decade * Factor;
  if (AreWhole)
    Stride = std::max(Stride, 1.0);
  std::vector<double> Ticks;
  for (auto I = std::llround(std::floor(Low / Stride));
       Ticks.empty() || Ticks.back() < High; ++I)
    Ticks.push_back(static_cast<double>(I) * Stride);
  return Ticks;
}

static double heightOf(double Value, Axis Kind) {
  if (Kind == Axis::Linear)
    return Value;
  return Kind == Axis::PowersOfTen ? std::log10(Value) : std::log2(Value);
}

static std::string curveOf(const Series &Line, Axis Kind, const Scale &X,
                           const Scale &Y) {
  std::string Path, Crosses;
  bool IsJoined = false;
  for (const ChartPoint &Point : Line.Points) {
    const double Height = heightOf(Point.Value, Kind);
    if (!std::isfinite(Height)) {
      IsJoined = false;
      continue;
    }
    const std::string Place =
        text(X(static_cast<double>(Point.Step)), ' ', Y(Height));
    Path += IsJoined ? "L" + Place : text('M', Place, "h.1");
    IsJoined = true;
    if (Point.IsSkipped)
      Crosses += text('M', Place, "m-4-4l8 8m0-8l-8 8");
  }
  return text("<path class='curve ", Line.Class, "' d='", Path, Crosses, "'/>");
}

std::string lineChart(const std::string &Title,
                      const std::vector<Series> &Lines, Axis Kind) {
  double Low = HUGE_VAL, High = -HUGE_VAL, LastStep = 2;
  std::string Legend;
  for (const Series &Line : Lines) {
    Legend += text("<span><i class='", Line.Class, "'></i>", escaped(Line.Name),
                   "</span>");
    for (const ChartPoint &Point : Line.Points) {
      LastStep = std::max(LastStep, static_cast<double>(Point.Step));
      if (const double Each = heightOf(Point.Value, Kind);
          std::isfinite(Each)) {
        Low = std::min(Low, Each);
        High = std::max(High, Each);
      }
    }
  }
  if (Low > High)
    return "";
  const std::vector<double> Ticks = ticksFor(Low, High, Kind != Axis::Linear);
  const Scale X{0, LastStep, Left, Right};
  const Scale Y{Ticks.front(), Ticks.back(), Bottom, Top};
  std::string Shapes = label((Left + Right) / 2, Bottom + 32, "middle", "step");
  for (const double Tick : Ticks)
    Shapes +=
        text("<path class='grid' d='M", Left, ' ', Y(Tick), 'H', Right, "'/>",
             label(Left - 6, Y(Tick) + 4, "end",
                   Kind == Axis::Linear
                       ? figure(Tick, 4)
                       : power(Kind == Axis::PowersOfTen ? 10 : 2, Tick)));
  for (const double Tick : ticksFor(0, LastStep, /*AreWhole=*/true))
    if (Tick <= LastStep)
      Shapes += label(X(Tick), Bottom + 16, "middle", figure(Tick));
  for (const Series &Line : Lines)
    Shapes += curveOf(Line, Kind, X, Y);
  return figureOf(Title, Shapes, "<p class='legend'>" + Legend + "</p>");
}

static std::string zonesAndBars(const std::string &Class,
                                const std::map<int, double> &Exponents,
                                const Scale &X, double Upper, double Lower) {
  const auto Zone = [&](const char *Kind, int From, int To) {
    return text("<path class='", Kind, "' d='M", X(From), ' ', Upper, 'H',
                X(To), 'V', Lower, 'H', X(From), "z'/>");
  };
  std::map<int, double> Bars;
  double Tallest = 0;
  for (const auto &[Exponent, Count] : Exponents) {
    double &Bar =
        Bars[std::clamp(Exponent, LowestExponent, HighestExponent - 1)];
    Bar += Count;
    Tallest = std::max(Tallest, Bar);
  }
  // Heights follow the square root of the count, so that the few values that
  // overflow still show.
  const Scale Y{0, 1, Lower - 1, Upper + 2};
  std::string Path;
  for (const auto &[Exponent, Count] : Bars)
    Path +=
        text('M', X(Exponent), ' ', Lower, 'V', Y(std::sqrt(Count / Tallest)),
             'H', X(Exponent + 0.9), 'V', Lower, 'z');
  return text(Zone("lost", LowestExponent, -25), Zone("coarse", -25, -14),
              Zone("lost", 16, HighestExponent), "<path class='bars ", Class,
              "' d='", Path, "'/>");
}

std::string histogram(const std::string &Title, const std::string &Class,
                      const std::map<int, double> &Exponents) {
  if (Exponents.empty())
    return "";
  const Scale X{LowestExponent, HighestExponent, 10, Right};
  std::string Shapes = zonesAndBars(Class, Exponents, X, Top, Bottom);
  for (const auto &[Middle, Name] : {std::pair(-34.5, "zero in fp16"),
                                     {-19.5, "fewer digits"},
                                     {1.0, "fp16's full precision"},
                                     {20.0, "overflow"}})
    Shapes += label(X(Middle), Top - 6, "middle", Name);
  for (int Exponent = -40; Exponent < HighestExponent; Exponent += 8)
    Shapes += label(X(Exponent), Bottom + 18, "middle", power(2, Exponent));
  return figureOf(Title, Shapes);
}

std::string smallHistogram(const std::string &Class,
                           const std::map<int, double> &Exponents) {
  if (Exponents.empty())
    return "";
  const Scale X{LowestExponent, HighestExponent, 0, 136};
  return text("<svg class='small' viewBox='0 0 136 18'>",
              zonesAndBars(Class, Exponents, X, 0, 18), "</svg>");
}

} // namespace mezzo::audit
