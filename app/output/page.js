const COLOURS = ["#2b7de0", "#e8833a", "#2a9d6f", "#8a63c9", "#0e9fae", "#c7459b", "#9a8b2f"];
const find = (selector) => document.querySelector(selector);

async function loadLibrary() {
  const packed = await fetch(find("[data-library]").dataset.library);
  const text = await new Response(packed.body.pipeThrough(new DecompressionStream("gzip"))).text();
  document.head.append(Object.assign(document.createElement("script"), { text }));
}

function draw(chart) {
  const { data, layout } = JSON.parse(chart.querySelector("script").text);
  const colour = (name) => getComputedStyle(chart).getPropertyValue(`--${name}`);
  const axis = { automargin: true, gridcolor: colour("rule"), zerolinecolor: colour("soft"), ticks: "outside" };
  data[0].zorder = data[0].type === "bar" ? 0 : 1; // the first line is the answer, so no other hides it
  for (const trace of data) {
    if (trace.marker?.pattern) trace.marker.pattern = { ...trace.marker.pattern, fgcolor: colour("paper"), fgopacity: 0.8 };
    trace.hovertext = trace.hovertext?.map((note) => note.replaceAll("\n", "<br>"));
    if (trace.meta) trace.marker.color = colour(trace.meta === "alarm" ? "alarm" : "soft");
  }
  Plotly.newPlot(chart, data, {
    ...layout,
    xaxis: { ...axis, ...layout.xaxis },
    yaxis: { ...axis, ...layout.yaxis, tickformat: ",~r" },
    colorway: COLOURS, paper_bgcolor: "transparent", plot_bgcolor: "transparent",
    font: { color: colour("ink"), family: "system-ui, sans-serif" },
    hovermode: "x unified", hoverlabel: { bgcolor: colour("tile"), namelength: -1 },
    legend: { orientation: "h", y: 1, yanchor: "bottom" }, margin: { l: 0, r: 8, t: 8, b: 0 },
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom", // a finger must scroll the page
  }, { displayModeBar: false, responsive: true });
}

// A page may have hundreds of charts, so each waits until it is near.
const library = loadLibrary();
const nearing = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    nearing.unobserve(target);
    library.then(() => draw(target));
  }
}, { rootMargin: "100%" });
const charts = () => document.querySelectorAll(".chart");
charts().forEach((chart) => nearing.observe(chart));

// The rest is for a running station. Unlike a reload, it keeps the reader's place, and outlasts the station.
let pace = find("#pace")?.dataset, answeredAt = Date.now(), answers = true, shown;

function markIfOld() {
  const seconds = Number(pace.age) + (Date.now() - answeredAt) / 1000;
  const [size, unit] = [[86400, "day"], [3600, "hour"], [60, "minute"]].find(([size]) => seconds >= 2 * size) ?? [1, "second"];
  const ago = new Intl.RelativeTimeFormat("en").format(-Math.floor(seconds / size), unit);
  const why = answers ? "No new results have come" : "The station does not answer";
  find("#stale").textContent = `${why}, so this page is out of date. Its figures are from ${ago}.`;
  find("#stale").hidden = answers && seconds < pace.patience;
}

async function refresh() {
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(30000) });
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
    [pace, answeredAt, answers] = [fresh.querySelector("#pace").dataset, Date.now(), true];
    const content = fresh.innerHTML.replace(/data-age="[^"]*"/, "");
    if (content !== shown && !find("form :is(input, select):focus")) {
      const open = [...document.querySelectorAll("details")].map((each) => each.open);
      fresh.querySelectorAll("details").forEach((each, index) => (each.open = open[index]));
      fresh.querySelector("form").replaceWith(find("form"));
      nearing.disconnect();
      charts().forEach((chart) => window.Plotly?.purge(chart));
      find("main").replaceWith(fresh);
      charts().forEach((chart) => nearing.observe(chart));
      shown = content;
    }
  } catch {
    answers = false;
  }
  setTimeout(refresh, 1000 * pace.refresh);
}

if (pace) {
  markIfOld();
  setInterval(markIfOld, 1000);
  setTimeout(refresh, 1000 * pace.refresh);
}
