// The page reads well without this. It adds values on hover, a seed's curve, and copying.

// An axis is [start, end, low, high]: two places in the picture, and the values there.
function valueAt([start, end, low, high], place) {
  const value = low + (place - start) / (end - start) * (high - low);
  // Places have two decimals, so any finer digit would be made up.
  const unit = 10 ** Math.ceil(Math.log10(Math.abs((high - low) / (end - start)) * 0.01));
  const rounded = Number((Math.round(value / unit) * unit).toPrecision(12));
  if (rounded && Math.abs(rounded) < 1e-3) return rounded.toExponential().replace("-", rounded < 0 ? "−" : "-");
  return rounded.toLocaleString("en", {maximumFractionDigits: 12}).replace("-", "−");
}

function nearestPoint(line, x) {
  return [...line.points].reduce((a, b) => Math.abs(b.x - x) < Math.abs(a.x - x) ? b : a);
}

function emphasise(chart, line) {
  for (const each of chart.querySelectorAll(".chosen")) each.classList.remove("chosen");
  line.classList.add("chosen");
  chart.append(line);
}

function clear(chart) {
  for (const each of chart.parentNode.querySelectorAll(".readout, .cursor")) each.remove();
}

function showValues(chart, event) {
  const [xAxis, yAxis] = JSON.parse(chart.dataset.axes);
  const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(chart.getScreenCTM().inverse());
  clear(chart);
  // A line has no value before its first point or after its last.
  let found = [...chart.querySelectorAll("polyline[data-name]")]
    .filter(({points}) => points.length && points[0].x - 2 <= at.x && at.x <= points[points.length - 1].x + 2)
    .map(line => ({line, point: nearestPoint(line, at.x)}));
  if (!found.length) return;
  found.sort((a, b) => a.point.y - b.point.y);
  if (found[0].line.classList.contains("seed")) {
    const distance = each => Math.abs(each.point.y - at.y);
    found = [found.reduce((a, b) => distance(b) < distance(a) ? b : a)];
    emphasise(chart, found[0].line);
  }
  const x = found.map(each => each.point.x).reduce((a, b) => Math.abs(b - at.x) < Math.abs(a - at.x) ? b : a);
  const cursor = chart.appendChild(document.createElementNS(chart.namespaceURI, "path"));
  cursor.classList.add("cursor");
  cursor.setAttribute("d", `M${x} ${yAxis[0]}V${yAxis[1]}`);
  const box = Object.assign(document.createElement("div"), {className: "readout"});
  chart.after(box);
  box.classList.toggle("left", at.x > (xAxis[0] + xAxis[1]) / 2);
  const rows = found.map(({line, point}) => Object.assign(document.createElement("div"), {
    className: line.getAttribute("class"),
    textContent: `${line.dataset.name}: ${valueAt(yAxis, point.y)}`,
  }));
  box.replaceChildren(`near ${valueAt(xAxis, x)}`, ...rows);
}

for (const chart of document.querySelectorAll("svg[data-axes]")) {
  for (const kind of ["pointermove", "pointerdown"]) {
    chart.addEventListener(kind, event => showValues(chart, event));
  }
  // A finger leaves as soon as it lifts.
  chart.addEventListener("pointerleave", event => event.pointerType === "touch" || clear(chart));
}

for (const row of document.querySelectorAll(".ranked")) {
  row.querySelector(".seeds").addEventListener("click", event => {
    const name = event.target.dataset.name;
    if (!name) return;
    event.preventDefault();
    row.open = true;
    const line = [...row.querySelectorAll("polyline.seed")].find(each => each.dataset.name === name);
    const score = `${event.target.textContent}, which is ${row.closest(".ranking").dataset.score}.`;
    row.querySelector(".clicked").textContent = score + (line ? " The bold line is its return during training." : "");
    if (line) emphasise(line.ownerSVGElement, line);
  });
}

for (const button of document.querySelectorAll(".paste button")) {
  button.hidden = !navigator.clipboard;
  button.addEventListener("click", async () => {
    const code = button.closest("div").querySelector("pre");
    getSelection().selectAllChildren(code);
    try {
      await navigator.clipboard.writeText(code.textContent);
      button.textContent = "Copied";
    } catch {  // a notebook's or MLflow's frame may not allow it
      button.textContent = "Selected";
    }
  });
}

// MLflow shows the page in a frame where a link to a section would do nothing.
for (const link of document.querySelectorAll('a[href^="#"]')) {
  link.addEventListener("click", event => {
    if (window.top === window) return;
    event.preventDefault();
    document.getElementById(link.getAttribute("href").slice(1)).scrollIntoView();
  });
}
