// What the reader has chosen lives in the address alone, so that a link, a reload and Back all show the same.

/** @typedef {"q" | "process" | "failed" | "row" | "call" | "qp" | "around" | "from" | "to" | "scale"} ViewKey */
/** @typedef {Partial<Record<ViewKey, string | number | null>>} ViewChanges */

/** @type {{keys: ViewKey[], draw: () => void, drawnFor: string}[]} */
const watchers = [];

const viewParameters = () => new URLSearchParams(location.hash.slice(1));

/** @param {ViewKey} key */
const viewText = (key) => viewParameters().get(key) ?? "";

/**
 * Null unless it is a whole number, since anyone can edit an address.
 * @param {ViewKey} key
 */
const viewNumber = (key) => (/^-?\d{1,18}$/.test(viewText(key)) ? Number(viewText(key)) : null);

/**
 * Calls `draw` whenever one of the keys changes, and when the page's width or colours do.
 * @param {ViewKey[]} keys
 * @param {() => void} draw
 */
function watch(keys, draw) {
  watchers.push({ keys, draw, drawnFor: "" });
}

function drawChanges() {
  for (const watcher of watchers) {
    const values = JSON.stringify(watcher.keys.map(viewText));
    if (values !== watcher.drawnFor) watcher.draw();
    watcher.drawnFor = values;
  }
}

function drawAll() {
  for (const watcher of watchers) watcher.draw();
}

/**
 * @param {ViewChanges} changes Null or "" removes a key.
 * @returns {string}
 */
function addressWith(changes) {
  const parameters = viewParameters();
  for (const [key, value] of Object.entries(changes)) {
    if (value === null || value === "") parameters.delete(key);
    else parameters.set(key, String(value));
  }
  return `#${parameters}`;
}

/**
 * @param {ViewChanges} changes
 * @param {boolean} [continues] It goes on with the last change, as typing does, and so is no step of its own for Back.
 */
function go(changes, continues) {
  history[continues ? "replaceState" : "pushState"](null, "", addressWith(changes));
  drawChanges();
}

/**
 * @param {Child} label
 * @param {ViewChanges} changes
 * @param {() => void} [then]
 */
function viewLink(label, changes, then) {
  const link = html("a", "", label);
  link.href = addressWith(changes);
  link.addEventListener("click", (event) => {
    event.stopPropagation();
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(changes);
    then?.();
  });
  return link;
}

/**
 * Buttons of which the one that stands for the view is pressed.
 * @param {string} id
 * @param {ViewKey[]} keys
 * @param {[string, ViewChanges][]} choices
 */
function choice(id, keys, choices) {
  for (const [label, changes] of choices) {
    const made = part(id).appendChild(button(label, () => go(changes)));
    const isChosen = () => keys.every((key) => viewText(key) === String(changes[key] ?? ""));
    watch(keys, () => made.setAttribute("aria-pressed", String(isChosen())));
  }
}

/** Paper has no way to open anything, and the drawings need its width and colours before it is laid out. */
function preparePrinting() {
  /** @type {HTMLDetailsElement[]} */
  let opened = [];
  addEventListener("beforeprint", () => {
    opened = [...document.querySelectorAll("details")].filter((each) => !each.open && each.closest("main"));
    for (const each of opened) each.open = true;
    document.documentElement.classList.add("printing");
    drawAll();
  });
  addEventListener("afterprint", () => {
    for (const each of opened) each.open = false;
    document.documentElement.classList.remove("printing");
    drawAll();
  });
}

function startDrawing() {
  for (const link of document.querySelectorAll("nav a")) {
    link.addEventListener("click", (event) => {
      event.preventDefault();
      part(link.getAttribute("href")?.slice(1) ?? "").scrollIntoView();
    });
  }
  history.scrollRestoration = "manual";
  addEventListener("hashchange", drawChanges);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawAll);
  preparePrinting();
  drawChanges();
  let width = innerWidth;
  addEventListener("resize", () => {
    if (width !== innerWidth) drawAll();
    width = innerWidth;
  });
}
