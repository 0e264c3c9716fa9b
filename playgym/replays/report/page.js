"use strict";
// Recorded text is inserted only as text nodes, never as HTML.
const MAX_LISTED_EVENTS = 2000;
const MAX_LEGEND = 24;
const FIRST_READING = 4; // a step is [number, action, reward, time, ...readings]

const getById = (id) => document.getElementById(id);
const readLines = (id) => (getById(id)?.textContent ?? "").split("\n").filter(Boolean);
const readRows = (id) => readLines(id).map((line) => JSON.parse(line));
const formatCount = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
const formatValue = (value) =>
  typeof value === "number" ? String(+value.toFixed(3))
  : typeof value === "string" ? value
  : value == null ? "unreadable" : JSON.stringify(value);

function createElement(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const [totals] = readRows("totals");
const episodes = readRows("episodes");
const findings = readRows("findings");
const video = getById("video");
let episode, steps, reasons, goals, scores, position = 0;

function loadEpisode(index) {
  episode = episodes.find((candidate) => candidate.index === index);
  getById("episode").value = index;
  getById("scrubber").max = episode.last;
  steps = Array(episode.last + 1).fill([]);
  for (const row of readRows(`steps-${index}`)) steps[row[0]] = row;
  let score = 0;
  scores = steps.map((row) => (score += Number(row[2] ?? 0)));

  const events = readRows(`events-${index}`).map(([step, , kind, data]) => ({ step, kind, data }));
  reasons = [];
  const changes = new Map();
  for (const { step, kind, data } of events) {
    if (kind === "decision") reasons[step] = formatValue(data.reason);
    if (kind === "goal") changes.set(step, formatValue(data.goal));
    if (kind === "outcome") changes.set(step, undefined);
  }
  let goal;
  goals = steps.map((_, step) => (goal = changes.has(step) ? changes.get(step) : goal));
  const listedEvents = events.filter((event) => event.kind !== "decision");
  listEvents(listedEvents);
  buildLanes(listedEvents);
  loadVideo(index);
  seek(0);
}

function loadVideo(index) {
  const blocks = readLines(`video-${index}`).map((line) => {
    const text = atob(line), bytes = new Uint8Array(text.length);
    for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
    return bytes;
  });
  URL.revokeObjectURL(video.src);
  video.hidden = getById("play").disabled = !blocks.length;
  getById("no-video").hidden = !video.hidden;
  if (blocks.length) video.src = URL.createObjectURL(new Blob(blocks, { type: "video/mp4" }));
}

function seek(step) {
  step = Math.max(0, Math.min(step, episode.last));
  video.pause();
  if (!video.hidden) video.currentTime = (step + 0.5) / episode.fps;
  showStep(step);
}

function fillDefinitionList(id, pairs) {
  const terms = pairs.filter(([, value]) => value !== undefined);
  getById(id).replaceChildren(
    ...terms.flatMap(([name, value]) =>
      [createElement("dt", {}, name), createElement("dd", {}, formatValue(value))]),
  );
}

function showStep(step) {
  position = getById("scrubber").value = step;
  const row = steps[step], next = steps[step + 1] ?? [];
  const time = row.length ? `${formatValue(row[3])} s` : "damaged";
  getById("position").textContent = `Step ${step} of ${episode.steps} · ${time}`;
  fillDefinitionList("decision", [
    ["goal", goals[step]], ["action", next[1]], ["reason", reasons[step]],
    ["reward", next[2]], ["score so far", scores[step]],
    ["end", step === episode.steps ? episode.end : undefined],
  ]);
  fillDefinitionList("readings", episode.readings.map((name, i) => [name, row[FIRST_READING + i]]));
  getById("lanes").style.setProperty("--at", `${(100 * step) / Math.max(episode.last, 1)}%`);
}

function syncWithVideo() {
  getById("play").textContent = video.paused ? "Play" : "Pause";
  if (video.paused) return;
  showStep(Math.min(Math.floor(video.currentTime * episode.fps), episode.last));
  requestAnimationFrame(syncWithVideo);
}

// Timelines

const getStepX = (step, width) => (step * (width - 1)) / Math.max(episode.last, 1);

function createPalette(labels) {
  const distinct = [...new Set(labels)].filter((label) => label != null);
  return new Map(distinct.map((label, i) => [label, `hsl(${(200 + i * 137.5) % 360} 60% ${i % 2 ? 66 : 52}%)`]));
}

function createBandPainter(labels, colours = createPalette(labels)) {
  return (context, width, height) => labels.forEach((label, step) => {
    if (label == null) return;
    context.fillStyle = colours.get(label);
    context.fillRect(getStepX(step, width), 3, getStepX(1, width) + 1, height - 6);
  });
}

function createCurvePainter(values, colour) {
  const numbers = values.filter(Number.isFinite);
  const low = numbers.reduce((a, b) => Math.min(a, b), 0);
  const high = numbers.reduce((a, b) => Math.max(a, b), 0);
  return (context, width, height) => {
    context.strokeStyle = colour;
    context.lineWidth = 1.2;
    values.forEach((value, step) => {
      if (!Number.isFinite(value)) return; // unreadable: a gap, not a zero
      const y = height - 2 - ((value - low) / (high - low || 1)) * (height - 4);
      if (!Number.isFinite(values[step - 1])) context.moveTo(getStepX(step, width) - 1, y);
      context.lineTo(getStepX(step, width), y);
    });
    context.stroke();
  };
}

function createMarkerPainter(items, colour) {
  return (context, width, height) => items.forEach(({ step, last_step = step }) => {
    context.fillStyle = colour;
    context.fillRect(getStepX(step, width) - 1, 3, getStepX(last_step - step, width) + 3, height - 6);
  });
}

function buildLanes(events) {
  const column = (i) => steps.map((row) => row[i]);
  const actions = column(1).slice(1), colours = createPalette(actions);
  const episodeFindings = findings.filter((finding) => finding.episode === episode.index);
  const lanes = [
    episodeFindings.length && ["findings", createMarkerPainter(episodeFindings, "#ff7a70")],
    events.length && ["events", createMarkerPainter(events, "#c9a7ff")],
    goals.some(Boolean) && ["goals", createBandPainter(goals)],
    ["actions", createBandPainter(actions, colours)],
    ["reward", createCurvePainter(column(2).slice(1), "#ffd166")],
    ["score", createCurvePainter(scores, "#ffd166")],
    ...episode.readings.map((name, i) => {
      const values = column(FIRST_READING + i);
      const isNumeric = values.some(Number.isFinite);
      return [name, isNumeric ? createCurvePainter(values, "#6fd3c7") : createBandPainter(values)];
    }),
  ];
  getById("lanes").replaceChildren(...lanes.filter(Boolean).map(([name, paint]) => {
    const seekToPointer = (event) => {
      if (event.buttons) seek(Math.round((event.offsetX / event.target.clientWidth) * episode.last));
    };
    const canvas = createElement("canvas", { paint, onpointerdown: seekToPointer, onpointermove: seekToPointer });
    return createElement("div", { className: "lane" }, createElement("label", { title: name }, name), canvas);
  }));
  getById("legend").replaceChildren(...(colours.size > MAX_LEGEND ? [] : [...colours]).map(
    ([name, colour]) => createElement("span", { style: `--colour: ${colour}` }, name),
  ));
  paintLanes();
}

function paintLanes() {
  for (const canvas of document.querySelectorAll("canvas")) {
    const { clientWidth: width, clientHeight: height } = canvas;
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    canvas.paint(context, width, height);
  }
}

// Lists

function listEvents(events) {
  const cost = events.reduce((sum, { data }) => sum + (Number(data.cost) || 0), 0);
  const truncationNote = events.length > MAX_LISTED_EVENTS ? `, the first ${MAX_LISTED_EVENTS} listed` : "";
  getById("event-title").textContent =
    `${formatCount(events.length, "event")}${truncationNote}` +
    (cost ? ` · model cost ${+cost.toPrecision(3)}` : "");
  getById("event-list").replaceChildren(...events.slice(0, MAX_LISTED_EVENTS).map(({ step, kind, data }) => {
    const preview = Object.values(data).slice(0, 1).map(formatValue).join().slice(0, 80);
    const details = Object.entries(data).map(([name, value]) => `${name}: ${formatValue(value)}`);
    return createElement("details", {},
      createElement("summary", { onclick: () => seek(step) }, `step ${step} · ${kind} · ${preview}`),
      createElement("pre", {}, details.join("\n")));
  }));
}

function createFindingButton(finding) {
  const stepSuffix = finding.last_step > finding.step ? ` to ${finding.last_step}` : "";
  const onclick = () => {
    if (finding.episode !== episode.index) loadEpisode(finding.episode);
    seek(finding.step);
    scrollTo(0, 0);
  };
  return createElement("button", { onclick },
    finding.thumbnail
      ? createElement("img", { src: `data:image/jpeg;base64,${finding.thumbnail}`, alt: "" })
      : "",
    createElement("span", {}, createElement("b", {}, finding.check),
      ` episode ${finding.episode}, step ${finding.step}${stepSuffix}`, createElement("br"), finding.message));
}

const includedSteps = episodes.reduce((sum, { last }) => sum + last, 0);
const isComplete = episodes.length === totals.episodes && includedSteps === totals.steps &&
  findings.length === totals.findings;
const formatTotals = (...numbers) =>
  numbers.map((n, i) => formatCount(n, ["episode", "step", "finding"][i])).join(", ");
getById("summary").textContent = formatTotals(totals.episodes, totals.steps, totals.findings) +
  (isComplete ? "" : `. This page is limited to ${formatTotals(episodes.length, includedSteps, findings.length)}.`);
getById("episode").append(...episodes.map((item) => createElement("option",
  { value: item.index, title: item.file },
  [`Episode ${item.index}`, item.profile ?? item.env, item.seed && `seed ${item.seed}`, item.end,
    `score ${formatValue(item.score)}`].filter(Boolean).join(" · "))));
getById("finding-list").append(...(findings.length ? findings.map(createFindingButton) : ["None."]));

const togglePlayback = () => (video.paused ? video.play().catch(() => {}) : video.pause());
getById("episode").onchange = (event) => loadEpisode(Number(event.target.value));
getById("scrubber").oninput = (event) => seek(Number(event.target.value));
getById("back").onclick = () => seek(position - 1);
getById("forward").onclick = () => seek(position + 1);
getById("play").onclick = video.onclick = togglePlayback;
video.onplay = video.onpause = syncWithVideo;
video.onended = () => showStep(episode.last);
onresize = paintLanes;
onkeydown = (event) => {
  const handler = { ArrowLeft: getById("back").onclick, ArrowRight: getById("forward").onclick }[event.key]
    ?? (event.key === " " && event.target === document.body ? togglePlayback : null);
  if (handler) event.preventDefault(), handler();
};
loadEpisode(episodes[0].index);
