// Small pieces of the page. Text only ever becomes text nodes, never markup.

const byId = id => document.getElementById(id);
const number = new Intl.NumberFormat("en").format;
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value != null) element.setAttribute(name, value);
  }
  for (const child of children.flat(2)) if (child) element.append(child);
  return element;
}

function html(tag, attributes, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

function svg(tag, attributes, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function mark(standing) {
  const attributes = {class: "mark", "data-standing": standing, role: "img", "aria-label": standing};
  return html("span", attributes, GLYPHS[standing]);
}

function kindBadge(kind) {
  return kind !== NO_DEVICE && html("span", {class: "kind", "data-kind": kind}, kind);
}
