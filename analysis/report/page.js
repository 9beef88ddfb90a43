// The table of verdicts, and a section for each scenario. page.h describes the data.

const verdict = (run) => html("span", { class: run.tone }, run.verdict);

function verdictTable(sections) {
  const labels = [...new Set(sections.flatMap((section) => section.runs.map((run) => run.label)))];
  const cell = (run) =>
    html("td", {}, run && [verdict(run), run.growth && html("span", { class: "faint" }, ` +${run.growth} a step`)]);
  return html("table", {},
    html("thead", {}, html("tr", {}, ["", ...labels].map((label, i) => html("th", { scope: "col" }, label || (i ? "verdict" : "run"))))),
    html("tbody", {}, sections.map((section, i) =>
      html("tr", {},
        html("th", { scope: "row" }, html("a", { href: `#${anchor(section, i)}` }, section.name)),
        labels.map((label) => cell(section.runs.find((run) => run.label === label)))))));
}

const anchor = (section, i) => (section.lesson?.name === section.name ? section.name : `run-${i}`);

// The charts and maps of a section's runs: on shared axes, and moved by one slider.
function timeline(section) {
  const runs = section.runs.filter((run) => run.frames.length > 0);
  if (runs.length === 0) return [];
  const highest = (value) => Math.max(...runs.flatMap((run) => run.frames.map((frame) => value(frame, run) ?? 0)));
  const positions = [...new Set(runs.flatMap((run) => run.frames.map((frame) => frame.at)))].sort((a, b) => a - b);
  const unit = runs[0].unit;

  const slider = html("input", { type: "range", min: 0, max: positions.length - 1, value: positions.length - 1 });
  const readout = html("output");
  const frameViews = runs.map(() => html("div"));
  const charts = [];
  const show = () => {
    const at = positions[slider.value];
    readout.textContent = `${unit} ${count(at)}`;
    populate(slider, { "aria-label": `${section.name}: ${unit}`, "aria-valuetext": readout.textContent }, []);
    runs.forEach((run, i) => frameViews[i].replaceChildren(...frameView(run, at)));
    for (const each of charts) each.showAt(at);
  };
  const seek = (at) => {
    const distances = positions.map((position) => Math.abs(position - at));
    slider.value = distances.indexOf(Math.min(...distances));
    show();
  };
  slider.addEventListener("input", show);

  // A small model fills a sliver of its first segment. Then the reserved line would flatten all else, and is left off.
  const used = highest((frame) => Math.max(live(frame), frame.peak));
  const reserved = highest((frame) => frame.reserved);
  const top = axisTop(reserved <= 6 * used ? Math.max(reserved, used) : used, bytes);
  const axes = { last: positions.at(-1), unit, seek };
  const rising = new Set(runs.map((run) => run.rising).filter(Boolean));
  const shownCounters = runs[0].frames.some((frame) => "nodes" in frame) ? [...new Set(["nodes", ...rising])] : [];
  // The larger chart is the one in which something rises.
  const tensorsRise = runs.some(({ frames }) => live(frames.at(-1)) > 1.05 * live(frames[frames.length >> 1]));
  const enlarged = tensorsRise || rising.size === 0 ? "" : shownCounters.at(-1);
  const track = (element) => (charts.push(element), element);
  const panels = runs.map((run) =>
    html("div", {},
      html("h3", {}, run.label && `${run.label}: `, verdict(run)),
      track(memoryChart(run, { ...axes, top, height: enlarged ? 120 : 210 })),
      shownCounters.map((key) => counters[key]).map((counter) => [
        html("p", { class: "small faint" }, counter.name),
        track(counterChart(run, counter, {
          ...axes,
          height: counter === counters[enlarged] ? 180 : 90,
          top: axisTop(highest((frame, each) => counter.series(each)(frame)), counter.format),
        })),
      ])));
  show();

  const kinds = runs[0].kinds.map((name, kind) => highest((frame) => frame.parts[kind]) > 0 && swatch(`kind${kind % 7}`, name));
  return [
    html("div", { class: "legend" }, kinds,
      html("span", {}, html("i", { class: "dotted" }), "peak in between"),
      html("span", {}, html("i", { class: "dashed" }), reserved > top ? `reserved, up to ${bytes(reserved)}: above the chart` : "reserved")),
    html("div", { class: "columns" }, panels),
    html("h3", {}, "The allocator's segments"),
    html("div", { class: "slider" }, readout, slider),
    html("div", { class: "legend" }, swatch("live", "in use"), swatch("split", "free, in a segment that is in use (fragmentation)"), swatch("cached", "wholly free (cache)")),
    html("div", { class: "columns" }, frameViews),
  ];
}

function sectionView(section, i) {
  const own = section.lesson?.name === section.name;
  const notes = section.runs.filter((run) => run.notes.length > 0).map((run) =>
    html("div", {}, html("h3", {}, run.label ? `Notes on ${run.label}` : "Notes"), run.notes.map((note) => html("p", { class: "small" }, note))));
  return html("section", { id: anchor(section, i) },
    html("header", {}, html("h2", {}, section.name), html("a", { href: "#top", class: "small" }, "top")),
    own && html("p", {}, section.lesson.text.split("\n")[0]),
    timeline(section),
    section.runs.map((run) => run.findings.map(findingView)),
    html("div", { class: "columns" }, notes),
    section.lesson && lessonView(section.lesson, own));
}

const sections = JSON.parse(document.getElementById("data").textContent);
populate(document.querySelector("main"), {}, [verdictTable(sections), sections.map(sectionView)]);
if (location.hash) document.getElementById(location.hash.slice(1))?.scrollIntoView();
