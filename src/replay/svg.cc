#include "replay/svg.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bitset>
#include <cmath>
#include <limits>
#include <map>
#include <optional>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "replay/console.h"
#include "trace/analysis/observed_rank.h"
#include "trace/output.h"
#include "trace/text.h"

namespace eagervm::replay {
namespace {

// In pixels.
constexpr int kPictureWidth = 960;
constexpr int kPlotLeft = 160;
constexpr int kPlotWidth = 770;
constexpr int kPlotTop = 56;
constexpr int kLanePitch = 26;
constexpr int kBarHeight = 20;
constexpr double kLetterWidth = 6.2;
// Narrower bars merge with their neighbours, and further lanes with the last.
constexpr double kThinBar = 2;
constexpr size_t kMaxLanes = 40;

// In the order of painting. The colours stay apart for the colour-blind.
enum Paint : uint8_t { kCompute, kCallback, kCollective, kCritical, kCriticalCollective, kPaints };
constexpr std::array<const char*, kPaints> kFills = {"#9ecae9", "#c7c7cf", "#7fd1b5", "#f2994a",
                                                     "#d98bc3"};
constexpr std::array<const char*, kPaints> kMeanings = {"instruction", "callback", "collective",
                                                        "on the critical path",
                                                        "collective on the critical path"};

struct Bar {
  double start;
  double end;
  Paint paint;
  uint32_t index;
  std::string_view name;
};

struct Lane {
  std::string label;
  std::vector<Bar> bars;
};

std::string XmlText(std::string_view text, size_t most) {
  std::string xml;
  for (const char byte : NameText(text, most)) {
    xml += byte == '&'   ? "&amp;"
           : byte == '<' ? "&lt;"
           : byte == '>' ? "&gt;"
                         : std::string(1, byte);
    // XML forbids U+FFFE and U+FFFF.
    if (xml.ends_with("\xef\xbf\xbe") || xml.ends_with("\xef\xbf\xbf")) xml.back() = '\xbd';
  }
  return xml;
}

Paint PaintOf(const trace::Instruction& each, bool critical) {
  if (critical) return each.collective ? kCriticalCollective : kCritical;
  if (each.kind != trace::Kind::kInstruction) return kCallback;
  return each.collective ? kCollective : kCompute;
}

void AddLanes(const trace::RankTimeline& rank, const std::string& prefix, double offset,
              std::vector<Lane>& lanes) {
  const trace::Trace& trace = *rank.trace;
  // By the length of the name too, which puts stream 2 before stream 10.
  std::map<std::tuple<bool, size_t, std::string_view, uint32_t>, std::vector<Bar>> streams;
  const std::vector<uint32_t> rows = RowsOfInstructions(trace);
  for (uint32_t i = 0; i < trace.instructions.size(); ++i) {
    const trace::Instruction& each = trace.instructions[i];
    const trace::Times& times = each.times;
    if (each.kind == trace::Kind::kBarrier || !times.start || !times.end) continue;
    const bool callback = each.kind != trace::Kind::kInstruction;
    std::string_view stream = callback ? "callbacks" : "stream";
    if (!callback && each.stream != trace::kNone) stream = trace.names[each.stream];
    const bool on_device = times.device_start && times.device_end;
    const double start = on_device ? *times.device_start : *times.start;
    const double end = std::max(start, on_device ? *times.device_end : *times.end);
    streams[{callback, stream.size(), stream, rows[i]}].push_back(
        {start + offset, end + offset, PaintOf(each, i < rank.critical.size() && rank.critical[i]),
         i, trace.names[each.name]});
  }
  for (auto& [key, bars] : streams) {
    lanes.push_back({prefix + trace::RowName(std::get<2>(key), std::get<3>(key)), std::move(bars)});
  }
}

std::vector<Lane> LanesOf(std::span<const trace::RankTimeline> ranks) {
  std::vector<Lane> lanes;
  std::optional<double> first_origin;
  for (size_t i = 0; i < ranks.size(); ++i) {
    const trace::Trace& trace = *ranks[i].trace;
    const auto origin = static_cast<double>(trace.origin_us.value_or(0));
    if (trace.origin_us && !first_origin) first_origin = origin;
    AddLanes(
        ranks[i],
        ranks.size() > 1 ? fmt::format("rank {} ", trace.rank.value_or(static_cast<int>(i))) : "",
        trace.origin_us ? origin - *first_origin : 0, lanes);
  }
  return lanes;
}

std::vector<Lane> LanesOf(std::span<const trace::ProfileTimeline> ranks) {
  std::vector<Lane> lanes;
  for (const auto& [profile, number, critical] : ranks) {
    std::map<std::pair<bool, uint32_t>, std::vector<Bar>> tracks;
    for (uint32_t i = 0; i < profile->events.size(); ++i) {
      const trace::ProfileEvent& event = profile->events[i];
      if (event.category == trace::Category::kLabel && !IsHostWork(*profile, event)) continue;
      std::vector<Bar>& bars = tracks[{event.on_device(), event.track}];
      const double end = trace::Microseconds(event.end);
      if (!event.on_device() && !bars.empty() && end <= bars.back().end) continue;
      Paint paint = event.communicates() ? kCollective : kCompute;
      if (i < critical.size() && critical[i])
        paint = event.communicates() ? kCriticalCollective : kCritical;
      bars.push_back({trace::Microseconds(event.start), end, paint, i, profile->NameOf(event)});
    }
    const std::string prefix = ranks.size() > 1 ? fmt::format("rank {} ", number) : "";
    for (auto& [key, bars] : tracks)
      lanes.push_back({prefix + profile->tracks[key.second].name, std::move(bars)});
  }
  return lanes;
}

std::vector<Lane> MergeLastLanes(std::vector<Lane> lanes) {
  if (lanes.size() <= kMaxLanes) return lanes;
  Lane& rest = lanes[kMaxLanes - 1];
  rest.label = fmt::format("{} more streams", lanes.size() - kMaxLanes + 1);
  for (const Lane& lane : std::span(lanes).subspan(kMaxLanes)) {
    rest.bars.insert(rest.bars.end(), lane.bars.begin(), lane.bars.end());
  }
  lanes.resize(kMaxLanes);
  return lanes;
}

class Picture {
 public:
  Picture(std::vector<Lane> lanes, const Caption& caption)
      : lanes_(MergeLastLanes(std::move(lanes))), caption_(caption) {
    double last = std::numeric_limits<double>::lowest();
    for (const Lane& lane : lanes_) {
      for (const Bar& bar : lane.bars) {
        first_ = std::min(first_, bar.start);
        last = std::max(last, bar.end);
        used_[bar.paint] = true;
      }
    }
    if (last > first_) span_ = std::min(last - first_, std::numeric_limits<double>::max());
  }

