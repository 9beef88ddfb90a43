#include "tally/analysis/report/page_json.h"

namespace tally::detail {
namespace {

template <class T>
void put_optional(nlohmann::json& json, const char* key, const std::optional<T>& value) {
  if (value) json[key] = *value;
}

template <class T>
void get_optional(const nlohmann::json& json, const char* key, std::optional<T>& value) {
  if (json.contains(key)) value = json.at(key).get<T>();
}

}  // namespace

NLOHMANN_JSON_SERIALIZE_ENUM(PageRun::Tone,
                             {{PageRun::Tone::neutral, ""}, {PageRun::Tone::good, "good"}, {PageRun::Tone::bad, "bad"}})
NLOHMANN_JSON_SERIALIZE_ENUM(PageRun::Counter, {{PageRun::Counter::none, ""},
                                                {PageRun::Counter::nodes, "nodes"},
                                                {PageRun::Counter::objects, "objects"},
                                                {PageRun::Counter::heap, "heap"}})
NLOHMANN_JSON_SERIALIZE_ENUM(VertexKind, {{VertexKind::user, "user"},
                                          {VertexKind::tensor, "tensor"},
                                          {VertexKind::storage, "storage"},
                                          {VertexKind::node, "node"},
                                          {VertexKind::leaf, "leaf"},
                                          {VertexKind::hook, "hook"}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PageExcerpt, first, marked, lines)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PagePeak, title, rows, kinds, course, modules, asked)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PageFailure, at, bytes, reserved, limit)

// There are thousands of objects and references, so each is an array of its fields.
void to_json(nlohmann::json& json, const PageGraph::Object& object) {
  json = {object.kind, object.label, object.bytes, object.first, object.last};
}

void from_json(const nlohmann::json& json, PageGraph::Object& object) {
  object = {json.at(0), json.at(1), json.at(2), json.at(3), json.at(4)};
}

void to_json(nlohmann::json& json, const PageGraph::Reference& link) {
  json = {link.from, link.to, link.first, link.last};
  if (!link.place.empty()) json.push_back(link.place);
}

void from_json(const nlohmann::json& json, PageGraph::Reference& link) {
  link = {json.at(0), json.at(1), json.at(2), json.at(3)};
  if (json.size() > 4) json.back().get_to(link.place);
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PageGraph, steps, labels, objects, links)

// Maps are most of a page's size, so a row has no keys: [device, segments, [size, live, size, live, ...]].
void to_json(nlohmann::json& json, const MapRow& row) {
  std::vector<std::int64_t> numbers;
  for (const MapRow::Piece& piece : row.pieces) numbers.insert(numbers.end(), {piece.size, piece.live});
  json = {row.device, row.segments, numbers};
}

void from_json(const nlohmann::json& json, MapRow& row) {
  row = {json.at(0).get<std::string>(), json.at(1).get<std::int64_t>()};
  const auto numbers = json.at(2).get<std::vector<std::int64_t>>();
  for (std::size_t i = 0; i + 1 < numbers.size(); i += 2) row.pieces.push_back({numbers[i], numbers[i + 1]});
}

void to_json(nlohmann::json& json, const PageFrame& frame) {
  json = {{"at", frame.at}, {"parts", frame.parts}, {"reserved", frame.reserved}, {"peak", frame.peak}};
  put_optional(json, "nodes", frame.nodes);
  put_optional(json, "objects", frame.objects);
  put_optional(json, "heap", frame.heap);
}

void from_json(const nlohmann::json& json, PageFrame& frame) {
  json.at("at").get_to(frame.at);
  json.at("parts").get_to(frame.parts);
  json.at("reserved").get_to(frame.reserved);
  json.at("peak").get_to(frame.peak);
  get_optional(json, "nodes", frame.nodes);
  get_optional(json, "objects", frame.objects);
  get_optional(json, "heap", frame.heap);
}

void to_json(nlohmann::json& json, const PageFinding& finding) {
  json = {{"cause", finding.cause}, {"meaning", finding.meaning}, {"place", finding.place}, {"lines", finding.lines},
          {"path", finding.path},   {"fix", finding.fix},         {"frees", finding.frees}, {"holder", finding.holder}};
  put_optional(json, "excerpt", finding.excerpt);
}

void from_json(const nlohmann::json& json, PageFinding& finding) {
  json.at("cause").get_to(finding.cause);
  json.at("meaning").get_to(finding.meaning);
  json.at("place").get_to(finding.place);
  json.at("lines").get_to(finding.lines);
  json.at("path").get_to(finding.path);
  json.at("fix").get_to(finding.fix);
  json.at("frees").get_to(finding.frees);
  json.at("holder").get_to(finding.holder);
  get_optional(json, "excerpt", finding.excerpt);
}

void to_json(nlohmann::json& json, const PageRun& run) {
  json = {{"label", run.label},       {"verdict", run.verdict}, {"tone", run.tone},     {"growth", run.growth},
          {"unit", run.unit},         {"kinds", run.kinds},     {"rising", run.rising}, {"frames", run.frames},
          {"findings", run.findings}, {"notes", run.notes},     {"graph", run.graph}};
  put_optional(json, "failure", run.failure);
  put_optional(json, "peak", run.peak);
  nlohmann::json& maps = json["maps"] = nlohmann::json::array();
  for (std::size_t i = 0; i < run.frames.size(); ++i) {
    if (i == 0 || run.frames[i].map != run.frames[i - 1].map) maps.push_back(run.frames[i].map);
    json["frames"][i]["map"] = maps.size() - 1;
  }
}

void from_json(const nlohmann::json& json, PageRun& run) {
  json.at("label").get_to(run.label);
  json.at("verdict").get_to(run.verdict);
  json.at("tone").get_to(run.tone);
  json.at("growth").get_to(run.growth);
  json.at("unit").get_to(run.unit);
  json.at("kinds").get_to(run.kinds);
  json.at("rising").get_to(run.rising);
  json.at("frames").get_to(run.frames);
  json.at("findings").get_to(run.findings);
  json.at("notes").get_to(run.notes);
  json.at("graph").get_to(run.graph);
  get_optional(json, "failure", run.failure);
  get_optional(json, "peak", run.peak);
  for (std::size_t i = 0; i < run.frames.size(); ++i) {
    json.at("maps").at(json.at("frames").at(i).at("map").get<std::size_t>()).get_to(run.frames[i].map);
  }
}

}  // namespace tally::detail
