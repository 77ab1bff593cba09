// One QP over time: its throughput, the depth of its send queue, and its latency.

/** @param {Qp} qp */
const qpName = (qp) => (data.processes.total > 1 ? `${processOf(qp.process).name} ${qp.name}` : qp.name);

/** @param {Qp} qp */
const qpLink = (qp) =>
  viewLink(qpName(qp), { qp: data.qps.items.indexOf(qp) }, () => part("qp").scrollIntoView({ block: "nearest" }));

/** @param {Qp} qp */
function qpNote({ has_charts, rates, queue }) {
  if (!has_charts) return 'The page has no room for this QP\'s charts. "rdmatrace report" on its own trace has them.';
  if (!rates && !queue) return "No traffic of this QP was seen.";
  return queue
    ? "Throughput covers the whole run, in steps of a tenth of a second at best. Depth and latency cover the records " +
        "that were kept. A send counts as outstanding until its completion, or a later one, was polled."
    : "Depth and latency are left out: no send of it is recorded, or its process has many busier QPs.";
}

function drawQp() {
  const qp = data.qps.items[viewNumber("qp") ?? -1];
  part("qp").hidden = !qp;
  if (!qp) return;
  const { rates = null, queue = null } = qp;
  part("qp-name").textContent = `${qpName(qp)} \u00b7 ${qp.type}${qp.peer && ` to ${qp.peer}`}`;
  const calls = { process: qp.process, q: qp.name, failed: null, row: null, call: null };
  part("qp-links").replaceChildren(
    viewLink("Its calls", calls, () => part("calls").scrollIntoView()),
    viewLink("Close", { qp: null }),
  );
  drawRates("qp-rates", rates);
  drawOverTime("qp-depth", queue, "outstanding sends", countText, [
    { label: "most", tone: "send", values: queue?.depth ?? [] },
  ]);
  drawOverTime("qp-latency", queue, "post to poll", durationText, [
    { label: "mean", tone: "completion", values: queue?.mean ?? [] },
    { label: "longest", tone: "warning", values: queue?.longest ?? [] },
  ]);
  part("qp-note").textContent = qpNote(qp);
}

function showQp() {
  watch(["qp"], drawQp);
  if (viewText("qp") && !viewText("call")) addEventListener("load", () => part("qp").scrollIntoView());
}
