"use strict";
// Text from the game is inserted only as text nodes, never as HTML.
const STATE_INTERVAL_MS = 200;
const FRAME_INTERVAL_MS = 33;
const MOUSE_BUTTONS = ["mouse_left", "mouse_middle", "mouse_right"];
const KEY_NAMES = {
  Equal: "equals", BracketLeft: "left_bracket", BracketRight: "right_bracket", Quote: "apostrophe",
  Backquote: "grave", CapsLock: "caps_lock", PageUp: "page_up", PageDown: "page_down",
  ControlLeft: "ctrl", ShiftLeft: "shift", AltLeft: "alt", NumpadEnter: "num_enter",
  ControlRight: "right_ctrl", ShiftRight: "right_shift", AltRight: "right_alt",
};
const KEY_CODE_PATTERN = /^(?:Key|Digit|Arrow)(\w+)$|^(F\d|F1[012]|Escape|Enter|Space|Tab|Backspace|Minus|Semicolon|Backslash|Comma|Period|Slash|Home|End|Insert|Delete)$/;

const getElement = (id) => document.getElementById(id);
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const screen = getElement("screen");
const heldKeys = new Set();
let state = {}, point = null, sendQueue = Promise.resolve(), pendingCount = 0, isConnected = true;

function getKeyName(code) {
  const [, suffix, fullCode] = KEY_CODE_PATTERN.exec(code) ?? [];
  return KEY_NAMES[code] ?? (/^Numpad\d$/.test(code) ? `num_${code.at(-1)}` : (suffix ?? fullCode)?.toLowerCase());
}

function createElements(tag, ...texts) {
  return texts.map((textContent) => Object.assign(document.createElement(tag), { textContent }));
}

function renderList(id, values) {
  const formatValue = (value) => (typeof value === "number" ? +value.toFixed(3) : value ?? "unreadable");
  getElement(id).replaceChildren(
    ...Object.entries(values).flatMap(([name, value]) => [...createElements("dt", name), ...createElements("dd", formatValue(value))]),
  );
}

function renderState(newState) {
  if (String(newState.events) !== String(state.events)) {
    getElement("events").replaceChildren(...createElements("li", ...newState.events.toReversed()));
  }
  state = newState;
  getElement("status").textContent =
    state.stopped ? "Stopped"
    : state.taken ? "You are playing: click the picture, then use keys and mouse"
    : state.gate ? `Input is refused: ${state.gate}`
    : state.end ? `The episode ended: ${state.end}` : "Live";
  renderList("now", { goal: state.goal || "none", reason: state.reason, step: state.step, score: state.score });
  renderList("readings", state.readings);
  getElement("take").hidden = !state.drivable && !state.stopped;
  getElement("take").textContent = state.taken || state.stopped ? "Hand back" : "Take over";
  getElement("stop").disabled = state.stopped;
  getElement("pacing").hidden = state.realtime;
  screen.className = state.taken ? "taken" : "";
}

function handleDisconnect() {
  isConnected = false;
  getElement("status").textContent = state.stopped ? "Stopped" : "playgym has ended";
  getElement("take").disabled = getElement("stop").disabled = true;
}

async function fetchChecked(path, options) {
  const response = await fetch(path, options);
  if (!response.ok) throw new Error(response.statusText);
  return response;
}

// Requests are serialized, so a key release never arrives before its key press.
function sendControl(control) {
  const body = JSON.stringify(control);
  pendingCount++;
  sendQueue = sendQueue
    .then(async () => renderState(await (await fetchChecked("control", { method: "POST", body })).json()))
    .catch(() => {})
    .finally(() => pendingCount--);
}

function setKeyState(name, isDown, event) {
  if (!state.taken || !name) return;
  event.preventDefault();
  if (heldKeys.has(name) === isDown) return;
  heldKeys[isDown ? "add" : "delete"](name);
  sendControl({ held: [...heldKeys], point: name.startsWith("mouse") ? point : null });
}

function updatePointer(event) {
  const normalize = (offset, size) => Math.min(Math.max(offset / size, 0), 1);
  point = [normalize(event.offsetX, screen.clientWidth), normalize(event.offsetY, screen.clientHeight)];
}

screen.onkeydown = (event) => setKeyState(getKeyName(event.code), true, event);
screen.onkeyup = (event) => setKeyState(getKeyName(event.code), false, event);
screen.onpointerdown = (event) => screen.setPointerCapture(event.pointerId);
screen.onmousedown = (event) => (screen.focus(), updatePointer(event), setKeyState(MOUSE_BUTTONS[event.button], true, event));
screen.onmouseup = (event) => (updatePointer(event), setKeyState(MOUSE_BUTTONS[event.button], false, event));
screen.oncontextmenu = (event) => state.taken && event.preventDefault();
screen.onmousemove = (event) => {
  updatePointer(event);
  if (state.taken && !pendingCount) sendControl({ held: [...heldKeys], point });
};
screen.onblur = () => (heldKeys.clear(), state.taken && sendControl({ held: [] }));
getElement("take").onclick = () => (sendControl({ take_over: !state.taken && !state.stopped }), screen.focus());
getElement("stop").onclick = () => sendControl({ stop: true });
getElement("paced").onchange = (event) => sendControl({ paced: event.target.checked });

async function pollState() {
  renderState(await (await fetchChecked("state")).json());
  sendControl({ paced: (getElement("paced").checked = state.paced) });
  while (isConnected) {
    await sleep(STATE_INTERVAL_MS);
    if (!document.hidden && !pendingCount) renderState(await (await fetchChecked("state")).json());
  }
}

async function pollFrames() {
  while (isConnected) {
    const frameInterval = sleep(FRAME_INTERVAL_MS);
    const blob = document.hidden ? null : await (await fetchChecked("frame")).blob();
    if (blob?.size) {
      const bitmap = await createImageBitmap(blob);
      [screen.width, screen.height] = [bitmap.width, bitmap.height];
      screen.style.setProperty("--shape", bitmap.width / bitmap.height);
      screen.getContext("2d").drawImage(bitmap, 0, 0);
      bitmap.close();
    }
    await frameInterval;
  }
}

pollState().catch(handleDisconnect);
pollFrames().catch(handleDisconnect);
