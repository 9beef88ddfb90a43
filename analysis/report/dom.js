// Making elements. Strings become text nodes and are never parsed, so names and source text need no escaping.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const sum = (values) => values.reduce((a, b) => a + b, 0);
const count = (value) => value.toLocaleString("en");

function bytes(value) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  let unit = 0;
  for (; Math.abs(value) >= 1024 && unit + 1 < units.length; ++unit) value /= 1024;
  return `${count(Math.abs(value) < 1000 ? Number(value.toPrecision(3)) : Math.round(value))} ${units[unit]}`;
}

// Lines of code that scroll sideways, by keyboard too. `marks` holds a class for each.
const listing = (lines, marks, label) =>
  html("pre", { tabindex: 0, role: "group", "aria-label": label },
    html("div", {}, lines.map((line, i) => html("span", { class: marks[i] }, line))));

const swatch = (colour, name) => html("span", {}, html("i", { style: `background: var(--${colour})` }), name);
