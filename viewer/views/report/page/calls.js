// The table of calls. It draws one page of them at a time.

const PAGE_ROWS = 200;
const ROWS_ABOVE_CHOSEN = 6;

const search = typed("search", HTMLInputElement);
const processFilter = typed("process", HTMLSelectElement);
const onlyFailed = typed("only-failed", HTMLInputElement);

const searchable = data.calls.items.map((call) => ({
  call,
  text: [timeText(call.time), processOf(call.process).name, call.name + call.text, call.site].join(" ").toLowerCase(),
}));

let matches = data.calls.items;
let firstRow = 0;

/** @param {Call} call */
function callRow(call) {
  const text = html("td", "mono", html("b", "", call.name), call.text);
  text.style.paddingLeft = `${8 + 18 * Math.min(call.depth ?? 0, 8)}px`;
  if (call.unfinished) text.append(html("b", "", " unfinished"));
  if (call.duration) text.append(html("span", "soft", ` <${durationText(call.duration)}>`));
  return html(
    "tr",
    call.failed ? "call failure" : "call",
    html("td", "number soft", timeText(call.time)),
    html("td", "", processOf(call.process).name, html("div", "soft", call.tid ? `tid ${call.tid}` : "")),
    text,
    html("td", "site soft", call.site ?? ""),
  );
}

/** @param {Call} call */
function gapRow(call) {
  const cell = html("td", "", `${plural(call.skipped ?? 0, "call")} of ${processOf(call.process).name} left out`);
  cell.colSpan = 4;
  return html("tr", "gap", cell);
}

/**
 * @param {number} first
 * @param {Call} [chosen]
 */
function drawCalls(first, chosen) {
  firstRow = Math.max(Math.min(first, matches.length - 1), 0);
  const page = matches.slice(firstRow, firstRow + PAGE_ROWS);
  const rows = page.map(callRow);
  const showsGaps = !search.value && !onlyFailed.checked;
  const shown = table(["#Seconds", "Process", "Call", "Call site"], []);
  page.forEach((call, i) => shown.tBodies[0].append(...(call.skipped && showsGaps ? [gapRow(call)] : []), rows[i]));
  part("call-table").replaceChildren(shown);
  const index = chosen ? page.indexOf(chosen) : -1;
  rows[index]?.classList.add("chosen");
  part("call-table").scrollTop = index > ROWS_ABOVE_CHOSEN ? rows[index - ROWS_ABOVE_CHOSEN].offsetTop : 0;
  part("matches").textContent = page.length
    ? `${countText(firstRow + 1)} to ${countText(firstRow + page.length)} of ${countText(matches.length)}`
    : "No call in this page matches";
  typed("earlier", HTMLButtonElement).disabled = firstRow === 0;
  typed("later", HTMLButtonElement).disabled = firstRow + PAGE_ROWS >= matches.length;
}

function filterCalls() {
  const words = search.value.toLowerCase().split(/\s+/);
  matches = searchable
    .filter(({ call }) => processFilter.value === "" || processFilter.value === String(call.process))
    .filter(({ call }) => !onlyFailed.checked || call.failed)
    .filter(({ text }) => words.every((word) => text.includes(word)))
    .map(({ call }) => call);
  drawCalls(0);
}

/** @param {Call} call */
function turnTo(call) {
  const index = matches.indexOf(call);
  drawCalls(index - (index % PAGE_ROWS) - (index % PAGE_ROWS < ROWS_ABOVE_CHOSEN ? PAGE_ROWS / 2 : 0), call);
}

/** @param {Call} call */
function revealCall(call) {
  search.value = processFilter.value = "";
  onlyFailed.checked = false;
  matches = data.calls.items;
  turnTo(call);
  part("calls").scrollIntoView();
}

function leftOutText() {
  const [kept, recorded] = [data.calls.items.length, data.recorded_calls];
  const failures = data.calls.items.filter((call) => call.failed).length;
  const around = data.timeline.is_failure ? "the failure" : "the end";
  return [
    kept === recorded
      ? `All ${plural(recorded, "recorded call")} are here.`
      : `${countText(kept)} of ${plural(recorded, "recorded call")} are here: those nearest to ${around}, and each ` +
        `process's first control calls and failures. ${countText(recorded - kept)} are left out, ` +
        `${countText(data.recorded_failures - failures)} of them failures; "rdmatrace show" prints them all.`,
    countedCalls() > recorded ? "Empty polls and overwritten calls are counted but have no record." : "",
  ].join(" ");
}

function showCalls() {
  part("left-out").textContent = leftOutText();
  processFilter.append(...[...processes.values()].sort(byRank).map((each) => new Option(each.name, String(each.id))));
  processFilter.hidden = processes.size === 1;
  search.addEventListener("input", filterCalls);
  for (const control of [processFilter, onlyFailed]) control.addEventListener("change", filterCalls);
  part("earlier").addEventListener("click", () => drawCalls(firstRow - PAGE_ROWS));
  part("later").addEventListener("click", () => drawCalls(firstRow + PAGE_ROWS));

  const led = callsUpToFocus();
  if (data.timeline.is_failure && led.length) turnTo(led[led.length - 1]);
  else drawCalls(0);
}
