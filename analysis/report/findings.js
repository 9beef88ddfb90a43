// The holder of the memory, and the lesson.

const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

// Boxes joined by arrows. The arrow at fault is the first or, in a cycle, the one that leads back.
function pathDiagram({ cause, place, lines, path }) {
  const box = (text) => html("li", { class: "box" }, text);
  const edge = () => html("li", { class: "edge", "aria-hidden": true });
  const store = `${place} ${lines[0] ?? "an unknown line"}`;
  const chain = path.map((text, i) => [i > 0 && edge(), box(text)]);
  if (cause === "cycle") {
    return html("div", {}, html("ol", { class: "path ring" }, chain), html("p", { class: "bad small" }, `↺ ${store}`));
  }
  const holder = { "lost-reference": "nobody: a raw pointer", foreign: "your program" }[cause] ?? "your variable or container";
  return html("ol", { class: "path" },
    html("li", { class: "box outside" }, holder),
    html("li", { class: "edge guilty" }, store),
    path.length > 0 ? chain : box("heap memory that the ledger does not own"));
}

function excerpt({ first, marked, lines }, name) {
  const numbered = lines.map((line, i) => `${first + i === marked ? "▶" : " "}${String(first + i).padStart(4)}  ${line}`);
  return listing(numbered, lines.map((_, i) => (first + i === marked ? "wrong" : "")), `source around ${name}`);
}

function findingView(finding) {
  const [line, ...callers] = finding.lines;
  return [
    html("h3", {}, html("span", { class: "bad" }, finding.cause), `: ${finding.meaning}`),
    html("div", { class: "finding" },
      pathDiagram(finding),
      html("div", {},
        line && html("p", { class: "small faint" }, [line, ...callers].join(", called from ")),
        finding.excerpt && excerpt(finding.excerpt, line),
        finding.fix && html("p", {}, html("b", {}, "Fix. "), sentence(finding.fix).replace(/^(\w+\()/, (call) => call.toLowerCase())),
        finding.frees && html("p", { class: "small faint" }, `That frees ${finding.frees}.`))),
  ];
}

// The little Markdown that the lessons use: `code`, **bold** and [links](https://...).
function inline(text) {
  return text.split(/(`[^`]+`|\*\*[^*]+\*\*|\[[^\]]+\]\(https:[^)]+\))/).map((part, i) => {
    if (i % 2 === 0) return part;
    if (part[0] === "`") return html("code", {}, part.slice(1, -1));
    if (part[0] === "*") return html("b", {}, part.slice(2, -2));
    const [words, address] = part.slice(1, -1).split("](");
    return html("a", { href: address }, words);
  });
}

function lessonView({ name, text }, own) {
  const [prose, diff] = text.split(/```(?:diff\n)?/);
  const lines = diff.trimEnd().split("\n");
  const paragraphs = prose.trim().split("\n\n").slice(own ? 1 : 0);
  return html("div", { class: "columns" },
    html("div", {},
      html("h3", {}, own ? "The lesson" : `A lesson that looks alike: ${name}`),
      paragraphs.map((paragraph) => html("p", {}, inline(paragraph)))),
    html("div", {},
      html("h3", {}, "The same in PyTorch"),
      listing(lines, lines.map((line) => ({ "-": "wrong", "+": "right" })[line[0]] ?? ""), "the mistake and its fix in PyTorch")));
}
