// Every page works without this, but for its live parts, its log and its terminal.

import { enhanceForms } from "./forms.js";
import { follow } from "./live.js";

const YEAR_SECONDS = 365 * 24 * 3600;

function switchTheme() {
  const root = document.documentElement;
  const own = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (root.dataset.theme ?? own) === "dark" ? "light" : "dark";
  root.dataset.theme = next;
  // Choosing the system's own goes back to following it.
  document.cookie = `coolmesh-theme=${next}; Path=/; SameSite=Lax; Max-Age=${next === own ? 0 : YEAR_SECONDS}`;
}

/** @param {Element} button */
async function copy(button) {
  const code = button.previousElementSibling;
  if (!code) return;
  getSelection()?.selectAllChildren(code);
  try {
    await navigator.clipboard.writeText(code.textContent ?? "");
    button.textContent = "Copied";
  } catch {
    button.textContent = "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

document.addEventListener("click", ({ target }) => {
  if (!(target instanceof Element)) return;
  if (target.closest("[data-themes]")) switchTheme();
  if (target.matches("[data-copies]")) void copy(target);
  if (!target.closest(".menu")) document.querySelector(".menu")?.removeAttribute("open");
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") document.querySelector(".menu")?.removeAttribute("open");
  const isTyping = event.target instanceof Element && event.target.matches("input, textarea, select");
  const search = document.querySelector("#log-search, .asking input[type=text]");
  if (event.key === "/" && !isTyping && search instanceof HTMLElement) {
    event.preventDefault();
    search.focus();
  }
});

document.addEventListener("pointerover", ({ target }) => {
  if (target instanceof HTMLTimeElement) target.title = new Date(target.dateTime).toLocaleString();
});

for (const code of document.querySelectorAll("[data-origin]")) code.prepend(location.origin);
document.getElementById("insecure")?.toggleAttribute("hidden", isSecureContext);
enhanceForms();

if (document.getElementById("live-graph")) await import("./graph.js");
const log = document.getElementById("log") ? new (await import("./log.js")).Log() : undefined;
if (document.body.dataset.stream) follow(document.body.dataset.stream, log);
if (document.getElementById("terminal")) await import("./terminal.js");
