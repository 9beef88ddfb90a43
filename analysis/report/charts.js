// Memory over time, and the allocator's map in one frame.

const live = (frame) => sum(frame.parts);

// The top of an axis that halves into round numbers, as `format` writes them.
function axisTop(value, format) {
  const unit = format === bytes ? byteUnit(value).size : 1;
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 2) / unit));
  return [1, 1.2, 1.6, 2, 3, 4, 6, 8, 10].map((digit) => digit * power * unit).find((top) => top >= Math.max(value, 2));
}

// Draws at its real width, so that labels stay readable on a phone. `shapes(points)` gives the contents, where
// `points(value)` lays a value of each frame out as an SVG point list.
function chart({ label, frames, last, top, height, format, unit, shapes, seek }) {
  const element = svg("svg", { role: "img", "aria-label": label, height });
  const cursor = svg("line", { class: "cursor", y1: 8, y2: height - 22 });
  const left = 66;
  let width = 400;
  let shown = last;
  const x = (at) => left + ((width - left - 4) * at) / Math.max(last, 1);
  const y = (value) => height - 22 - ((height - 30) * value) / top;
  const points = (value) =>
    frames.filter((frame) => value(frame) !== undefined).map((frame) => `${x(frame.at)},${y(value(frame))}`);

  element.showAt = (at) => populate(cursor, { x1: x((shown = at)), x2: x(at) }, []);
  const draw = () => {
    width = element.clientWidth || width;
    const grid = [0, top / 2, top].map((value) => [
      svg("line", { class: "grid", x1: left, x2: width, y1: y(value), y2: y(value) }),
      svg("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, format(value)),
    ]);
    element.replaceChildren();
    populate(element, {}, [
      grid,
      svg("svg", { y: 6, height: height - 6, viewBox: `0 6 ${width} ${height - 6}`, width }, shapes(points)),
      svg("text", { x: left, y: height - 5 }, "0"),
      svg("text", { x: width, y: height - 5, "text-anchor": "end" }, `${unit} ${count(last)}`),
      element.showAt(shown),
    ]);
  };
  draw();
  new ResizeObserver(draw).observe(element);
  element.addEventListener("click", (event) => seek(((event.offsetX - left) / (width - left - 4)) * last));
  return element;
}

function memoryChart(run, axes) {
  const below = (kind) => (frame) => sum(frame.parts.slice(0, kind));
  const shapes = (points) => [
    run.kinds.map((name, kind) =>
      svg("polygon", {
        points: [...points(below(kind + 1)), ...points(below(kind)).reverse()].join(" "),
        style: `fill: var(--kind${kind % 7})`,
      }, svg("title", {}, name))),
    svg("polyline", { class: "line peak", points: points((frame) => frame.peak || undefined).join(" ") }),
    svg("polyline", { class: "line reserved", points: points((frame) => frame.reserved).join(" ") }),
  ];
  const label = `${run.label} memory by kind: ${bytes(live(run.frames[0]))} at first, ${bytes(live(run.frames.at(-1)))} at last`;
  return chart({ ...axes, label, frames: run.frames, format: bytes, shapes });
}

// What is counted beside the tensors. Only the rise of the heap means anything, so it starts from its lowest.
const counters = {
  nodes: { name: "graph nodes", format: count, series: () => (frame) => frame.nodes },
  objects: { name: "counted objects", format: count, series: () => (frame) => frame.objects },
  heap: {
    name: "rise of the heap outside the ledger", format: bytes,
    series(run) {
      const lowest = Math.min(...run.frames.map((frame) => frame.heap ?? Infinity));
      return (frame) => (frame.heap === undefined ? undefined : frame.heap - lowest);
    },
  },
};

function counterChart(run, counter, axes) {
  const shapes = (points) => svg("polyline", { class: "line", points: points(counter.series(run)).join(" ") });
  return chart({ ...axes, label: `${run.label} ${counter.name}`, frames: run.frames, format: counter.format, shapes });
}

// A row is [device, segments, [size, live, size, live, ...]], where a live of -1 marks a wholly free segment.
function mapRow([device, segments, numbers]) {
  const pieces = [];
  for (let i = 0; i < numbers.length; i += 2) pieces.push(numbers.slice(i, i + 2));
  const bar = pieces.map(([size, used]) => {
    const share = (100 * used) / size;
    const paint = used < 0 ? "var(--cached)" : `linear-gradient(to top, var(--live) ${share}%, var(--split) ${share}%)`;
    const state = used < 0 ? "cached" : used === 0 ? "free, but pinned by its neighbours" : `${bytes(used)} of it in use`;
    return html("span", { style: `flex-grow: ${size}; background: ${paint}`, title: `${bytes(size)}: ${state}` });
  });
  const total = bytes(sum(pieces.map(([size]) => size)));
  const used = bytes(sum(pieces.map((piece) => Math.max(piece[1], 0))));
  return [
    html("span", { class: "faint" }, `${device} ${total}${segments > 1 ? ` in ${count(segments)} more` : ""}`),
    html("div", { class: "segment", role: "img", "aria-label": `${used} of ${total} in use` }, bar),
  ];
}

function frameView(run, at) {
  const frame = run.frames.findLast((each) => each.at <= at) ?? run.frames[0];
  const parts = run.kinds.map((name, kind) => frame.parts[kind] > 0 && `${name} ${bytes(frame.parts[kind])}`);
  const list = parts.filter(Boolean).join(", ");
  const ended = frame === run.frames.at(-1) && frame.at < at ? ` (it ended at ${count(frame.at)})` : "";
  return [
    html("p", { class: "small" },
      html("b", {}, `${run.label && `${run.label}: `}live ${bytes(live(frame))}, reserved ${bytes(frame.reserved)}${ended}`),
      html("span", { class: "faint" }, list && ` · ${list}`)),
    html("div", { class: "map" }, run.maps[frame.map].map(mapRow)),
  ];
}
