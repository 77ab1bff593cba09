// One call: its row in the table, and every field of it when it is opened.

const NO_FILTER = { q: null, process: null, failed: null, row: null };

/**
 * The view that shows a call among its neighbours.
 * @param {Call} call
 * @returns {ViewChanges}
 */
const viewOf = (call) => ({ ...NO_FILTER, call: data.calls.items.indexOf(call) });

/**
 * The program's own call that a finding is about, or else its last one before it.
 * @param {Finding} finding
 */
const callOf = ({ process, time }) =>
  data.calls.items.filter((call) => call.process === process && call.time <= (time ?? -1) && !call.depth).pop();

/** @param {string} packed */
function completionFields(packed) {
  const [layout, ...values] = packed.split("\t");
  return data.wc_layouts[Number(layout)].map((field, index) => ({ ...field, value: values[index] }));
}

/** @param {string} packed */
function completionLine(packed) {
  const fields = completionFields(packed).map(({ name, state, value }) => {
    const text = state === "unavailable" ? "not given by this CQ" : value || "not recorded";
    return html("span", state, html("span", "soft", `${name} `), text, state === "undefined" ? " (undefined)" : "");
  });
  return html("span", "fields", ...fields.flatMap((field) => [field, " "]));
}

/** @param {Call} call */
function openedRow(call) {
  const cell = html(
    "td",
    "",
    html(
      "dl",
      "",
      ...entry("In", [`${fullName(processOf(call.process))}, thread ${call.tid ?? processOf(call.process).pid}`]),
      ...entry("In full", call.full_text ? [html("span", "mono", call.name + call.full_text)] : []),
      ...(call.wc ?? []).flatMap((packed, index) => entry(`wc[${index}]`, [completionLine(packed)])),
    ),
  );
  cell.colSpan = 4;
  return html("tr", "opened", cell);
}

/**
 * @param {Call} call
 * @param {ViewChanges} click What a click on it changes.
 */
function callRow(call, click) {
  const text = html("td", "mono", html("b", "", call.name), call.text);
  text.style.paddingLeft = `${8 + 18 * Math.min(call.depth ?? 0, 8)}px`;
  if (call.unfinished) text.append(html("b", "", " unfinished"));
  if (call.duration) text.append(html("span", "soft", ` <${durationText(call.duration)}>`));
  if (call.harmless) text.append(html("span", "soft", " (no harm)"));
  const row = html(
    "tr",
    call.failed ? "call failure" : "call",
    html("td", "number", viewLink(timeText(call.time), click)),
    html("td", "", processOf(call.process).name, html("div", "soft", call.tid ? `tid ${call.tid}` : "")),
    text,
    html("td", "site soft", call.site ?? ""),
  );
  row.addEventListener("click", () => getSelection()?.isCollapsed && go(click));
  return row;
}
