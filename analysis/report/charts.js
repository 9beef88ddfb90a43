// Memory and the counters over time, as views of the stage. All is placed in percent, so a chart fills any box.

const live = (frame) => sum(frame.parts);
const frameAt = (run, at) => run.frames.findLast((frame) => frame.at <= at) ?? run.frames[0];
const highest = (runs, value) => Math.max(...runs.flatMap((run) => run.frames.map((frame) => value(frame, run) ?? 0)));
const kindColour = (kind) => `kind${kind % 7}`;

// An axis from 0 whose top halves into round numbers. All that is written on it has one unit.
function axis(value, ofBytes) {
  const least = Math.max(value, 2);
  const size = ofBytes ? byteUnit(least).size : 1;
  const power = 10 ** Math.floor(Math.log10(least / size));
  const top = [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10].map((digit) => digit * power * size).find((each) => each >= least);
  return { top, format: ofBytes ? (each) => bytes(each, byteUnit(top)) : count };
}

// `shapes(points)` gives the curves, where `points(value)` lays a value of each frame out as an SVG point list.
// `marks(x, y)` gives what must not be stretched with them, such as text.
function chart({ run, at, time, scale, label, shapes, marks }) {
  const across = (when) => when / Math.max(time.last, 1);
  const down = (value) => 1 - value / scale.top;
  const x = (when) => percent(across(when));
  const y = (value) => percent(down(value));
  const points = (value) =>
    run.frames.filter((frame) => value(frame) !== undefined).map((frame) => `${across(frame.at)},${down(value(frame))}`);
  const element = svg("svg", { role: "img", "aria-label": label },
    [0, scale.top / 2, scale.top].map((value) => [
      svg("line", { class: "grid", x2: "100%", y1: y(value), y2: y(value) }),
      svg("text", { class: "tick", y: y(value), dx: "-0.5em", dy: "0.35em", "text-anchor": "end" }, scale.format(value)),
    ]),
    svg("text", { y: "100%", dy: "1.2em" }, "0"),
    svg("text", { x: "100%", y: "100%", dy: "1.2em", "text-anchor": "end" }, `${run.unit} ${count(time.last)}`),
    svg("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none", overflow: "visible" }, shapes(points)),
    at < time.last && svg("line", { class: "cursor", x1: x(at), x2: x(at), y2: "100%" }),
    marks?.(x, y));
  element.addEventListener("click", (event) => {
    const box = element.getBoundingClientRect();
    time.seek(((event.clientX - box.left) / box.width) * time.last);
  });
  return html("div", { class: "plot" }, element);
}

function stackedAreas(kinds, points) {
  const below = (kind) => (frame) => sum(frame.parts.slice(0, kind));
  return kinds.map((name, kind) =>
    svg("polygon", {
      points: [...points(below(kind + 1)), ...points(below(kind)).reverse()].join(" "),
      style: `fill: var(--${kindColour(kind)})`,
    }, svg("title", {}, name)));
}

// The limit, and the request that failed, if any. It stands on what was reserved, since no free block could take it.
function limitMarks(limit, failure, time, size, x, y) {
  const isLate = failure?.at > time.last / 2;
  const label = (attributes, text) => svg("text", { class: "failure", y: y(limit), dy: "-0.35em", ...attributes }, text);
  const side = isLate ? { x: 0 } : { x: "100%", "text-anchor": "end" };
  return [
    svg("line", { class: "limit", x2: "100%", y1: y(limit), y2: y(limit) }),
    label({ ...side, ...(failure && { dy: "1.1em" }) }, `limit ${size(limit)}`),
    failure && [
      svg("line", {
        class: "request", x1: x(failure.at), x2: x(failure.at), y1: y(failure.reserved), y2: y(failure.reserved + failure.bytes),
      }),
      label({ x: x(failure.at), dx: isLate ? "-1em" : "1em", "text-anchor": isLate ? "end" : "start" },
        `a request for ${size(failure.bytes)} fails`),
    ],
  ];
}

