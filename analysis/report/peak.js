// The step in which memory was highest or ran out: its course, its modules and its largest lines.

function courseChart({ course, kinds, asked }) {
  const run = { unit: "allocation", frames: course.map(([at, parts]) => ({ at, parts })) };
  const last = run.frames.at(-1);
  const top = asked ? last : run.frames.reduce((a, b) => (live(b) > live(a) ? b : a));
  const scale = axis(Math.max(highest([run], live), live(last) + asked), true);
  const isLate = top.at > last.at / 2;
  const marks = (x, y) => [
    asked > 0 && svg("line", { class: "request thin", x1: x(top.at), x2: x(top.at), y1: y(live(top)), y2: y(live(top) + asked) }),
    svg("text", { class: asked ? "top refused" : "top", x: x(top.at), y: y(live(top) + asked), dx: isLate ? "-0.5em" : "0.5em", dy: "-0.2em", "text-anchor": isLate ? "end" : "start" },
      asked ? `a request for ${bytes(asked)} fails` : `peak ${bytes(live(top))}`),
  ];
  return chart({
    run, at: last.at, time: { last: last.at, seek() {} }, scale, marks, shapes: (points) => stackedAreas(kinds, points),
    label: `memory within the step, which reaches ${bytes(live(top))}`,
  });
}

function moduleBars({ modules, kinds }) {
  const mostShown = 12;
  const widest = sum(modules[0][1]);
  const rest = modules.slice(mostShown);
  return html("div", { class: "bars" },
    modules.slice(0, mostShown).map(([name, parts]) => [
      html("span", {}, name),
      html("div", {}, parts.map((part, kind) =>
        part > 0 && html("i", { title: kinds[kind], style: `width: ${percent(part / widest)}; background: var(--${kindColour(kind)})` }))),
      html("span", {}, bytes(sum(parts))),
    ]),
    rest.length > 0 && [html("span", { class: "faint" }, `${rest.length} more`), html("div"), html("span", { class: "faint" }, bytes(sum(rest.flatMap(([, parts]) => parts))))]);
}

function peakView({ peak, label }) {
  if (!peak) return null;
  const hasCourse = peak.course.length > 1;
  return html("div", { class: "peak-view" },
    html("h2", {}, label ? `${peak.title}: ${label.toLowerCase()}` : peak.title),
    html("div", { class: "columns" },
      hasCourse && html("div", {}, html("h3", {}, "Within the step"), courseChart(peak)),
      peak.modules.length > 0 && html("div", {}, html("h3", {}, "By module"), moduleBars(peak))),
    hasCourse && html("div", { class: "legend" },
      peak.kinds.map((name, kind) => peak.course.some(([, parts]) => parts[kind] > 0) && swatch(kindColour(kind), name))),
    html("dl", {}, peak.rows.map(([name, text]) => [html("dt", {}, name), html("dd", {}, text)])));
}
