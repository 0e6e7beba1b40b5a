// Follows the page's stream, and brings its live parts up to date without disturbing the reader.

/** @import { Log } from "./log.js" */

/** The server says something at least every few seconds. */
const SILENCE_MS = 20_000;
const LONGEST_PAUSE_MS = 15_000;
/** A browser has six connections to a site, so a tab that is not looked at gives its own back. */
const HIDDEN_LOG_MS = 20_000;

/**
 * Makes `own` hold what `fresh` holds. What stays the same is not touched, so focus and selection last.
 * @param {Node} own
 * @param {Node} fresh
 */
function morph(own, fresh) {
  /** @type {ChildNode | null} */
  let next = own.firstChild;
  for (const child of [...fresh.childNodes]) {
    const named = child instanceof Element && child.id ? document.getElementById(child.id) : null;
    const twin = named?.parentNode === own ? named : next && isAlike(next, child) ? next : null;
    if (!twin) {
      own.insertBefore(child, next);
      continue;
    }
    if (twin === next) next = next.nextSibling;
    else own.insertBefore(twin, next);
    update(twin, child);
  }
  while (next) {
    const rest = next.nextSibling;
    next.remove();
    next = rest;
  }
}

/**
 * @param {Node} own
 * @param {Node} fresh
 */
function isAlike(own, fresh) {
  return own.nodeName === fresh.nodeName && (!(own instanceof Element && fresh instanceof Element) || own.id === fresh.id);
}

/**
 * @param {Node} own
 * @param {Node} fresh
 */
function update(own, fresh) {
  if (own.isEqualNode(fresh) || (own instanceof HTMLDialogElement && own.open)) return;
  if (!(own instanceof Element && fresh instanceof Element)) {
    own.nodeValue = fresh.nodeValue;
    return;
  }
  for (const { name } of [...own.attributes]) {
    if (!fresh.hasAttribute(name) && name !== "open" && name !== "aria-busy") own.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (own.getAttribute(name) !== value) own.setAttribute(name, value);
  }
  morph(own, fresh);
}

/**
 * The markup is the server's, which has escaped whatever users wrote.
 * @param {[string, string]} part
 */
function apply([id, markup]) {
  const [part, template] = [document.getElementById(id), document.createElement("template")];
  template.innerHTML = markup;
  if (part) morph(part, template.content);
}

/** @param {string} trouble */
function tell(trouble) {
  const toast = document.getElementById("connection");
  toast?.replaceChildren(trouble);
  toast?.toggleAttribute("hidden", !trouble);
}

/**
 * @param {string} url
 * @param {Log} [log]
 */
export function follow(url, log) {
  /** @type {EventSource | undefined} */
  let source;
  let [timer, rest, failures] = [0, 0, 0];

  function close() {
    source?.close();
    source = undefined;
    clearTimeout(timer);
  }

  function retry() {
    close();
    if (failures > 0) tell("Not live: trying to reach the control plane…");
    timer = setTimeout(open, Math.min(500 * 2 ** failures++, LONGEST_PAUSE_MS));
  }

  function watch() {
    clearTimeout(timer);
    timer = setTimeout(retry, SILENCE_MS);
  }

  /**
   * @param {string} name
   * @param {(data: any) => void} handle
   */
  function on(name, handle) {
    source?.addEventListener(name, ({ data }) => {
      watch();
      handle(JSON.parse(data));
    });
  }

  function open() {
    close();
    source = new EventSource(url);
    source.onerror = retry;
    watch();
    on("begin", (version) => {
      log?.clear();
      if (version !== document.body.dataset.version) {
        close();
        tell("coolmesh has been upgraded. Reload this page.");
      }
    });
    on("parts", (parts) => {
      failures = 0;
      tell("");
      parts.forEach(apply);
      document.body.dataset.live = "";
    });
    on("lines", (lines) => log?.add(lines));
    on("trouble", tell);
    on("broken", (why) => {
      close();
      tell(why);
      timer = setTimeout(open, 5000);
    });
    on("reload", () => {
      close();
      location.reload();
    });
  }

  document.addEventListener("visibilitychange", () => {
    clearTimeout(rest);
    if (document.hidden) rest = setTimeout(close, log ? HIDDEN_LOG_MS : 0);
    else if (!source) open();
  });
  addEventListener("pagehide", close);
  if (!document.hidden) open();
}