  std::string Draw() {
    const int bottom = kPlotTop + kLanePitch * static_cast<int>(lanes_.size());
    // It brings its own background, so that it reads the same on a dark page.
    svg_ = fmt::format(
        R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" viewBox="0 0 {0} {1}" )"
        R"(font-family="Helvetica, Arial, sans-serif" font-size="12" fill="#1f2328">)"
        "\n"
        R"(<rect x="0.5" y="0.5" width="{2}" height="{3}" rx="6" fill="#fff" stroke="#d0d7de"/>)"
        "\n",
        kPictureWidth, bottom + 60, kPictureWidth - 1, bottom + 59);
    Text(16, 24, R"( font-size="14" font-weight="bold")", XmlText(caption_.title, 100));
    Text(16, 42, "", fmt::format("{}, {}", Amount(span_), caption_.source));
    DrawAxis(bottom);
    for (size_t i = 0; i < lanes_.size(); ++i) {
      DrawLane(lanes_[i], kPlotTop + kLanePitch * static_cast<int>(i));
    }
    DrawLegend(bottom + 34);
    return svg_ + "</svg>\n";
  }

 private:
  std::string Amount(double weight) const { return WeightText(weight, caption_.is_time); }

  // From the left of the plot.
  double Pixel(double time) const {
    const double share = (time - first_) / span_;
    return share > 0 ? std::min(share, 1.0) * kPlotWidth : 0;
  }

  void Text(double x, int y, std::string_view attributes, std::string_view xml) {
    svg_ += fmt::format("<text x=\"{:.1f}\" y=\"{}\"{}>{}</text>\n", x, y, attributes, xml);
  }

  void Box(double x, int y, double width, int height, const char* fill,
           const std::string& tooltip = "") {
    svg_ += fmt::format(R"(<rect x="{:.1f}" y="{}" width="{:.1f}" height="{}" fill="{}")", x, y,
                        width, height, fill);
    svg_ += tooltip.empty() ? "/>\n" : "><title>" + tooltip + "</title></rect>\n";
  }

