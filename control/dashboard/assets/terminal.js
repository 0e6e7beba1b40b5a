// A shell in a replica: xterm.js, on the API's WebSocket for commands.

import { FitAddon } from "./addon-fit.js";
import { Terminal } from "./xterm.js";

/** @typedef {string | { base64: string }} Data */
/** @typedef {{ stdout?: Data, stderr?: Data, exit_code?: number, error?: string }} Output */

const SHELL = ["/bin/sh", "-c", "export TERM=xterm-256color; command -v bash >/dev/null && exec bash; exec sh"];
/** Well below what the API takes in one message. */
const PIECE = /[^]{1,32768}/gu;

/** @param {string} id */
function part(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

const { socket: path = "", token = "" } = part("terminal").dataset;
const replica = /** @type {HTMLSelectElement} */ (part("terminal-replica"));
const style = getComputedStyle(part("terminal-screen"));
const theme = { background: style.getPropertyValue("--screen"), foreground: style.getPropertyValue("--on-screen") };
const terminal = new Terminal({ fontFamily: style.fontFamily, fontSize: 14, scrollback: 10_000, theme });
const fit = new FitAddon();
/** @type {WebSocket | undefined} */
let socket;

/** @param {object} message */
function send(message) {
  if (socket?.readyState === WebSocket.OPEN) socket.send(JSON.stringify(message));
}

/** @param {Data} data */
function write(data) {
  try {
    terminal.write(typeof data === "string" ? data : Uint8Array.from(atob(data.base64), (it) => it.charCodeAt(0)));
  } catch {
    // xterm.js refuses more once it is 50 MB behind.
    socket?.close();
  }
}

function connect() {
  socket?.close();
  terminal.reset();
  const own = new WebSocket(location.origin.replace(/^http/, "ws") + path, ["coolmesh", token]);
  let ending = "The connection could not be made.";
  /** @param {string} state */
  const tell = (state) => socket === own && part("terminal-state").replaceChildren(state);
  socket = own;
  tell("Connecting…");
  own.onopen = () => {
    send({ command: SHELL, replica: replica.value, terminal: [terminal.rows, terminal.cols] });
    ending = "The connection was lost.";
    terminal.focus();
  };
  own.addEventListener("message", () => tell("Connected"), { once: true });
  own.onmessage = ({ data }) => {
    const { stdout, stderr, exit_code: code, error } = /** @type {Output} */ (JSON.parse(data));
    if (socket === own) write(stdout ?? stderr ?? "");
    ending = error ?? (code === undefined ? ending : `The shell ended with ${code}.`);
  };
  own.onclose = () => tell(ending);
}

terminal.loadAddon(fit);
terminal.open(part("terminal-screen"));
fit.fit();
new ResizeObserver(() => fit.fit()).observe(part("terminal-screen"));
terminal.onData((text) => text.match(PIECE)?.forEach((stdin) => send({ stdin })));
terminal.onBinary((bytes) => send({ stdin: { base64: btoa(bytes) } }));
terminal.onResize((resize) => send({ resize }));
// Tab belongs to the shell, so the keyboard needs another way out.
terminal.attachCustomKeyEventHandler(({ key, shiftKey }) => {
  if (key !== "Escape" || !shiftKey) return true;
  part("terminal-open").focus();
  return false;
});
replica.addEventListener("change", connect);
part("terminal-open").addEventListener("click", connect);
connect();
