// The analysis on data written by hand. This binary links no tensor, kernel or Eigen.
#include "tally/analysis/growth/judge.h"
#include "tally/analysis/holder/diagnose.h"
#include "tally/analysis/report/report.h"
#include "tally/catch.h"

using namespace tally;
using namespace tally::detail;

namespace {

constexpr std::int64_t last_step = 20;
constexpr HolderKey total_key = 1;

// `self.total += loss`: one tensor, and behind it a node for each step.
Evidence summed_loss() {
  std::vector<Vertex> vertices = {{.kind = VertexKind::tensor, .label = 0, .born = last_step, .host_bytes = 80}};
  std::vector<Link> links = {{.to = 0, .holder = total_key}};
  std::vector<Evidence::Carry> carries;
  for (VertexId id = 1; id <= last_step; ++id) {
    vertices.push_back(
        {.kind = VertexKind::node, .label = 1, .born = last_step + 1 - id, .host_bytes = 100, .family = 0});
    links.push_back({.from = id - 1, .to = id});
    if (id > 1) carries.push_back({total_key, id});
  }
  Evidence evidence = {
      .graph = {vertices, links, {"Tensor f32[]", "AddBackward0"}}, .carries = carries, .steps = last_step};
  evidence.sources.add(total_key, {{"train.py", 28, "self.total += loss"}}, "Meter.total");
  return evidence;
}

}  // namespace

TEST_CASE("a graph written by hand gives a finding and a page") {
  Series series;
  for (std::int64_t step = 1; step <= last_step; ++step) {
    const Survivor node = {.id = static_cast<std::uint64_t>(step), .kind = FamilyKind::node, .site = total_key};
    series.census.step({&node, step > survivor_age ? 1U : 0U}, {});
    series.totals.add({.graph_nodes = step, .objects = step + 1});
  }
  const Judgement judgement = judge(series, {});
  Evidence evidence = summed_loss();
  evidence.suspicions = judgement.families;
  const std::vector<Diagnosis> found = diagnose_objects(evidence);
  REQUIRE(found.size() == 1);
  const Finding& finding = found[0].finding;
  CHECK(finding.cause == Cause::history);
  CHECK(found[0].fix == Fix::detach_total);
  CHECK(finding.lines.at(0).line == 28);
  CHECK(finding.host_bytes == 100 * last_step);

  const GrowthReport report = make_report(judgement, {.findings = {finding}});
  CHECK(report.growth_per_step() == "1 graph node");
  const std::string page = report.to_html();
  CHECK(page.find("GROWS: history") != std::string::npos);
  CHECK(page.find("train.py:28") != std::string::npos);
}
