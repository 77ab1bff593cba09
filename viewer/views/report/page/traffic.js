// The job's throughput, who sent how much to whom, and histograms of latency and size.

const OPCODE_COLOURS = ["#2f6fde", "#14917e", "#e08a1e", "#d1549a", "#5aa9e6", "#7a8b2f", "#687588"];
const RECEIVE_COLOUR = "#8b5cd6";
const LEAST_BINS = 9;

/** @param {number} value */
const roughly = (value) => Number(value.toPrecision(2));

/** @param {Opcode} opcode */
const colourOf = (opcode) =>
  opcode.name === "RECV" ? RECEIVE_COLOUR : OPCODE_COLOURS[data.opcodes.items.indexOf(opcode) % OPCODE_COLOURS.length];

/**
 * @param {"latency" | "bytes"} measure
 * @param {(value: number) => string} format
 * @param {"linear" | "logarithmic"} scale
 */
function drawHistogram(measure, format, scale) {
  const opcodes = data.opcodes.items;
  const used = opcodes.flatMap((opcode) => opcode[measure].bins.map(([bin]) => bin));
  if (!used.length) return drawChart(measure, null);
  const [least, most] = [Math.min(...used), Math.max(...used)];
  const padding = Math.max(Math.ceil((LEAST_BINS - (most - least + 1)) / 2), 0);
  const first = Math.min(least, Math.max(least - padding, 0));
  const bins = Array.from({ length: most + padding - first + 1 }, (_, i) => first + i);
  const datasets = opcodes.map((opcode) => {
    const counts = new Map(opcode[measure].bins);
    const heights = bins.map((bin) => counts.get(bin) ?? null);
    const backgroundColor = colourOf(opcode);
    return { label: opcode.name, data: heights, backgroundColor, categoryPercentage: 0.95, skipNull: true };
  });
  const { base, steps } = opcodes[0][measure];
  const labels = bins.map((bin) => format(bin < 0 ? 0 : steps === 1 ? base ** bin : roughly(base ** (bin / steps))));
  // Of ten steps to a decade, these three come to 1, 2 and 5.
  const labelled = bins.length > 30 ? [0] : [0, 3, 7];
  /** @param {number} index */
  const callback = (index) => (labelled.includes(bins[index] % steps) ? labels[index] : null);
  const title = measure === "bytes" ? "size" : "latency";
  const across = axis(title, { callback, autoSkip: steps === 1, autoSkipPadding: 16 });
  const [stacked, min] = scale === "linear" ? [true, 0] : [false, 0.5];
  drawChart(measure, {
    type: "bar",
    data: { labels, datasets },
    options: {
      plugins: { legend: { display: false } },
      scales: {
        x: { stacked, ...across, grid: { display: false } },
        y: { type: scale, stacked, min, ...axis("requests", { maxTicksLimit: 5, precision: 0 }) },
      },
    },
  });
}

function showMatrix() {
  const { firsts, lasts, bytes } = data.matrix;
  const most = Math.max(...bytes);
  const figure = part("matrix").closest("figure");
  figure?.toggleAttribute("hidden", firsts.length < 2 || !most);
  if (figure?.hidden) return;
  const names = firsts.map((first, index) => (first === lasts[index] ? first : `${first}\u2013${lasts[index]}`));
  const labelEvery = Math.ceil(names.length / 8);
  /** @param {number} index */
  const label = (index) => html("span", "", index % labelEvery ? "" : firsts[index]);
  const rows = names.flatMap((sender, row) => {
    const cells = names.map((receiver, column) => {
      const sent = bytes[row * names.length + column];
      const cell = html("i", "", sent && names.length <= 4 ? sizeText(sent) : "");
      cell.title = `${sender} sent ${sizeText(sent)} to ${receiver}`;
      if (sent) cell.style.background = `rgb(47 111 222 / ${0.15 + (0.6 * sent) / most})`;
      return cell;
    });
    return [label(row), ...cells];
  });
  part("matrix").style.gridTemplate = `16px repeat(${names.length}, 1fr) / auto repeat(${names.length}, 1fr)`;
  part("matrix").append(html("span", ""), ...names.map((_, column) => label(column)), ...rows);
  const blocks = names.length < data.processes.total ? ", in blocks of ranks" : "";
  part("matrix-caption").textContent = `Bytes from each row to each column${blocks}. The most is ${sizeText(most)}.`;
}

/** @param {Opcode} opcode */
function percentileRow({ name, latency, bytes }) {
  const [time, size] = [latency.percentiles, bytes.percentiles];
  return {
    cells: [
      name,
      countText(time?.count ?? 0),
      ...(time ? [time.p50, time.p90, time.p99, time.p999, time.max].map(durationText) : Array(5).fill("\u2013")),
      ...(size ? [size.p50, size.max].map(sizeText) : Array(2).fill("\u2013")),
    ],
  };
}

function showTraffic() {
  const opcodes = data.opcodes.items;
  showMatrix();
  watch([], () => drawRates("rates", data.rates));
  if (!opcodes.length) {
    part("charts").hidden = part("scales").hidden = true;
    part("traffic-note").textContent = "The traces hold no send request and no received message.";
    return;
  }
  for (const opcode of opcodes) {
    const swatch = html("i", "");
    swatch.style.background = colourOf(opcode);
    part("traffic-legend").append(html("span", "", swatch, opcode.name));
  }
  watch(["scale"], () => {
    const scale = viewText("scale") === "log" ? "logarithmic" : "linear";
    drawHistogram("latency", durationText, scale);
    drawHistogram("bytes", sizeText, scale);
  });
  choice("scales", ["scale"], [["Linear", { scale: null }], ["Logarithmic", { scale: "log" }]]);
  const heads = ["Opcode", "#Timed", "#p50", "#p90", "#p99", "#p99.9", "#Slowest", "#Median size", "#Largest"];
  part("percentiles").append(table(heads, opcodes.map(percentileRow)));
  part("traffic-note").textContent =
    "Posted bytes include those of reads; received bytes are those of polled receives. " +
    "Only a signalled request that succeeded is timed. The time includes any delay before the program polled, " +
    "and for RECV the wait for the peer to send.";
}
