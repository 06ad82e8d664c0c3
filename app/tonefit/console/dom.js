// DOM helpers. They never parse HTML, so user ids and file names cannot inject markup.

/**
 * Create a `tagName` element. In `properties`, `on*` keys are event handlers, `--*` keys are CSS
 * custom properties, and all other keys are attributes.
 */
export function h(tagName, properties = {}, ...children) {
  const element = document.createElement(tagName);
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("on")) {
      element.addEventListener(name.slice(2), value);
    } else if (name.startsWith("--")) {
      element.style.setProperty(name, value);
    } else if (value !== false && value != null) {
      element.setAttribute(name, value === true ? "" : value);
    }
  }
  return setChildren(element, children);
}

/** Replace the children of `element`, flattening arrays and skipping false, null and undefined. */
export function setChildren(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child !== false && child != null) element.append(child);
  }
  return element;
}

export const createButton = (label, onClick, properties) =>
  h("button", { type: "button", onclick: onClick, ...properties }, label);

export const createCard = (title, ...children) =>
  h("section", { class: "card" }, h("h2", {}, title), children);

export const createHint = (...children) => h("p", { class: "hint" }, children);

export const createRow = (...children) => h("div", { class: "row" }, children);

/** Create a table in a scrollable region. The first cell of every row is its row header. */
export function createTable(label, columnHeaders, rows) {
  const createTableRow = ([rowHeader, ...cells]) =>
    h(
      "tr",
      {},
      h("th", { scope: "row" }, rowHeader),
      cells.map((cell) => h("td", {}, cell)),
    );
  const headerCells = columnHeaders.map((header) => h("th", { scope: "col" }, header));
  const head = h("thead", {}, h("tr", {}, headerCells));
  const body = h("tbody", {}, rows.map(createTableRow));
  return h(
    "div",
    { class: "table-container", role: "region", "aria-label": label, tabindex: 0 },
    h("table", {}, head, body),
  );
}

/** Load `blob` into `player`, revoking the previous object URL to free its memory. */
export function setAudioSource(player, blob) {
  URL.revokeObjectURL(player.src);
  player.src = URL.createObjectURL(blob);
}

/** Call before hiding or emptying `element`, or focus inside it would reset to the body. */
export function moveFocusToView(element) {
  if (element.contains(document.activeElement)) {
    element.closest(".view").focus({ preventScroll: true });
  }
}
