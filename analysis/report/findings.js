// The holder of the memory, its line and the fix.

const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

// Boxes joined by arrows. The arrow at fault is the first or, in a cycle, the one that leads back.
function pathDiagram({ cause, place, lines, path, holder }) {
  const box = (text) => html("li", { class: "box" }, text);
  const edge = () => html("li", { class: "edge", "aria-hidden": true });
  const store = `${place} ${lines[0] ?? "an unknown line"}`;
  const chain = path.map((text, i) => [i > 0 && edge(), box(text)]);
  if (cause === "cycle") {
    return html("div", {}, html("ol", { class: "path ring" }, chain), html("p", { class: "bad small" }, `↺ ${store}`));
  }
  const start = { "lost-reference": "nobody: a raw pointer", foreign: "your program" }[cause] ?? (holder || "your variable or container");
  return html("ol", { class: "path" },
    html("li", { class: "box outside" }, start),
    html("li", { class: "edge guilty" }, store),
    path.length > 0 ? chain : box("heap memory that the ledger does not own"));
}

// The lines within `reach` of the marked one, without the indent that they share.
function excerpt({ first, marked, lines }, name, reach) {
  const near = lines.map((text, i) => ({ number: first + i, text })).filter(({ number }) => Math.abs(number - marked) <= reach);
  const indent = Math.min(...near.filter(({ text }) => text.trim()).map(({ text }) => text.search(/\S/)));
  const numbered = near.map(({ number, text }) => [html("i", {}, number), codeLine(text.slice(indent))]);
  return listing(numbered, near.map(({ number }) => (number === marked ? "wrong" : "context")), `source around ${name}`);
}

// On a scenario's screen, `lessonFix` leads, since it is what the fixed run does, and the excerpt is short.
function findingView(finding, lessonFix) {
  const linesAround = lessonFix ? 2 : Infinity;
  const [line] = finding.lines;
  const advice = /^\w+\(/.test(finding.fix) ? finding.fix : sentence(finding.fix);  // a function keeps its small letter
  const frees = finding.frees && `That frees ${finding.frees}.`;
  return html("div", { class: "finding" },
    html("h2", {}, html("span", { class: "bad" }, finding.cause), `: ${finding.meaning}`),
    pathDiagram(finding),
    html("div", {},
      line && html("p", { class: "place faint" }, finding.lines.join(", called from ")),
      finding.excerpt && excerpt(finding.excerpt, line, linesAround),
      html("p", { class: "fix" }, lessonFix || (advice && [html("b", {}, "Fix. "), advice])),
      html("p", { class: "frees faint" }, frees)));
}