  void DrawAxis(int bottom) {
    constexpr int kMaxTicks = 10;
    if (span_ < 1e-6) return;
    double tick = std::pow(10, std::floor(std::log10(span_ / kMaxTicks)));
    for (const double factor : {2.0, 2.5, 2.0}) {
      if (span_ / tick > kMaxTicks) tick *= factor;
    }
    if (!caption_.is_time) tick = std::max(tick, 1.0);
    for (int i = 0; i <= kMaxTicks && i * tick <= span_; ++i) {
      const double x = kPlotLeft + i * tick / span_ * kPlotWidth;
      Box(x, kPlotTop - 3, 1, bottom - kPlotTop + 6, "#e4e8ec");
      Text(x, bottom + 17, R"( text-anchor="middle" fill="#59636e")",
           caption_.is_time && i > 0 ? TimeText(i * tick) : fmt::format("{:.0f}", i * tick));
    }
  }

  void DrawLane(Lane& lane, int y) {
    Text(kPlotLeft - 8, y + 14, R"( text-anchor="end")", XmlText(trace::Printable(lane.label), 24));
    std::ranges::sort(lane.bars, {},
                      [](const Bar& bar) { return std::pair(bar.start, bar.index); });
    std::array<std::bitset<kPlotWidth>, kPaints> columns;
    std::array<int, kPaints> marked = {};  // Up to which column.
    std::vector<const Bar*> wide;
    double reached = 0;
    for (const Bar& bar : lane.bars) {
      const double left = Pixel(bar.start);
      const double right = Pixel(bar.end);
      if (right - std::max(left, reached) >= kThinBar) {
        wide.push_back(&bar);
        reached = right;
        continue;
      }
      int& column = marked[bar.paint];
      column = std::max(column, std::min(static_cast<int>(left), kPlotWidth - 1));
      for (; column <= right && column < kPlotWidth; ++column) columns[bar.paint].set(column);
    }
    for (const Bar* bar : wide) DrawBar(*bar, y);
    for (int paint = 0; paint < kPaints; ++paint) {
      for (int left = 0, right = 0; left < kPlotWidth; left = ++right) {
        while (right < kPlotWidth && columns[paint][right]) ++right;
        if (right > left) Box(kPlotLeft + left, y, right - left, kBarHeight, kFills[paint]);
      }
    }
  }

  void DrawBar(const Bar& bar, int y) {
    const double x = kPlotLeft + Pixel(bar.start);
    const double width = Pixel(bar.end) - Pixel(bar.start) - 0.6;  // The gap parts neighbours.
    Box(x, y, width, kBarHeight, kFills[bar.paint],
        fmt::format("{} {}: {}", bar.index + 1, XmlText(bar.name, 48),
                    Amount(bar.end - bar.start)));
    // The arguments of a kernel's name have namespaces of their own.
    const size_t colon = bar.name.rfind("::", bar.name.find_first_of("<("));
    const std::string_view name = bar.name.substr(colon == bar.name.npos ? 0 : colon + 2);
    const auto room = static_cast<size_t>(std::max(width - 4, 0.0) / kLetterWidth);
    // Escapes lengthen a name, and wide letters outgrow the estimate, so the bar also clips its
    // label.
    const std::string label = trace::Printable(name.substr(0, 4 * room + 1));
    if (room < label.size() && room < 8) return;
    svg_ += fmt::format(R"(<svg x="{:.1f}" y="{}" width="{:.1f}" height="{}">)", x, y, width,
                        kBarHeight);
    Text(3, 14, R"( font-size="11" pointer-events="none")",
         XmlText(label, room >= label.size() ? room : room - 3));
    svg_ += "</svg>\n";
  }

  void DrawLegend(int y) {
    double x = kPlotLeft;
    for (int paint = 0; paint < kPaints; ++paint) {
      if (!used_[paint]) continue;
      Box(x, y, 12, 12, kFills[paint]);
      Text(x + 17, y + 10, "", kMeanings[paint]);
      x += 36 + kLetterWidth * static_cast<double>(std::string_view(kMeanings[paint]).size());
    }
  }

  std::vector<Lane> lanes_;
  const Caption& caption_;
  double first_ = std::numeric_limits<double>::max();
  double span_ = 0;
  std::bitset<kPaints> used_;
  std::string svg_;
};

absl::Status WritePicture(std::vector<Lane> lanes, const Caption& caption,
                          const std::string& path) {
  trace::Output output(path);
  output.Write(Picture(std::move(lanes), caption).Draw());
  return output.Close();
}

}  // namespace

absl::Status WriteSvg(std::span<const trace::RankTimeline> ranks, const Caption& caption,
                      const std::string& path) {
  return WritePicture(LanesOf(ranks), caption, path);
}

absl::Status WriteSvg(std::span<const trace::ProfileTimeline> ranks, const Caption& caption,
                      const std::string& path) {
  return WritePicture(LanesOf(ranks), caption, path);
}

}  // namespace eagervm::replay
