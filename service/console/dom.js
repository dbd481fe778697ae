// Builds elements. Strings only ever become text nodes, so a name from a model cannot be markup.

export function el(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

export const badge = (tone, text = tone) => el(`span.badge.${tone}`, {}, text);
export const code = (text) => el("code", {}, text);
export const quiet = (text) => text && el("p.quiet", {}, text);
export const notice = (tone, text) => text && el(`p.notice.${tone}`, { role: tone === "bad" ? "alert" : "status" }, text);
export const row = (...children) => el("div.row", {}, ...children);
export const stack = (...children) => el("div.stack", {}, ...children);

export function card(title, controls, ...children) {
  return el("section.card.stack", { ariaLabel: title }, row(el("h2", {}, title), controls), ...children);
}

export function table(headings, rows) {
  const line = (cells, tag) => el("tr", {}, cells.map((cell) => el(tag, {}, cell)));
  const body = el("tbody", {}, rows.map((cells) => line(cells, "td")));
  return el("div.scroll", {}, el("table", {}, el("thead", {}, line(headings, "th")), body));
}

/** `choices` are pairs of a value and its text. */
export function select(label, choices, onchange) {
  return el("select", { ariaLabel: label, onchange }, choices.map(([value, text]) => el("option", { value }, text)));
}

export function checkbox(text, checked) {
  const input = el("input", { type: "checkbox", checked });
  return { input, label: el("label", {}, input, ` ${text}`) };
}

/** Call `take` with a file that is dropped on `zone` or chosen through the input inside it. */
export function acceptFiles(zone, take) {
  const input = zone.querySelector("input");
  input.onchange = () => {
    const [file] = input.files;
    input.value = ""; // So that choosing the same file again counts as a change.
    if (file) take(file);
  };
  zone.ondragover = () => zone.classList.add("over");
  zone.ondragleave = () => zone.classList.remove("over");
  zone.ondrop = ({ dataTransfer }) => {
    zone.classList.remove("over");
    if (dataTransfer.files.length) take(dataTransfer.files[0]);
  };
}

export const figure = (number) => number.toLocaleString("en", { maximumSignificantDigits: 3 });
