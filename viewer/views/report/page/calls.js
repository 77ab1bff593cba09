// The table of calls. It draws one page of them at a time.

const PAGE_ROWS = 200;
const ROWS_ABOVE_CHOSEN = 6;

const search = typed("search", HTMLInputElement);
const processFilter = typed("process", HTMLSelectElement);
const onlyFailed = typed("only-failed", HTMLInputElement);

const callNumbers = new Map(data.calls.items.map((call, number) => [call, number]));
const searchable = new Map(
  data.calls.items.map((call) => {
    const completions = (call.wc ?? []).map((packed) => packed.replace(/^\d+\t/, "wr_id="));
    const texts = [processOf(call.process).host, call.name + call.text, call.full_text, ...completions, call.site];
    return [call, texts.join(" ").toLowerCase()];
  }),
);

/** The calls of the page that is drawn begin at `firstRow` of those that match `filter`. */
let drawnCalls = { filter: "", firstRow: -1, opened: "" };

/** @param {Call} call */
function gapRow(call) {
  const cell = html("td", "", `${plural(call.skipped ?? 0, "call")} of ${processOf(call.process).name} left out`);
  cell.colSpan = 4;
  return html("tr", "gap", cell);
}

/**
 * "rank 2" and "pid 7" name a process, and a decimal number a time. "qp#1" does not match qp#10.
 * @param {string} term
 * @returns {(call: Call) => boolean}
 */
function searchTest(term) {
  const [, kind, number] = term.match(/^(rank|pid)\s+(\d+)$/) ?? [];
  if (kind === "rank" || kind === "pid") return (call) => processOf(call.process)[kind] === Number(number);
  if (/^\d+\.\d+$/.test(term)) {
    const findings = data.findings.items.filter(({ time }) => time !== null && timeText(time) === term);
    const calls = findings.map(callOf);
    return (call) => (calls.length ? calls.includes(call) : timeText(call.time).startsWith(term));
  }
  const name = /^\w+#\d+$/.test(term) ? new RegExp(`${term}(?!\\d)`) : null;
  return (call) => name?.test(searchable.get(call) ?? "") ?? Boolean(searchable.get(call)?.includes(term));
}

function matchingCalls() {
  const tests = (viewText("q").toLowerCase().match(/(?:rank|pid)\s+\d+(?!\S)|\S+/g) ?? []).map(searchTest);
  const process = viewNumber("process");
  if (process !== null) tests.push((call) => call.process === process);
  if (viewText("failed")) tests.push((call) => Boolean(call.failed));
  return data.calls.items.filter((call) => tests.every((test) => test(call)));
}

/**
 * The first row of the page that has this row, with some before and after it.
 * @param {number} row
 */
const pageAround = (row) => Math.max(Math.round(row / (PAGE_ROWS / 2)) - 1, 0) * (PAGE_ROWS / 2);

/** @param {Element} row */
function isInView(row) {
  const [own, frame] = [row.getBoundingClientRect(), part("call-table").getBoundingClientRect()];
  return own.top >= Math.max(frame.top, 0) && own.bottom <= Math.min(frame.bottom, innerHeight);
}

function scrollToChosen() {
  const row = document.querySelector("#call-table .chosen");
  if (row && !isInView(row)) row.scrollIntoView({ block: "center", inline: "start" });
}

/**
 * @param {number} firstRow
 * @param {number} shown
 * @param {number} total
 */
function drawPager(firstRow, shown, total) {
  part("matches").textContent = shown
    ? `Calls ${countText(firstRow + 1)} to ${countText(firstRow + shown)} of ${countText(total)}`
    : "No call in this page matches";
  typed("earlier", HTMLButtonElement).disabled = firstRow === 0;
  typed("later", HTMLButtonElement).disabled = firstRow + PAGE_ROWS >= total;
}

function drawCalls() {
  if (search.value !== viewText("q")) search.value = viewText("q");
  processFilter.value = viewText("process");
  onlyFailed.checked = viewText("failed") !== "";
  const filter = [viewText("q"), viewText("process"), viewText("failed")].join("\n").trimEnd();
  const matches = matchingCalls();
  const opened = data.calls.items[viewNumber("call") ?? -1];
  const chosen = opened ?? (data.timeline.is_failure && !filter ? callsUpToFocus().pop() : undefined);
  const wanted = viewNumber("row") ?? pageAround(matches.indexOf(chosen));
  const firstRow = Math.max(Math.min(wanted, matches.length - 1), 0);
  const page = matches.slice(firstRow, firstRow + PAGE_ROWS);

  const frame = part("call-table");
  const [scrolled, hadFocus] = [frame.scrollTop, frame.contains(document.activeElement)];
  const shown = table(["#Seconds", "Process", "Call", "Call site"], []);
  const rows = page.map((call) => {
    const row = callRow(call, { call: call === opened ? null : callNumbers.get(call), row: firstRow });
    row.classList.toggle("chosen", call === chosen);
    if (call.skipped && !viewText("q") && !viewText("failed")) shown.tBodies[0].append(gapRow(call));
    shown.tBodies[0].append(row, ...(call === opened ? [openedRow(call)] : []));
    return row;
  });
  frame.replaceChildren(shown);
  const isSamePage = filter === drawnCalls.filter && firstRow === drawnCalls.firstRow;
  frame.scrollTop = isSamePage ? scrolled : rows[page.indexOf(chosen) - ROWS_ABOVE_CHOSEN]?.offsetTop ?? 0;
  const touched = opened ?? data.calls.items[Number(drawnCalls.opened)];
  if (hadFocus) rows[page.indexOf(touched)]?.querySelector("a")?.focus({ preventScroll: true });
  if (opened && viewText("call") !== drawnCalls.opened) scrollToChosen();
  drawnCalls = { filter, firstRow, opened: viewText("call") };
  drawPager(firstRow, page.length, matches.length);
}

function leftOutText() {
  const [kept, recorded] = [data.calls.items.length, data.recorded_calls];
  const failures = data.calls.items.filter((call) => call.failed).length;
  const unrecorded = countedCalls() - recorded;
  const around = data.timeline.is_failure ? "the failure" : "the end";
  return [
    kept === recorded
      ? `This file has all ${plural(recorded, "recorded call")}.`
      : `This file has ${countText(kept)} of ${plural(recorded, "recorded call")}: those nearest to ${around}, and ` +
        `each process's first control calls and failures. ${countText(recorded - kept)} are left out, ` +
        `${countText(data.recorded_failures - failures)} of them failures; "rdmatrace show" prints them all.`,
    unrecorded > 0 ? `${countText(unrecorded)} more, such as empty polls, were only counted.` : "",
  ].join(" ");
}

function showCalls() {
  part("left-out").textContent = leftOutText();
  processFilter.append(...[...processes.values()].sort(byRank).map((each) => new Option(each.name, String(each.id))));
  processFilter.hidden = processes.size === 1;
  const anew = { row: null, call: null };
  search.addEventListener("input", () => go({ ...anew, q: search.value }, viewText("q") !== ""));
  processFilter.addEventListener("change", () => go({ ...anew, process: processFilter.value }));
  onlyFailed.addEventListener("change", () => go({ ...anew, failed: onlyFailed.checked ? 1 : null }));
  part("earlier").addEventListener("click", () => go({ row: Math.max(drawnCalls.firstRow - PAGE_ROWS, 0) }));
  part("later").addEventListener("click", () => go({ row: drawnCalls.firstRow + PAGE_ROWS }));
  watch(["q", "process", "failed", "row", "call"], drawCalls);
}