function memoryView(runs, time) {
  // A limit is one device's, and the chart sums them all, so it is drawn only where the others add next to nothing.
  const mostReservedPerLimit = 1.02;
  const isOfOneDevice = (run) => highest([run], (frame) => frame.reserved) <= mostReservedPerLimit * run.failure.limit;
  const failures = runs.filter((run) => run.failure && isOfOneDevice(run)).map((run) => run.failure);
  const limit = failures[0]?.limit || null;

  // A small model fills a sliver of its first segment. Then the reserved line would flatten all else, and is left off.
  const mostReservedPerUsed = 3;
  const used = highest(runs, (frame) => Math.max(live(frame), frame.peak));
  const reserved = highest(runs, (frame) => frame.reserved);
  const asked = failures.map((failure) => Math.max(failure.limit, failure.reserved + failure.bytes));
  const scale = axis(Math.max(used, reserved <= mostReservedPerUsed * used ? reserved : 0, ...asked), true);
  const showsReserved = reserved > 0 && reserved <= scale.top;
  const showsPeak = runs.some((run) => run.frames.some((frame) => frame.peak > 0));

  const shapes = (run) => (points) => [
    limit && svg("polygon", {
      points: [...points((frame) => frame.reserved), ...points(live).reverse()].join(" "),
      style: "fill: var(--cached)",
    }),
    !limit && svg("polygon", {
      class: "between",
      points: [...points((frame) => frame.peak || undefined), ...points((frame) => (frame.peak ? 0 : undefined)).reverse()].join(" "),
    }),
    stackedAreas(run.kinds, points),
    svg("polyline", { class: "line peak", points: points((frame) => frame.peak || undefined).join(" ") }),
    showsReserved && svg("polyline", { class: "line reserved", points: points((frame) => frame.reserved).join(" ") }),
  ];
  // Beside a limit in GiB, thousands of MiB would be hard to compare.
  const size = (value) => (limit && value >= byteUnit(scale.top).size ? scale.format(value) : bytes(value));
  const marks = (run) => (x, y) => limit && limitMarks(limit, failures.find((each) => each === run.failure), time, size, x, y);
  return {
    key: "memory",
    name: "Tensor memory",
    legend: () => [
      runs[0].kinds.map((name, kind) => highest(runs, (frame) => frame.parts[kind]) > 0 && swatch(kindColour(kind), name)),
      limit && swatch("cached", "reserved, but not in use"),
      showsPeak && html("span", {}, html("i", { class: "dotted" }), "peak in between"),
      showsReserved && html("span", {}, html("i", { class: "dashed" }), "reserved"),
    ],
    caption: (run, frame) => [
      run.maps.flat().some(([device]) => device.startsWith("meta")) && "predicted: ",
      `live ${size(live(frame))}`, frame.peak > 0 && `, peak ${size(frame.peak)}`, reserved > 0 && `, reserved ${size(frame.reserved)}`,
    ],
    draw: (run, at) => chart({
      run, at, time, scale, shapes: shapes(run), marks: marks(run),
      label: `memory by kind: ${bytes(live(run.frames[0]))} at first, ${bytes(live(run.frames.at(-1)))} at last`,
    }),
  };
}

// What is counted beside the tensors. Only the rise of the heap means anything, so it starts from its lowest.
const counters = {
  nodes: { name: "Graph nodes", words: (value) => counted(value, "graph node"), series: () => (frame) => frame.nodes },
  objects: { name: "Objects", words: (value) => counted(value, "object"), series: () => (frame) => frame.objects },
  heap: {
    name: "Heap", ofBytes: true, words: (value) => `heap outside the ledger: ${bytes(value)} above its lowest`,
    series(run) {
      const lowest = Math.min(...run.frames.map((frame) => frame.heap ?? Infinity));
      return (frame) => (frame.heap === undefined ? undefined : frame.heap - lowest);
    },
  },
};

function counterView(key, runs, time) {
  const { name, ofBytes, words, series } = counters[key];
  if (!runs.some((run) => run.frames.some((frame) => key in frame))) return null;
  const scale = axis(highest(runs, (frame, run) => series(run)(frame)), ofBytes);
  const shapes = (run) => (points) => {
    const floor = points((frame) => (key in frame ? 0 : undefined)).reverse();
    return [
      svg("polygon", { class: "area", points: [...points(series(run)), ...floor].join(" ") }),
      svg("polyline", { class: "line counter", points: points(series(run)).join(" ") }),
    ];
  };
  return {
    key, name,
    caption: (run, frame) => (key in frame ? words(series(run)(frame)) : "not counted yet"),
    draw: (run, at) => chart({ run, at, time, scale, label: name, shapes: shapes(run) }),
  };
}

// The chart that shows the fault comes first. Tensors that vary by less than this share of their height look level.
function chartViews(runs, time) {
  const plainChange = 1 / 2;
  const tensorsChange = runs.some((run) => {
    const levels = run.frames.slice(1).map(live);
    return Math.min(...levels) < (1 - plainChange) * Math.max(...levels);
  });
  const rising = runs.map((run) => run.rising).filter(Boolean);
  const keys = tensorsChange || runs.some((run) => run.failure) ? ["memory", ...rising] : [...rising, "memory"];
  return [...new Set([...keys, "nodes"])]
    .map((key) => (key === "memory" ? memoryView(runs, time) : counterView(key, runs, time)))
    .filter(Boolean);
}
